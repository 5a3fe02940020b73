"""Many shard files seen as one array, so that a batch is a single gather."""

import ctypes
import functools
import io
import math
import mmap
import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_store.store.manifest import ArrayRecord

_MAP_FIXED = 0x10  # the same on Linux, macOS and the BSDs; Python does not export it


class MappedTable:
    """Reserves address space, then maps each shard into its place.

    The page cache holds the data, shared between processes. Unlike `numpy.memmap`, this keeps no
    file open, so thousands of shards do not exhaust the descriptor limit.
    """

    def __init__(self, record: ArrayRecord) -> None:
        # A mapping must start on a page boundary, so unused rows may follow each shard.
        step = mmap.PAGESIZE // math.gcd(mmap.PAGESIZE, record.row_bytes)
        self.stride = -(-record.shard_rows // step) * step
        self._record = record
        rows = self.stride * len(record.shard_hashes)
        space = mmap.mmap(-1, rows * record.row_bytes, mmap.MAP_PRIVATE, mmap.PROT_READ)
        self.rows: NDArray[Any] = np.frombuffer(space, record.dtype).reshape(-1, *record.shape[1:])

    def place(self, shard: int, file: io.BufferedReader) -> None:
        address = self.rows[shard * self.stride :].ctypes.data
        flags = mmap.MAP_PRIVATE | _MAP_FIXED
        size = self._record.shard_bytes
        if _system_mmap()(address, size, mmap.PROT_READ, flags, file.fileno(), 0) != address:
            code = ctypes.get_errno()
            raise OSError(code, os.strerror(code), file.name)


class CopiedTable:
    """Reads each shard into its place, where files cannot be mapped side by side (Windows)."""

    def __init__(self, record: ArrayRecord) -> None:
        self.stride = record.shard_rows
        shape = (self.stride * len(record.shard_hashes), *record.shape[1:])
        self.rows: NDArray[Any] = np.empty(shape, record.dtype)

    def place(self, shard: int, file: io.BufferedReader) -> None:
        file.readinto(self.rows[shard * self.stride : (shard + 1) * self.stride].data)


Table = MappedTable | CopiedTable


def new_table(record: ArrayRecord) -> Table:
    return MappedTable(record) if os.name == "posix" else CopiedTable(record)


@functools.cache
def _system_mmap() -> Any:
    function = ctypes.CDLL(None, use_errno=True).mmap
    function.restype = ctypes.c_void_p
    function.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
    return function
