"""One stored array, and the choice of how to keep the rows that are being read at hand."""

import functools
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128_hexdigest

from stream_store._util.devices import room_on
from stream_store._util.locks import Lock
from stream_store._util.seeding import Indices
from stream_store.store import copies, held, table
from stream_store.store.copies import Copy
from stream_store.store.manifest import ArrayRecord
from stream_store.store.remote import Place, Remote
from stream_store.store.shard_files import FetchedShards, ShardFiles

READ_BYTES = 64 << 20
SCATTERED = 1.5  # rows are, if their shards are this many times their own size

# From rows to an array and their positions in it. Its other positions must not be read.
Locate = Callable[[Indices], tuple[NDArray[Any], Indices]]


class ShardedArray:
    """The rows of one array, from a folder or through a URL's cache. Any thread may read it.

    A folder's shards are mapped. Rows are copied if they come from a URL, so that no mapping pins
    an evicted file, or if they lie scattered over more shards than may be held.
    """

    def __init__(self, folder: Place, record: ArrayRecord) -> None:
        self.record = record
        self.remote = isinstance(folder, Remote)
        self.files = (FetchedShards if self.remote else ShardFiles)(folder, record)
        self._mapped = table.CAN_MAP and not self.remote and bool(record.shard_hashes)
        self._small = record.shape[0] * record.row_bytes <= held.HELD_BYTES
        self._table: table.MappedTable | None = None
        self._copies: weakref.WeakValueDictionary[str, Copy] = weakref.WeakValueDictionary()
        self._kept: dict[str, _Kept] = {}
        self._on_devices: dict[Any, Any] = {}
        self._lock = Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker process reads the files itself; it is not sent a copy."""
        return ShardedArray, (self.files.folder, self.record)

    def anywhere(self) -> Locate:
        """For rows that are not known in advance."""
        if self._mapped:
            return self.table().locate
        if self._small:
            return self.copy("", None, keep=True).locate
        return lambda rows: Copy(self.files, np.unique(rows)).locate(rows)

    def window(self, rows: Indices) -> "Window":
        """For rows that will all be read soon, in any order."""
        if self._small:
            return Window(self, rows, "" if not self._mapped else None)
        own = len(rows) * self.record.row_bytes
        spanned = len(shards_of(self.record, rows)) * self.record.shard_bytes
        scattered = spanned > max(held.HELD_BYTES, SCATTERED * own)
        if self._mapped and not (scattered and own <= copies.COPY_BYTES):
            return Window(self, rows, None, allowance=0 if scattered else spanned)
        rows = np.sort(rows)
        return Window(self, rows, xxh3_128_hexdigest(rows.data))

    def table(self) -> table.MappedTable:
        """The mapped shards."""
        if self._table is None:
            self._table = table.MappedTable(self.files)
        return self._table

    def copy(self, key: str, rows: Indices | None, keep: bool) -> Copy:
        """The one copy of those rows. With `keep`, it outlives its readers while there is room."""
        if (found := self._copies.get(key)) and (key in self._kept or not keep):
            return found
        with self._lock:
            found = self._copies.get(key) or Copy(self.files, rows)
            self._copies[key] = found
        kept = _Kept(found, self._kept, key)
        if found.values.ndim > 1:  # labels and ids are too small to count
            size = found.values.nbytes
            held.make_room(kept, size, size)
            kept.nbytes = size
        if keep:
            self._kept[key] = kept
        return found

    def take(self, rows: Indices) -> NDArray[Any]:
        """A copy of those rows."""
        values, positions = self.anywhere()(rows)
        return values.take(positions, axis=0)

    def on_device(self, device: Any) -> Any:
        """All rows as one tensor, copied once. None if they would crowd that device."""
        import torch

        if device not in self._on_devices:
            if self.record.shape[0] * self.record.row_bytes > room_on(device):
                return None
            tensor = torch.empty(self.record.shape, dtype=torch.float32, device=device)
            start = 0
            for block in self.blocks():
                tensor[start : start + len(block)] = torch.from_numpy(block)
                start += len(block)
            self._on_devices[device] = tensor
        return self._on_devices[device]

    def blocks(self) -> Iterator[NDArray[Any]]:
        """All rows in order, a block at a time."""
        self.inspect()
        total, shard_rows = self.record.shape[0], self.record.shard_rows
        step = max(READ_BYTES // self.record.shard_bytes, 1) * shard_rows
        for start in range(0, total, step):
            yield self.take(np.arange(start, min(start + step, total)))
        self.files.confirm()

    def read(self) -> NDArray[Any]:
        """A copy of all rows."""
        values, start = np.empty(self.record.shape, self.record.dtype), 0
        for block in self.blocks():
            values[start : start + len(block)] = block
            start += len(block)
        return values

    def inspect(self) -> None:
        """Finds missing and cut shards at once, and has rewritten ones hashed again."""
        if self.files.rewritten():
            self._table = None
            self._copies.clear()
            self._kept.clear()


class Window:
    """How some rows will be read. It holds none of them until it is opened.

    `key` names the copy that they are read from, with "" for a copy of the whole array. Without
    one they are mapped.
    """

    def __init__(
        self, array: ShardedArray, rows: Indices, key: str | None, allowance: int = 0
    ) -> None:
        self._array, self._key, self._allowance = array, key, allowance
        self._rows = rows if key else None
        self._shards = None if key is None else shards_of(array.record, rows)

    def open(self, again: bool, prefetch: bool = True) -> Locate:
        """The rows stay at hand while the result lives and, with `again`, while there is room."""
        if self._key is None or self._shards is None:
            return functools.partial(self._array.table().locate, allowance=self._allowance)
        copy = self._array.copy(self._key, self._rows, keep=again or not self._key)
        if prefetch:
            copy.prefetch(self._shards)
        return copy.locate


class _Kept:
    """A copy that no reader may be using."""

    def __init__(self, copy: Copy, among: dict[str, "_Kept"], key: str) -> None:
        self.copy, self.nbytes = copy, 0
        self._among, self._key = among, key

    def let_go(self) -> None:
        self._among.pop(self._key, None)


def shards_of(record: ArrayRecord, rows: Indices) -> Indices:
    """The shards in which those rows lie."""
    return np.flatnonzero(np.bincount(rows // record.shard_rows))
