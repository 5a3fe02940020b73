"""A lock for objects that are also sent to other processes."""

import os
import threading
import weakref

_ALL: "weakref.WeakSet[Lock]" = weakref.WeakSet()


class Lock:
    """Like `threading.Lock`, but its copy in a pickle or a forked worker is always free."""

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
        each.lock = threading.Lock()  # the thread that held it was not forked


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_free_all)
