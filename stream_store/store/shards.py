"""Stored arrays that are read by rows, either from mapped shards or from a `RowBuffer`."""

import functools
import math
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128_hexdigest

from stream_store._util.devices import available_bytes
from stream_store._util.locks import Lock
from stream_store._util.seeding import Indices, digest
from stream_store.store import memory_budget, row_buffer, table
from stream_store.store.layers import LayerColumns
from stream_store.store.manifest import ArrayRecord
from stream_store.store.remote import Location, Remote
from stream_store.store.row_buffer import RowBuffer
from stream_store.store.shard_files import RemoteShardFiles, ShardFiles

READ_BLOCK_BYTES = 64 << 20
SCATTER_RATIO = 1.5  # Rows are scattered if their shards are this many times as large as the rows.
_WHOLE_ARRAY = ""  # The key of a buffer that holds all rows.

# A function that takes row indices, and returns an array and the positions of those rows in it.
# The other positions of that array must not be read.
Locate = Callable[[Indices], tuple[NDArray[Any], Indices]]


class RowWindow(Protocol):
    """A group of rows that will all be read soon. It uses no memory for them until opened."""

    def open(self, again: bool, prefetch: bool = True) -> Locate:
        """Returns a function that locates the rows. They stay in memory while it exists.

        With `again`, they also stay afterwards, as long as the memory budget allows. With
        `prefetch`, background threads start to load any rows that have to be copied.
        """


class RowArray(ABC):
    """An array that is read by rows, whether it is stored or joined. Any thread may read it.

    Attributes:
        shape: The number of rows, and then the shape of a row as it is read.
        dtype: The type of its values.
        content_hash: Arrays with the same hash have the same values.
        stored_row_bytes: The size of a row in the files, including any columns that are not read.
        block_rows: How many rows `blocks` gives at a time.
        remote: Whether the rows come from a URL.
        nbytes: The size of all rows as they are read.
    """

    def __init__(
        self,
        *,
        shape: tuple[int, ...],
        dtype: str,
        content_hash: str,
        stored_row_bytes: int,
        block_rows: int,
        remote: bool,
    ) -> None:
        self.shape, self.dtype, self.content_hash = shape, dtype, content_hash
        self.stored_row_bytes, self.block_rows, self.remote = stored_row_bytes, block_rows, remote
        self.nbytes = math.prod(shape) * np.dtype(dtype).itemsize
        self._on_devices: dict[Any, Any] = {}

    @abstractmethod
    def random_access(self) -> Locate:
        """Returns a function that locates any rows, for when they are not known in advance."""

    @abstractmethod
    def window(self, rows: Indices) -> RowWindow:
        """Returns a window for rows that will all be read soon, in any order."""

    @abstractmethod
    def check_before_reading(self) -> None:
        """Raises an error for a missing or truncated shard. Changed shards are verified again."""

    @abstractmethod
    def check_after_reading(self) -> None:
        """Raises an error if a shard was overwritten after it was read."""

    def take(self, rows: Indices) -> NDArray[Any]:
        """Returns a copy of the given rows."""
        values, positions = self.random_access()(rows)
        return values.take(positions, axis=0)

    def on_device(self, device: Any) -> Any:
        """Returns all rows as one cached tensor, or None if the device has too little memory."""
        import torch

        if device not in self._on_devices:
            if self.nbytes > available_bytes(device):
                return None
            tensor = torch.empty(self.shape, dtype=torch.float32, device=device)
            start = 0
            for block in self.blocks():
                tensor[start : start + len(block)] = torch.from_numpy(block)
                start += len(block)
            self._on_devices[device] = tensor
        return self._on_devices[device]

    def blocks(self) -> Iterator[NDArray[Any]]:
        """Yields all rows in order, one block at a time."""
        self.check_before_reading()
        for start in range(0, self.shape[0], self.block_rows):
            yield self.take(np.arange(start, min(start + self.block_rows, self.shape[0])))
        self.check_after_reading()

    def read(self) -> NDArray[Any]:
        """Returns a copy of all rows."""
        values = np.empty(self.shape, self.dtype)
        start = 0
        for block in self.blocks():
            values[start : start + len(block)] = block
            start += len(block)
        return values


