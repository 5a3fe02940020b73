"""Maps many shard files into one array, so that reading a batch is a single gather."""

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

CAN_MAP = os.name == "posix"  # Windows cannot map files at adjacent addresses.
HASHING_THREADS = 8  # Several threads keep the disk's queue full.
MAX_MAPPINGS = 40_000  # This is for all tables together. Linux allows 65,530 per process.

_MAP_FIXED = 0x10  # Python does not export this. It is equal on Linux, macOS and the BSDs.
_LIVE_TABLES: "weakref.WeakValueDictionary[int, MappedTable]" = weakref.WeakValueDictionary()


class MappedTable:
    """Reserves address space for an array, and maps each shard into it on first use.

    The page cache holds the data, shared between processes. Unlike `numpy.memmap`, this keeps no
    file open, so thousands of shards do not exhaust the descriptor limit.
    """

    def __init__(self, files: ShardFiles) -> None:
        self._files, self._record = files, files.record
        # A mapping must start on a page boundary, so unused rows may follow each shard.
        row_alignment = mmap.PAGESIZE // math.gcd(mmap.PAGESIZE, self._record.row_bytes)
        self._stride = math.ceil(self._record.shard_rows / row_alignment) * row_alignment
        self.unmap()
        _LIVE_TABLES[id(self)] = self

    @property
    def nbytes(self) -> int:
        """Returns an upper bound on the resident bytes. Labels and ids are too small to count."""
        if len(self._record.shape) == 1:
            return 0
        return int(self._space.is_resident.sum()) * self._record.shard_bytes

    @property
    def mapping_count(self) -> int:
        """Returns the number of mapped shards."""
        return self._space.mapping_count

    def locate(self, rows: Indices, min_budget: int = 0) -> tuple[NDArray[Any], Indices]:
        """Returns the mapped array and the positions of `rows` in it.

        Other positions may not be mapped, and must not be read. If `min_budget` is larger than the
        memory budget, it is used instead.
        """
        shard_rows, space = self._record.shard_rows, self._space
        if not space.all_resident:
            shards = rows // shard_rows
            if not space.is_resident.take(shards).all():
                space = self._make_resident(np.unique(shards), min_budget)
        if self._stride != shard_rows and len(space.is_resident) > 1:
            rows = rows + rows // shard_rows * (self._stride - shard_rows)
        return space.rows, rows

    def evict(self) -> None:
        """Releases the pages to the page cache. Shards stay mapped, so readers are unaffected."""
        space = self._space
        space.all_resident = False
        space.is_resident[:] = False
        space.memory.madvise(mmap.MADV_DONTNEED)

    def unmap(self) -> None:
        """Switches to a new, empty address range. Active readers keep the old one alive."""
        shard_count = len(self._record.shard_hashes)
        nbytes = self._stride * shard_count * self._record.row_bytes
        memory = mmap.mmap(-1, nbytes, mmap.MAP_PRIVATE, mmap.PROT_READ)
        rows = np.frombuffer(memory, self._record.dtype).reshape(-1, *self._record.shape[1:])
        self._space = _AddressSpace(memory, rows, shard_count)

    def _make_resident(self, shards: Indices, min_budget: int) -> "_AddressSpace":
        """Makes room for the shards in the memory budget, and maps those not yet mapped."""
        new_bytes = int((~self._space.is_resident[shards]).sum()) * self._record.shard_bytes
        if len(self._record.shape) > 1:
            memory_budget.make_room(self, new_bytes, min_budget)
            _enforce_mapping_limit(int((~self._space.is_mapped[shards]).sum()))
        space = self._space
        unmapped = shards[~space.is_mapped[shards]].tolist()
        # Hashing touches a whole shard, but a scattered read needs only a few of its rows.
        drop_pages = new_bytes > max(memory_budget.MEMORY_BUDGET_BYTES, min_budget)
        map_shard = functools.partial(self._map_shard, space, drop_pages)
        if sum(shard not in self._files.verified_versions for shard in unmapped) > 1:
            with ThreadPoolExecutor(HASHING_THREADS) as pool:
                list(pool.map(map_shard, unmapped))
        else:
            for shard in unmapped:
                map_shard(shard)
        space.is_mapped[unmapped] = True
        space.is_resident[shards] = True
        space.mapping_count = int(space.is_mapped.sum())
        space.all_resident = bool(space.is_resident.all())
        return space

    def _map_shard(self, space: "_AddressSpace", drop_pages: bool, shard: int) -> None:
        """Maps one shard file at its position in `space`, and verifies it."""
        start = shard * self._stride
        rows = space.rows[start : start + self._record.shard_rows]
        address = rows.ctypes.data
        flags = mmap.MAP_PRIVATE | _MAP_FIXED
        with self._files.open(shard) as file:
            result = _system_mmap()(address, rows.nbytes, mmap.PROT_READ, flags, file.fileno(), 0)
            if result != address:
                code = ctypes.get_errno()
                advice = " Raise vm.max_map_count or `ulimit -v`." if code == errno.ENOMEM else ""
                raise StreamStoreError(f"cannot map {file.name}: {os.strerror(code)}.{advice}")
            self._files.verify(shard, file, rows.data)
        if drop_pages:
            space.memory.madvise(mmap.MADV_DONTNEED, start * self._record.row_bytes, rows.nbytes)


class _AddressSpace:
    """A reserved range of addresses, and the state of each shard in it."""

    def __init__(self, memory: mmap.mmap, rows: NDArray[Any], shard_count: int) -> None:
        self.memory, self.rows = memory, rows
        self.is_mapped = np.zeros(shard_count, bool)  # mapped and verified
        self.is_resident = np.zeros(shard_count, bool)  # mapped, and read since the last eviction
        self.mapping_count = 0
        self.all_resident = False


def _enforce_mapping_limit(new_mappings: int) -> None:
    """Unmaps all tables if `new_mappings` more would exceed `MAX_MAPPINGS`."""
    if new_mappings:
        tables = [table for ref in _LIVE_TABLES.valuerefs() if (table := ref())]
        if new_mappings + sum(table.mapping_count for table in tables) > MAX_MAPPINGS:
            for table in tables:
                table.unmap()


@functools.cache
def _system_mmap() -> Any:
    function = ctypes.CDLL(None, use_errno=True).mmap
    function.restype = ctypes.c_void_p
    function.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
    return function
