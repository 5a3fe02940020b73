"""A lock for objects that are also sent to other processes."""

import os
import threading
import weakref

_ALL: "weakref.WeakSet[Lock]" = weakref.WeakSet()


class Lock:
    """A `threading.Lock` whose copy in a pickle or a forked process is always unlocked."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        _ALL.add(self)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Lock, ()

    def __enter__(self) -> None:
        self.lock.acquire()

    def __exit__(self, *_: object) -> None:
        self.lock.release()


def _free_all() -> None:
    for each in _ALL:
        each.lock = threading.Lock()  # The thread that held it does not exist after a fork.


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_free_all)
