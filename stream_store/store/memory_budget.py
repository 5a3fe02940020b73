"""One bound, for the whole process, on the features that stay in memory after they were read."""

import weakref
from typing import Protocol

from stream_store._util.locks import Lock

MEMORY_BUDGET_BYTES = 512 << 20


class Holder(Protocol):
    """Something that keeps rows at hand. Letting go costs time later, and changes no row."""

    @property
    def nbytes(self) -> int: ...

    def evict(self) -> None: ...


_HOLDERS: "weakref.WeakKeyDictionary[Holder, None]" = weakref.WeakKeyDictionary()  # oldest first
_LOCK = Lock()


def make_room(holder: Holder, more: int, allowance: int = 0) -> None:
    """Has holders let go, the oldest first, until `more` bytes fit in.

    `allowance` raises the bound, for a shuffle window that is larger.
    """
    with _LOCK:
        _HOLDERS.pop(holder, None)
        _HOLDERS[holder] = None
        holders = list(_HOLDERS)
    excess = more + sum(each.nbytes for each in holders) - max(MEMORY_BUDGET_BYTES, allowance)
    for each in holders:
        if excess > 0 and each.nbytes:
            excess -= each.nbytes
            each.evict()
