"""One stored array, whose shards are each checked before their rows are handed out."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128_hexdigest

from stream_store._util.devices import room_on
from stream_store._util.errors import CorruptStoreError
from stream_store._util.seeding import Indices
from stream_store.store.layout import METADATA, shard_name
from stream_store.store.manifest import REMEDY, ArrayRecord
from stream_store.store.remote import Place, Remote
from stream_store.store.table import Table, new_table

LOADERS = 8  # threads, to keep a disk's or a network's queue full
READ_BYTES = 64 << 20

_Version = tuple[int, int, int]


class ShardedArray:
    """The rows of one array, from a folder or through a URL's cache."""

    def __init__(self, folder: Place, record: ArrayRecord) -> None:
        self.record = record
        self._folder = folder
        self._table = new_table(record)
        self._hashed: dict[int, _Version] = {}  # the files known to be good
        self._on_devices: dict[Any, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker process maps the files itself; it is not sent a copy."""
        return ShardedArray, (self._folder, self.record)

    def locate(self, rows: Indices) -> tuple[NDArray[Any], Indices]:
        """A table, and the positions of `rows` in it. Its other positions must not be read."""
        shard_rows, table = self.record.shard_rows, self._table
        if not table.full:
            shards = rows // shard_rows
            if not (placed := table.placed.take(shards)).all():
                self._load_all(table, sorted(set(shards[~placed].tolist())))
        if table.stride != shard_rows and len(table.placed) > 1:
            rows = rows + rows // shard_rows * (table.stride - shard_rows)
        return table.rows, rows

    def take(self, rows: Indices) -> NDArray[Any]:
        """A copy of those rows."""
        table, positions = self.locate(rows)
        return table.take(positions, axis=0)

    def on_device(self, device: Any) -> Any:
        """All rows as one tensor, copied once. None if they would crowd that device."""
        import torch

        if device not in self._on_devices:
            if self.record.shape[0] * self.record.row_bytes > room_on(device):
                return None
            table = torch.empty(self.record.shape, dtype=torch.float32, device=device)
            start = 0
            for block in self.blocks():
                table[start : start + len(block)] = torch.from_numpy(block)
                start += len(block)
            self._on_devices[device] = table
        return self._on_devices[device]

    def blocks(self) -> Iterator[NDArray[Any]]:
        """All rows in order, holding only one block at a time."""
        self.inspect()
        total, step = self.record.shape[0], max(READ_BYTES // self.record.row_bytes, 1)
        for start in range(0, total, step):
            yield self.take(np.arange(start, min(start + step, total)))
            if total > step:
                self.release()

    def read(self) -> NDArray[Any]:
        """A copy of all rows."""
        values, start = np.empty(self.record.shape, self.record.dtype), 0
        for block in self.blocks():
            values[start : start + len(block)] = block
            start += len(block)
        return values

    def release(self) -> None:
        """Lets go of the shards in hand. A reader in mid-batch keeps the old table alive."""
        self._table = new_table(self.record)

    def inspect(self) -> None:
        """Finds missing and cut shards at once, and has rewritten ones hashed again."""
        if isinstance(self._folder, Remote):
            return  # a request for each shard would be a download up front
        versions = [self._version(shard) for shard in range(len(self.record.shard_hashes))]
        if any(versions[shard] != version for shard, version in list(self._hashed.items())):
            self._hashed = {s: v for s, v in list(self._hashed.items()) if versions[s] == v}
            self.release()

    def problems(self) -> Iterator[str]:
        """Reads every file afresh and describes each that differs from the manifest."""
        metadata = self._folder / METADATA
        if not metadata.is_file():
            yield f"{metadata} is missing"
        elif xxh3_128_hexdigest(metadata.read_bytes()) != self.record.metadata_hash:
            yield f"{metadata} has been altered"
        for shard in range(len(self.record.shard_hashes)):
            try:
                self._read(shard)
            except CorruptStoreError as error:
                yield str(error).removesuffix(f". {REMEDY}")

    def _load_all(self, table: Table, shards: list[int]) -> None:
        if sum(shard not in self._hashed for shard in shards) > 1:
            with ThreadPoolExecutor(LOADERS) as pool:
                list(pool.map(lambda shard: self._load(table, shard), shards))
        else:
            for shard in shards:
                self._load(table, shard)
        table.placed[shards] = True
        table.full = bool(table.placed.all())

    def _load(self, table: Table, shard: int) -> None:
        if isinstance(self._folder, Remote):
            return self._load_through_cache(table, shard, self._folder)
        version = self._version(shard)
        with Path(self._path(shard)).open("rb") as file:
            content = table.place(shard, file)
        if self._hashed.get(shard) != version:
            self._check(shard, content)
            self._hashed[shard] = version

    def _load_through_cache(self, table: Table, shard: int, folder: Remote) -> None:
        key = self.record.shard_hashes[shard]
        if cached := folder.cache.get(key):
            with cached:
                whole = os.fstat(cached.fileno()).st_size == self.record.shard_bytes
                if whole and xxh3_128_hexdigest(table.place(shard, cached)) == key:
                    return
            folder.cache.discard(key)
        with folder.cache.put(key, self._read(shard)) as file:
            self._check(shard, table.place(shard, file))

    def _name(self, shard: int) -> str:
        return shard_name(shard, len(self.record.shape) - 1)

    def _path(self, shard: int) -> str:
        # Joined as text: a large set has thousands of shards, and `Path` costs more than `stat`.
        return f"{self._folder}/{self._name(shard)}"

    def _version(self, shard: int) -> _Version:
        try:
            status = os.stat(self._path(shard))  # noqa: PTH116
        except FileNotFoundError:
            raise self._error(shard, "is missing") from None
        self._check_size(shard, status.st_size)
        return status.st_ino, status.st_mtime_ns, status.st_ctime_ns

    def _read(self, shard: int) -> bytes:
        try:
            content = (self._folder / self._name(shard)).read_bytes()
        except FileNotFoundError:
            raise self._error(shard, "is missing") from None
        self._check_size(shard, len(content))
        self._check(shard, content)
        return content

    def _check_size(self, shard: int, size: int) -> None:
        if size != self.record.shard_bytes:
            raise self._error(shard, f"has {size} bytes, not {self.record.shard_bytes}")

    def _check(self, shard: int, content: bytes | memoryview) -> None:
        if xxh3_128_hexdigest(content) != self.record.shard_hashes[shard]:
            raise self._error(shard, "fails its hash: it was altered, or rebuilt while open")

    def _error(self, shard: int, fault: str) -> CorruptStoreError:
        return CorruptStoreError(f"shard {self._path(shard)} {fault}. {REMEDY}")