class ShardedArray(RowArray):
    """The rows of one stored array, from a folder or through a URL's cache.

    Local shards are memory-mapped. Rows are copied into a buffer instead if they come from a URL,
    so that no mapping keeps an evicted file on disk, or if they are scattered over more shards
    than the memory budget allows.

    Args:
        folder: The Zarr array.
        record: The array's record in the manifest.
        layers: If given, only these columns are read or copied.
    """

    def __init__(
        self, folder: Location, record: ArrayRecord, layers: LayerColumns | None = None
    ) -> None:
        shape = tuple(record.shape)
        content_hash = record.content_hash
        if layers:
            shape = (record.shape[0], layers.width)
            content_hash = digest([content_hash, layers.positions, layers.stored_count])
        super().__init__(
            shape=shape,
            dtype=record.dtype,
            content_hash=content_hash,
            stored_row_bytes=record.row_bytes,
            block_rows=max(READ_BLOCK_BYTES // record.shard_bytes, 1) * record.shard_rows,
            remote=isinstance(folder, Remote),
        )
        self.record, self._layers = record, layers
        self.files = (RemoteShardFiles if self.remote else ShardFiles)(folder, record)
        budget = memory_budget.MEMORY_BUDGET_BYTES
        self._fits_budget = self.nbytes <= budget
        # The chosen layers may fit in memory where their shards do not. They are then copied once.
        only_buffer_fits = self._fits_budget and record.shape[0] * record.row_bytes > budget
        mappable = table.CAN_MAP and not self.remote and bool(record.shard_hashes)
        self._use_mapping = mappable and not only_buffer_fits
        self._table: table.MappedTable | None = None
        self._buffers: weakref.WeakValueDictionary[str, RowBuffer] = weakref.WeakValueDictionary()
        self._retained: dict[str, _RetainedBuffer] = {}
        self._lock = Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        """Leaves out the rows, so that a worker process reads the files itself."""
        return ShardedArray, (self.files.folder, self.record, self._layers)

    def random_access(self, other_bytes: int = 0) -> Locate:
        """Returns a function that locates any rows, leaving `other_bytes` for joined arrays."""
        if self._use_mapping:
            return self.mapped_locator()
        if self._fits_budget:
            return self.get_buffer(_WHOLE_ARRAY, None, True, other_bytes).locate
        return lambda rows: RowBuffer(self.files, np.unique(rows), self._layers).locate(rows)

    def window(self, rows: Indices) -> "Window":
        """Returns a window for the rows, and chooses whether they are mapped or copied."""
        if self._fits_budget and not self._use_mapping:
            return Window(self, rows, _WHOLE_ARRAY, self.nbytes)
        if self._fits_budget:
            return Window(self, rows, None, len(self.record.shard_hashes) * self.record.shard_bytes)
        buffer_bytes = len(rows) * self.nbytes // self.shape[0]
        spanned_bytes = len(_shards_containing(self.record, rows)) * self.record.shard_bytes
        scattered = spanned_bytes > max(
            memory_budget.MEMORY_BUDGET_BYTES, SCATTER_RATIO * len(rows) * self.record.row_bytes
        )
        if self._use_mapping and not (scattered and buffer_bytes <= row_buffer.MAX_IN_MEMORY_BYTES):
            return Window(self, rows, None, 0 if scattered else spanned_bytes)
        rows = np.sort(rows)
        return Window(self, rows, xxh3_128_hexdigest(rows.data), buffer_bytes)

    def mapped_locator(self, min_budget: int = 0) -> Locate:
        """Returns a function that locates rows in the mapped shards.

        If `min_budget` is larger than the memory budget, it is used instead.
        """
        if self._table is None:
            self._table = table.MappedTable(self.files)
        locate = self._table.locate
        layers = self._layers
        if layers:
            return lambda rows: layers.locate(*locate(rows, min_budget))
        return functools.partial(locate, min_budget=min_budget) if min_budget else locate

    def get_buffer(
        self, key: str, rows: Indices | None, keep: bool, other_bytes: int = 0
    ) -> RowBuffer:
        """Returns the shared buffer with this key, and creates it for `rows` if there is none.

        With `keep`, the buffer outlives its readers as long as the memory budget allows. The budget
        also leaves `other_bytes` for the arrays that are joined to this one.
        """
        buffer = self._buffers.get(key)
        if buffer and (key in self._retained or not keep):
            return buffer
        with self._lock:
            buffer = self._buffers.get(key) or RowBuffer(self.files, rows, self._layers)
            self._buffers[key] = buffer
        retained = _RetainedBuffer(buffer, self._retained, key)
        if buffer.values.ndim > 1:  # Labels and ids are too small to count.
            size = buffer.values.nbytes
            memory_budget.make_room(retained, size, size + other_bytes)
            retained.nbytes = size
        if keep:
            self._retained[key] = retained
        return buffer

    def check_before_reading(self) -> None:
        if self.files.invalidate_changed():
            self._table = None
            self._buffers.clear()
            self._retained.clear()

    def check_after_reading(self) -> None:
        self.files.check_after_reading()


class Window:
    """A plan for reading some rows. It uses no memory for them until it is opened.

    `key` identifies the buffer that they are read from, and is `_WHOLE_ARRAY` for a buffer of all
    rows. If it is None, they are read from the mapped shards. `nbytes` is the memory that is
    reserved for them while they are read.
    """

    def __init__(self, array: ShardedArray, rows: Indices, key: str | None, nbytes: int) -> None:
        self._array, self._key, self.nbytes = array, key, nbytes
        self._rows = rows if key else None
        self._shards = None if key is None else _shards_containing(array.record, rows)

    def open(self, again: bool, prefetch: bool = True, other_bytes: int = 0) -> Locate:
        """Implements `RowWindow.open`, and leaves `other_bytes` of memory for joined arrays."""
        if self._key is None or self._shards is None:
            return self._array.mapped_locator(self.nbytes + other_bytes)
        keep = again or self._key == _WHOLE_ARRAY
        buffer = self._array.get_buffer(self._key, self._rows, keep, other_bytes)
        if prefetch:
            buffer.prefetch(self._shards)
        return buffer.locate


class _RetainedBuffer:
    """Keeps a buffer alive when it has no readers, until the memory budget evicts it."""

    def __init__(self, buffer: RowBuffer, registry: dict[str, "_RetainedBuffer"], key: str) -> None:
        self.buffer = buffer
        self.nbytes = 0
        self._registry, self._key = registry, key

    def evict(self) -> None:
        self._registry.pop(self._key, None)


def _shards_containing(record: ArrayRecord, rows: Indices) -> Indices:
    """Returns the sorted indices of the shards that contain the rows."""
    return np.flatnonzero(np.bincount(rows // record.shard_rows))
