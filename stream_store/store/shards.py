"""One stored array, whose shards are each checked before their rows are handed out."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128_hexdigest

from stream_store.errors import CorruptStoreError
from stream_store.seeding import Indices
from stream_store.store.layout import METADATA, shard_name
from stream_store.store.manifest import REMEDY, ArrayRecord
from stream_store.store.table import new_table


class ShardedArray:
    def __init__(self, folder: Path, record: ArrayRecord) -> None:
        self.record = record
        self._folder = folder
        self._table = new_table(record)
        self._checked = np.zeros(len(record.shard_hashes), bool)
        self._all_checked = False
        self._versions: dict[int, tuple[int, int, int]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker process maps the files itself; it is not sent a copy."""
        return ShardedArray, (self._folder, self.record)

    def locate(self, rows: Indices) -> tuple[NDArray[Any], Indices]:
        """A table, and the positions of `rows` in it. Its other positions must not be read."""
        shard_rows, table = self.record.shard_rows, self._table
        if not self._all_checked:
            shards = rows // shard_rows
            for shard in np.unique(shards[~self._checked[shards]]).tolist():
                self._load(shard)
            self._all_checked = bool(self._checked.all())
        if table.stride != shard_rows:
            rows = rows + rows // shard_rows * (table.stride - shard_rows)
        return table.rows, rows

    def take(self, rows: Indices) -> NDArray[Any]:
        table, positions = self.locate(rows)
        return table.take(positions, axis=0)

    def read(self) -> NDArray[Any]:
        self.inspect()
        return self.take(np.arange(self.record.shape[0]))

    def inspect(self) -> None:
        """Finds missing and cut shards at once, and has rewritten ones hashed again."""
        for shard in range(len(self._checked)):
            version = self._version(shard)
            if self._versions.get(shard) != version:
                self._checked[shard] = self._all_checked = False

    def problems(self) -> Iterator[str]:
        """Reads every file afresh and describes each that differs from the manifest."""
        metadata = self._folder / METADATA
        if not metadata.is_file():
            yield f"{metadata} is missing"
        elif xxh3_128_hexdigest(metadata.read_bytes()) != self.record.metadata_hash:
            yield f"{metadata} has been altered"
        for shard in range(len(self._checked)):
            try:
                self._version(shard)
                self._check(shard, Path(self._path(shard)).read_bytes())
            except CorruptStoreError as error:
                yield str(error).removesuffix(f". {REMEDY}")

    def _path(self, shard: int) -> str:
        # Joined as text: a large set has thousands of shards, and `Path` costs more than `stat`.
        return f"{self._folder}{os.sep}{shard_name(shard, len(self.record.shape) - 1)}"

    def _version(self, shard: int) -> tuple[int, int, int]:
        try:
            status = os.stat(self._path(shard))  # noqa: PTH116
        except FileNotFoundError:
            raise self._error(shard, "is missing") from None
        if status.st_size != self.record.shard_bytes:
            raise self._error(shard, f"has {status.st_size} bytes, not {self.record.shard_bytes}")
        return status.st_ino, status.st_mtime_ns, status.st_ctime_ns

    def _load(self, shard: int) -> None:
        version = self._version(shard)
        with Path(self._path(shard)).open("rb") as file:
            self._table.place(shard, file)
        start = shard * self._table.stride
        self._check(shard, self._table.rows[start : start + self.record.shard_rows].data)
        self._versions[shard] = version
        self._checked[shard] = True

    def _check(self, shard: int, content: bytes | memoryview) -> None:
        if xxh3_128_hexdigest(content) != self.record.shard_hashes[shard]:
            raise self._error(shard, "fails its hash: it was altered, or rebuilt while open")

    def _error(self, shard: int, fault: str) -> CorruptStoreError:
        return CorruptStoreError(f"shard {self._path(shard)} {fault}. {REMEDY}")
