"""One stored array, and the choice of how to keep the rows that are being read at hand."""

import functools
import math
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128_hexdigest

from stream_store._util.devices import room_on
from stream_store._util.locks import Lock
from stream_store._util.seeding import Indices, digest
from stream_store.store import memory_budget, row_buffer, table
from stream_store.store.layers import LayerColumns
from stream_store.store.manifest import ArrayRecord
from stream_store.store.remote import Location, Remote
from stream_store.store.row_buffer import RowBuffer
from stream_store.store.shard_files import FetchedShards, ShardFiles

READ_BYTES = 64 << 20
SCATTERED = 1.5  # rows are, if their shards are this many times their own size

# From rows to an array and their positions in it. Its other positions must not be read.
Locate = Callable[[Indices], tuple[NDArray[Any], Indices]]


class RowWindow(Protocol):
    """Some rows that will all be read soon. It holds none of them until it is opened."""

    def open(self, again: bool, prefetch: bool = True) -> Locate:
        """The rows stay in memory while the result lives and, with `again`, while there is room."""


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
    def anywhere(self) -> Locate:
        """Prepares to read rows that are not known in advance."""

    @abstractmethod
    def window(self, rows: Indices) -> RowWindow:
        """Prepares to read rows that will all be needed soon, in any order."""

    @abstractmethod
    def inspect(self) -> None:
        """Finds missing and cut shards at once, and has rewritten ones hashed again."""

    @abstractmethod
    def confirm(self) -> None:
        """Raises an error if a shard was written over after it was read."""

    def take(self, rows: Indices) -> NDArray[Any]:
        """A copy of those rows."""
        values, positions = self.anywhere()(rows)
        return values.take(positions, axis=0)

    def on_device(self, device: Any) -> Any:
        """All rows as one tensor, copied once. None if they would crowd that device."""
        import torch

        if device not in self._on_devices:
            if self.nbytes > room_on(device):
                return None
            tensor = torch.empty(self.shape, dtype=torch.float32, device=device)
            start = 0
            for block in self.blocks():
                tensor[start : start + len(block)] = torch.from_numpy(block)
                start += len(block)
            self._on_devices[device] = tensor
        return self._on_devices[device]

    def blocks(self) -> Iterator[NDArray[Any]]:
        """All rows in order, a block at a time."""
        self.inspect()
        for start in range(0, self.shape[0], self.block_rows):
            yield self.take(np.arange(start, min(start + self.block_rows, self.shape[0])))
        self.confirm()

    def read(self) -> NDArray[Any]:
        """A copy of all rows."""
        values, start = np.empty(self.shape, self.dtype), 0
        for block in self.blocks():
            values[start : start + len(block)] = block
            start += len(block)
        return values


