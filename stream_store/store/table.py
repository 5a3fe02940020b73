"""Many shard files seen as one array, so that a batch is a single gather."""

import ctypes
import errno
import functools
import math
import mmap
import os
import weakref
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_store._util.errors import StreamStoreError
from stream_store._util.seeding import Indices
from stream_store.store import memory_budget
from stream_store.store.shard_files import ShardFiles

CAN_MAP = os.name == "posix"  # Windows cannot map files side by side
HASHERS = 8  # threads, to keep a disk's queue full
MAX_MAPPINGS = 40_000  # of all tables together; Linux allows a process 65,530

_MAP_FIXED = 0x10  # the same on Linux, macOS and the BSDs; Python does not export it
_IN_USE: "weakref.WeakValueDictionary[int, MappedTable]" = weakref.WeakValueDictionary()


class MappedTable:
    """Reserves address space, then maps each shard into its place when it is first needed.

    The page cache holds the data, shared between processes. Unlike `numpy.memmap`, this keeps no
    file open, so thousands of shards do not exhaust the descriptor limit.
    """

    def __init__(self, files: ShardFiles) -> None:
        self._files, self._record = files, files.record
        # A mapping must start on a page boundary, so unused rows may follow each shard.
        step = mmap.PAGESIZE // math.gcd(mmap.PAGESIZE, self._record.row_bytes)
        self._stride = -(-self._record.shard_rows // step) * step
        self.unmap()
        _IN_USE[id(self)] = self

    @property
    def nbytes(self) -> int:
        """At most this much is resident. Labels and ids are too small to count."""
        counted = len(self._record.shape) > 1
        return int(self._space.warm.sum()) * self._record.shard_bytes if counted else 0

    @property
    def mappings(self) -> int:
        """How many shards are mapped."""
        return self._space.mappings

    def locate(self, rows: Indices, allowance: int = 0) -> tuple[NDArray[Any], Indices]:
        """An array, and the positions of `rows` in it. Its other positions must not be read."""
        shard_rows, space = self._record.shard_rows, self._space
        if not space.all_warm:
            shards = rows // shard_rows
            if not space.warm.take(shards).all():
                space = self._warm(np.unique(shards), allowance)
        if self._stride != shard_rows and len(space.warm) > 1:
            rows = rows + rows // shard_rows * (self._stride - shard_rows)
        return space.rows, rows

    def evict(self) -> None:
        """Leaves the pages to the page cache. Shards stay mapped, so no reader is disturbed."""
        space = self._space
        space.all_warm, space.warm[:] = False, False
        space.memory.madvise(mmap.MADV_DONTNEED)

    def unmap(self) -> None:
        """Starts afresh. A reader in mid-batch keeps the old space alive."""
        shards = len(self._record.shard_hashes)
        memory = mmap.mmap(
            -1, self._stride * shards * self._record.row_bytes, mmap.MAP_PRIVATE, mmap.PROT_READ
        )
        rows = np.frombuffer(memory, self._record.dtype).reshape(-1, *self._record.shape[1:])
        self._space = _Space(memory, rows, shards)

    def _warm(self, shards: Indices, allowance: int) -> "_Space":
        cold = int((~self._space.warm[shards]).sum()) * self._record.shard_bytes
        if len(self._record.shape) > 1:
            memory_budget.make_room(self, cold, allowance)
            _stay_within_mappings(int((~self._space.placed[shards]).sum()))
        space = self._space
        absent = shards[~space.placed[shards]].tolist()
        # Hashing touches a whole shard, of which a scattered read wants only a few rows.
        place = functools.partial(
            self._place, space, cold > max(memory_budget.MEMORY_BUDGET_BYTES, allowance)
        )
        if sum(shard not in self._files.hashed for shard in absent) > 1:
            with ThreadPoolExecutor(HASHERS) as pool:
                list(pool.map(place, absent))
        else:
            for shard in absent:
                place(shard)
        space.placed[absent], space.warm[shards] = True, True
        space.mappings, space.all_warm = int(space.placed.sum()), bool(space.warm.all())
        return space

    def _place(self, space: "_Space", drop_pages: bool, shard: int) -> None:
        start = shard * self._stride
        rows = space.rows[start : start + self._record.shard_rows]
        address, flags = rows.ctypes.data, mmap.MAP_PRIVATE | _MAP_FIXED
        with self._files.open(shard) as file:
            placed = _system_mmap()(address, rows.nbytes, mmap.PROT_READ, flags, file.fileno(), 0)
            if placed != address:
                code = ctypes.get_errno()
                advice = " Raise vm.max_map_count or `ulimit -v`." if code == errno.ENOMEM else ""
                raise StreamStoreError(f"cannot map {file.name}: {os.strerror(code)}.{advice}")
            self._files.check(shard, file, rows.data)
        if drop_pages:
            space.memory.madvise(mmap.MADV_DONTNEED, start * self._record.row_bytes, rows.nbytes)


class _Space:
    def __init__(self, memory: mmap.mmap, rows: NDArray[Any], shards: int) -> None:
        self.memory, self.rows = memory, rows
        self.placed = np.zeros(shards, bool)  # mapped and checked
        self.warm = np.zeros(shards, bool)  # that, and read since the table last let go
        self.mappings, self.all_warm = 0, False


def _stay_within_mappings(more: int) -> None:
    if more:
        tables = [table for ref in _IN_USE.valuerefs() if (table := ref())]
        if more + sum(table.mappings for table in tables) > MAX_MAPPINGS:
            for table in tables:
                table.unmap()


@functools.cache
def _system_mmap() -> Any:
    function = ctypes.CDLL(None, use_errno=True).mmap
    function.restype = ctypes.c_void_p
    function.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
    return function
