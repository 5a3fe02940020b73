"""A process-wide limit on the features that stay in memory after they were read.

A process keeps up to 512 MB, or one shuffling window if that is larger (400 MB at 768 columns).
Each further pass that is under way may add its own window. Shards are memory-mapped, so processes
share them, and their folders may be read-only. If a task's rows are scattered over a large set,
they are first copied together. On Windows, rows are always copied. Indexing a set of over 512 MB at
random is slower than using `batches`.
"""

import weakref
from typing import Protocol

from stream_store._util.locks import Lock

MEMORY_BUDGET_BYTES = 512 << 20


class MemoryHolder(Protocol):
    """An object that keeps rows in memory. Evicting them slows later reads but changes no row."""

    @property
    def nbytes(self) -> int: ...

    def evict(self) -> None: ...


# The keys form an ordered set, with the oldest holder first.
_HOLDERS: weakref.WeakKeyDictionary[MemoryHolder, None] = weakref.WeakKeyDictionary()
_LOCK = Lock()


def make_room(holder: MemoryHolder, new_bytes: int, min_budget: int = 0) -> None:
    """Evicts holders, oldest first, until `new_bytes` more fit in the budget.

    `holder`, which needs the memory, becomes the newest holder. If `min_budget` is larger than the
    budget, it is used instead, so that a large shuffle window still fits.
    """
    with _LOCK:
        _HOLDERS.pop(holder, None)
        _HOLDERS[holder] = None
        holders = list(_HOLDERS)
    used_bytes = sum(candidate.nbytes for candidate in holders)
    excess = used_bytes + new_bytes - max(MEMORY_BUDGET_BYTES, min_budget)
    for candidate in holders:
        if excess > 0 and candidate.nbytes:
            excess -= candidate.nbytes
            candidate.evict()
