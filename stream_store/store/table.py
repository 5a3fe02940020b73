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


class Table:
    """Room for all of an array's shards, `stride` rows apart."""

    rows: NDArray[Any]

    def __init__(self, record: ArrayRecord, stride: int) -> None:
        self.stride = stride
        self.placed = np.zeros(len(record.shard_hashes), bool)
        self.full = False
        self._shard_rows = record.shard_rows

    def place(self, shard: int, file: io.BufferedReader) -> memoryview:
        """Makes a shard's rows readable, and returns its bytes."""
        start = shard * self.stride
        rows = self.rows[start : start + self._shard_rows]
        self._fill(rows, file)
        return rows.data

    def _fill(self, rows: NDArray[Any], file: io.BufferedReader) -> None:
        raise NotImplementedError


class MappedTable(Table):
    """Reserves address space, then maps each shard into its place.

    The page cache holds the data, shared between processes. Unlike `numpy.memmap`, this keeps no
    file open, so thousands of shards do not exhaust the descriptor limit.
    """

    def __init__(self, record: ArrayRecord) -> None:
        # A mapping must start on a page boundary, so unused rows may follow each shard.
        step = mmap.PAGESIZE // math.gcd(mmap.PAGESIZE, record.row_bytes)
        super().__init__(record, -(-record.shard_rows // step) * step)
        size = self.stride * len(self.placed) * record.row_bytes
        space = mmap.mmap(-1, size, mmap.MAP_PRIVATE, mmap.PROT_READ)
        self.rows = np.frombuffer(space, record.dtype).reshape(-1, *record.shape[1:])

    def _fill(self, rows: NDArray[Any], file: io.BufferedReader) -> None:
        address, flags = rows.ctypes.data, mmap.MAP_PRIVATE | _MAP_FIXED
        if _system_mmap()(address, rows.nbytes, mmap.PROT_READ, flags, file.fileno(), 0) != address:
            code = ctypes.get_errno()
            raise OSError(code, os.strerror(code), file.name)


class CopiedTable(Table):
    """Reads each shard into its place, where files cannot be mapped side by side (Windows)."""

    def __init__(self, record: ArrayRecord) -> None:
        super().__init__(record, record.shard_rows)
        self.rows = np.empty((self.stride * len(self.placed), *record.shape[1:]), record.dtype)

    def _fill(self, rows: NDArray[Any], file: io.BufferedReader) -> None:
        file.readinto(rows.data)


def new_table(record: ArrayRecord) -> Table:
    """The best kind of table for this system."""
    mappable = os.name == "posix" and record.shard_hashes
    return MappedTable(record) if mappable else CopiedTable(record)


@functools.cache
def _system_mmap() -> Any:
    function = ctypes.CDLL(None, use_errno=True).mmap
    function.restype = ctypes.c_void_p
    function.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
    return function
