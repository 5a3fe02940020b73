"""Writes a feature set's arrays as raw Zarr chunks, which a reader can map, then its manifest."""

import math
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import zarr
from numpy.typing import NDArray
from xxhash import xxh3_128, xxh3_128_hexdigest

from stream_store._util.errors import StreamStoreError
from stream_store._util.seeding import Indices
from stream_store.store.layout import METADATA, shard_name
from stream_store.store.manifest import ArrayRecord, Manifest

SHARD_BYTES = 4 << 20
MAX_SHARDS = 32_768  # each is one memory mapping, and Linux allows a process 65,530


class Shard(NamedTuple):
    """Padded to full size, as Zarr stores a last chunk. `file` already holds it, if given."""

    values: NDArray[Any]
    file: Path | None = None


@dataclass(frozen=True)
class SplitContent:
    """One split's features, shard by shard, and its other columns."""

    x: Iterable[Shard]
    y: Indices
    row_id: Indices
    domain: Indices | None = None


def write_group(
    folder: Path,
    splits: dict[str, SplitContent],
    *,
    modality: str,
    class_names: dict[int, str],
    domain_names: dict[int, str],
    provenance: dict[str, Any],
) -> None:
    """Writes a whole feature set into an empty folder."""
    records = {name: _write_split(folder / name, split) for name, split in splits.items()}
    Manifest(modality, class_names, domain_names, provenance, records).write(folder)


def rows_per_shard(rows: int, row_bytes: int) -> int:
    """A power of two, so that shards line up with memory pages and the shuffle's blocks."""
    by_size = max(SHARD_BYTES // row_bytes, 1).bit_length() - 1
    by_count = (math.ceil(rows / MAX_SHARDS) - 1).bit_length()
    return min(1 << max(by_size, by_count), rows)


def padded(values: NDArray[Any], rows: int) -> NDArray[Any]:
    """With rows of zeros added, up to a shard's size."""
    if len(values) == rows:
        return np.ascontiguousarray(values)
    return np.concatenate([values, np.zeros((rows - len(values), *values.shape[1:]), values.dtype)])


def finite_float32(values: NDArray[Any], row_ids: Indices, title: str) -> NDArray[Any]:
    """The values as they are stored, or an error that names the first bad row."""
    with np.errstate(over="ignore"):
        x = np.ascontiguousarray(values, "<f4")
    finite = np.isfinite(x).reshape(len(x), -1).all(axis=1)
    if not finite.all():
        raise StreamStoreError(
            f"{title}: row {row_ids[finite.argmin()]} (counting from 0) has a feature that is NaN, "
            "infinite or too large for float32."
        )
    return x


def _write_split(folder: Path, split: SplitContent) -> dict[str, ArrayRecord]:
    zarr.create_group(folder)
    rows = len(split.y)
    records = {"x": _write_array(folder / "x", rows, split.x)}
    size = rows_per_shard(rows, 8)
    for name, column in (("y", split.y), ("row_id", split.row_id), ("domain", split.domain)):
        if column is not None:
            values = np.asarray(column, "<i8")
            shards = (Shard(padded(values[i : i + size], size)) for i in range(0, rows, size))
            records[name] = _write_array(folder / name, rows, shards)
    return records


def _write_array(folder: Path, rows: int, shards: Iterable[Shard]) -> ArrayRecord:
    folder.mkdir()
    hashes: list[str] = []
    content = xxh3_128()
    for index, (values, file) in enumerate(shards):
        target = folder / shard_name(index, values.ndim - 1)
        if not (file and _linked(file, target)):
            target.write_bytes(values.data)
        hashes.append(xxh3_128_hexdigest(values.data))
        content.update(values[: rows - index * len(values)].data)
    if len(hashes) != math.ceil(rows / len(values)):
        raise ValueError(f"{folder}: {len(hashes)} shards of {len(values)} cannot hold {rows} rows")
    shape = [rows, *values.shape[1:]]
    zarr.create_array(
        folder,
        shape=shape,
        chunks=values.shape,
        dtype=values.dtype,
        compressors=None,
        chunk_key_encoding={"name": "default", "separator": "."},
    )
    return ArrayRecord(
        dtype=values.dtype.str,
        shape=shape,
        shard_rows=len(values),
        shard_hashes=hashes,
        metadata_hash=xxh3_128_hexdigest((folder / METADATA).read_bytes()),
        content_hash=content.hexdigest(),
    )


def _linked(source: Path, target: Path) -> bool:
    try:
        os.link(source, target)
    except OSError:  # this file system has no hard links
        return False
    return True
