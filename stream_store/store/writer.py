"""Writes a feature set aside, and renames it into place once it is whole."""

import math
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from filelock import FileLock, Timeout
from numpy.typing import NDArray
from xxhash import xxh3_128, xxh3_128_hexdigest

from stream_store.errors import StreamStoreError
from stream_store.seeding import Indices
from stream_store.store.layout import METADATA, shard_name
from stream_store.store.manifest import ArrayRecord, Manifest

SHARD_BYTES = 4 << 20
MAX_SHARDS = 32_768  # each is one memory mapping, and Linux allows a process 65,530


@dataclass(frozen=True)
class Block:
    """Consecutive rows. Labels travel with their features, so the two cannot slip."""

    x: NDArray[Any]
    y: Indices
    row_id: Indices
    domain: Indices | None = None


@dataclass(frozen=True)
class SplitBlocks:
    rows: int  # at most; it only sizes the shards
    blocks: Iterable[Block]


def write_feature_set(
    path: Path,
    splits: dict[str, SplitBlocks],
    *,
    modality: str,
    class_names: dict[int, str],
    domain_names: dict[int, str],
    provenance: dict[str, Any],
) -> None:
    """`provenance` is read after the last block, so the blocks' producer may add to it."""
    with _staged(path) as folder:
        records = {
            name: _write_split(folder / name, split, f"{path.stem}, {name} split")
            for name, split in splits.items()
        }
        Manifest(modality, class_names, domain_names, provenance, records).write(folder)


@contextmanager
def _staged(path: Path) -> Iterator[Path]:
    staging = path.parent / ".staging"  # on the same disk, or the rename would be a copy
    staging.mkdir(parents=True, exist_ok=True)
    new, old = staging / f"{path.stem}.new", staging / f"{path.stem}.old"
    try:
        lock = FileLock(staging / f"{path.stem}.lock").acquire(blocking=False)
    except Timeout:
        raise StreamStoreError(
            f"another process is building {path}. Wait for it to finish."
        ) from None
    with lock:
        _settle(path, new, old)  # after a build that was killed
        try:
            yield new
            if path.exists():
                path.rename(old)
            new.rename(path)
        finally:
            _settle(path, new, old)


def _settle(path: Path, new: Path, old: Path) -> None:
    if old.exists() and not path.exists():
        old.rename(path)
    for leftover in (new, old):
        shutil.rmtree(leftover, ignore_errors=True)


def _write_split(folder: Path, split: SplitBlocks, title: str) -> dict[str, ArrayRecord]:
    zarr.create_group(folder)
    writers: dict[str, _ArrayWriter] = {}
    for block in split.blocks:
        columns = {"x": _finite_float32(block, title)} | {
            name: np.ascontiguousarray(values, "<i8")
            for name, values in (("y", block.y), ("row_id", block.row_id), ("domain", block.domain))
            if values is not None
        }
        if len({len(values) for values in columns.values()}) != 1:
            raise ValueError(f"{title}: a block's features and labels differ in number")
        for name, values in columns.items():
            if name not in writers:
                writers[name] = _ArrayWriter(folder / name, values, split.rows)
            writers[name].append(values)
    if not writers:
        raise StreamStoreError(f"{title} has no rows.")
    return {name: writer.finish() for name, writer in writers.items()}


def _finite_float32(block: Block, title: str) -> NDArray[Any]:
    with np.errstate(over="ignore"):
        x = np.ascontiguousarray(block.x, "<f4")
    finite = np.isfinite(x).reshape(len(x), -1).all(axis=1)
    if not finite.all():
        raise StreamStoreError(
            f"{title}: row {block.row_id[finite.argmin()]} (counting from 0) has a feature that "
            "is NaN, infinite or too large for float32. Remove or mend that row."
        )
    return x


def _rows_per_shard(rows: int, row_bytes: int) -> int:
    """A power of two, so that shards line up with memory pages and the shuffle's blocks."""
    by_size = max(SHARD_BYTES // row_bytes, 1).bit_length() - 1
    by_count = (math.ceil(rows / MAX_SHARDS) - 1).bit_length()
    return min(1 << max(by_size, by_count), rows)


class _ArrayWriter:
    """Fills one shard at a time. Shards are raw Zarr chunks, which a reader can map."""

    def __init__(self, folder: Path, first: NDArray[Any], most_rows: int) -> None:
        folder.mkdir()
        self._folder = folder
        shard_rows = _rows_per_shard(most_rows, first[:1].nbytes)
        self._shard = np.empty((shard_rows, *first.shape[1:]), first.dtype)
        self._rows = 0
        self._hashes: list[str] = []
        self._content = xxh3_128()

    def append(self, values: NDArray[Any]) -> None:
        self._content.update(values.data)
        while len(values):
            start = self._rows % len(self._shard)
            count = min(len(values), len(self._shard) - start)
            self._shard[start : start + count], values = values[:count], values[count:]
            self._rows += count
            if start + count == len(self._shard):
                self._flush()

    def finish(self) -> ArrayRecord:
        if filled := self._rows % len(self._shard):
            self._shard[filled:] = 0  # Zarr stores the last chunk at full size
            self._flush()
        shape = [self._rows, *self._shard.shape[1:]]
        zarr.create_array(
            self._folder,
            shape=shape,
            chunks=self._shard.shape,
            dtype=self._shard.dtype,
            compressors=None,
            chunk_key_encoding={"name": "default", "separator": "."},
        )
        return ArrayRecord(
            dtype=self._shard.dtype.str,
            shape=shape,
            shard_rows=len(self._shard),
            shard_hashes=self._hashes,
            metadata_hash=xxh3_128_hexdigest((self._folder / METADATA).read_bytes()),
            content_hash=self._content.hexdigest(),
        )

    def _flush(self) -> None:
        name = shard_name(len(self._hashes), self._shard.ndim - 1)
        (self._folder / name).write_bytes(self._shard.data)
        self._hashes.append(xxh3_128_hexdigest(self._shard.data))