class ShardedArray(RowArray):
    """The rows of one stored array, from a folder or through a URL's cache.

    A folder's shards are mapped. Rows are copied if they come from a URL, so that no mapping pins
    an evicted file, or if they lie scattered over more shards than may be held.

    Args:
        folder: The Zarr array.
        record: What the manifest says about it.
        layers: If given, only these columns are read or copied.
    """

    def __init__(
        self, folder: Location, record: ArrayRecord, layers: LayerColumns | None = None
    ) -> None:
        shape, content_hash = tuple(record.shape), record.content_hash
        if layers:
            shape = (record.shape[0], layers.width)
            content_hash = digest([content_hash, layers.positions, layers.stored])
        super().__init__(
            shape=shape,
            dtype=record.dtype,
            content_hash=content_hash,
            stored_row_bytes=record.row_bytes,
            block_rows=max(READ_BYTES // record.shard_bytes, 1) * record.shard_rows,
            remote=isinstance(folder, Remote),
        )
        self.record, self._layers = record, layers
        self.files = (FetchedShards if self.remote else ShardFiles)(folder, record)
        self._small = self.nbytes <= memory_budget.MEMORY_BUDGET_BYTES
        # The chosen layers may fit in memory where their shards do not. They are then copied once.
        only_copy_fits = (
            self._small and record.shape[0] * record.row_bytes > memory_budget.MEMORY_BUDGET_BYTES
        )
        mappable = table.CAN_MAP and not self.remote and bool(record.shard_hashes)
        self._mapped = mappable and not only_copy_fits
        self._table: table.MappedTable | None = None
        self._copies: weakref.WeakValueDictionary[str, RowBuffer] = weakref.WeakValueDictionary()
        self._kept: dict[str, _Kept] = {}
        self._lock = Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker process reads the files itself; it is not sent a copy."""
        return ShardedArray, (self.files.folder, self.record, self._layers)

    def anywhere(self, other_bytes: int = 0) -> Locate:
        """Prepares to read rows that are not known in advance. For `other_bytes`, see `copy`."""
        if self._mapped:
            return self.mapped()
        if self._small:
            return self.copy("", None, True, other_bytes).locate
        return lambda rows: RowBuffer(self.files, np.unique(rows), self._layers).locate(rows)

    def window(self, rows: Indices) -> "Window":
        if self._small and not self._mapped:
            return Window(self, rows, "", self.nbytes)
        if self._small:
            return Window(self, rows, None, len(self.record.shard_hashes) * self.record.shard_bytes)
        own = len(rows) * self.nbytes // self.shape[0]
        spanned = len(shards_of(self.record, rows)) * self.record.shard_bytes
        scattered = spanned > max(
            memory_budget.MEMORY_BUDGET_BYTES, SCATTERED * len(rows) * self.record.row_bytes
        )
        if self._mapped and not (scattered and own <= row_buffer.COPY_BYTES):
            return Window(self, rows, None, 0 if scattered else spanned)
        rows = np.sort(rows)
        return Window(self, rows, xxh3_128_hexdigest(rows.data), own)

    def mapped(self, allowance: int = 0) -> Locate:
        """Reads from the mapped shards. `allowance` raises the bound on resident bytes."""
        locate, layers = self.table().locate, self._layers
        if layers:
            return lambda rows: layers.locate(*locate(rows, allowance))
        return functools.partial(locate, allowance=allowance) if allowance else locate

    def table(self) -> table.MappedTable:
        """The mapped shards."""
        if self._table is None:
            self._table = table.MappedTable(self.files)
        return self._table

    def copy(self, key: str, rows: Indices | None, keep: bool, other_bytes: int = 0) -> RowBuffer:
        """The one copy of those rows. With `keep`, it outlives its readers while there is room.

        Room is also left for `other_bytes`, which the arrays that are joined to this one need.
        """
        if (found := self._copies.get(key)) and (key in self._kept or not keep):
            return found
        with self._lock:
            found = self._copies.get(key) or RowBuffer(self.files, rows, self._layers)
            self._copies[key] = found
        kept = _Kept(found, self._kept, key)
        if found.values.ndim > 1:  # labels and ids are too small to count
            size = found.values.nbytes
            memory_budget.make_room(kept, size, size + other_bytes)
            kept.nbytes = size
        if keep:
            self._kept[key] = kept
        return found

    def inspect(self) -> None:
        if self.files.rewritten():
            self._table = None
            self._copies.clear()
            self._kept.clear()

    def confirm(self) -> None:
        self.files.confirm()


class Window:
    """How some rows will be read. It holds none of them until it is opened.

    `key` names the copy that they are read from, with "" for a copy of the whole array. Without
    one they are mapped. `nbytes` is the memory that is set aside for them while they are read.
    """

    def __init__(self, array: ShardedArray, rows: Indices, key: str | None, nbytes: int) -> None:
        self._array, self._key, self.nbytes = array, key, nbytes
        self._rows = rows if key else None
        self._shards = None if key is None else shards_of(array.record, rows)

    def open(self, again: bool, prefetch: bool = True, other_bytes: int = 0) -> Locate:
        """Opens it as `RowWindow.open` does. For `other_bytes`, see `ShardedArray.copy`."""
        if self._key is None or self._shards is None:
            return self._array.mapped(self.nbytes + other_bytes)
        copy = self._array.copy(self._key, self._rows, again or not self._key, other_bytes)
        if prefetch:
            copy.prefetch(self._shards)
        return copy.locate


class _Kept:
    """A copy that no reader may be using."""

    def __init__(self, copy: RowBuffer, among: dict[str, "_Kept"], key: str) -> None:
        self.copy, self.nbytes = copy, 0
        self._among, self._key = among, key

    def evict(self) -> None:
        self._among.pop(self._key, None)


def shards_of(record: ArrayRecord, rows: Indices) -> Indices:
    """The shards in which those rows lie."""
    return np.flatnonzero(np.bincount(rows // record.shard_rows))
