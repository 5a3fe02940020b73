"""Writes a feature set's arrays as raw Zarr chunks, which a reader can map, then its manifest.

A shard is one uncompressed, little-endian chunk of whole rows, such as `train/x/c.3.0`. It holds up
to 4 MB or, in a set that is shuffled in windows, one block of 1,024 rows. The last shard is padded
with zeros, and a split without rows has no shard.

`source` holds the bytes that `Split.sources` decodes, and all other arrays but `x` are int64.
`time` is the row's position among the distinct times, and `group` is the number of its group.
`input_hash` has the shape (rows, 2), and holds the XXH3-128 hash of each encoded input. Ready-made
features have none.
"""

import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import zarr
from numpy.typing import NDArray
from xxhash import xxh3_128, xxh3_128_hexdigest

from stream_store._util.errors import StreamStoreError
from stream_store._util.seeding import Indices
from stream_store.store.layout import (
    BLOCK_ROWS,
    INPUT_HASHES,
    METADATA,
    SOURCES,
    WINDOW_ROWS,
    shard_name,
)
from stream_store.store.manifest import ArrayRecord, Manifest
from stream_store.store.row_sources import encode_sources

SHARD_BYTES = 4 << 20
MAX_SMALL_ARRAY_BYTES = 64 << 20  # Up to this size, an array stays in memory whatever the shuffle.
MAX_SHARDS = 32_768  # Each shard is one memory mapping, and Linux allows 65,530 per process.


class Shard(NamedTuple):
    """One shard's rows, padded to the full shard size as Zarr requires for a last chunk.

    If `file` is given, it already holds these values, and is hard-linked where possible.
    """

    values: NDArray[Any]
    file: Path | None = None


@dataclass(frozen=True)
class SplitContent:
    """One split's features, shard by shard, and its other columns."""

    x: Iterable[Shard]
    y: Indices
    row_id: Indices
    domain: Indices | None = None
    time: Indices | None = None
    input_hash: Indices | None = None  # two numbers per row
    group: Indices | None = None
    sources: Sequence[str] | None = None


def write_group(
    folder: Path,
    splits: dict[str, SplitContent],
    *,
    shape: tuple[int, ...],
    modality: str,
    class_names: dict[int, str],
    domain_names: dict[int, str],
    provenance: dict[str, Any],
) -> None:
    """Writes a whole feature set into an empty folder."""
    records: dict[str, dict[str, ArrayRecord]] = {}
    for name, split in splits.items():
        zarr.create_group(folder / name)
        records[name] = {
            "x": _write_array(folder / name / "x", (len(split.y), *shape), "<f4", split.x)
        }
        for column in ("y", "row_id", "domain", "time", "group"):
            if (values := getattr(split, column)) is not None:
                records[name][column] = _write_column(folder / name / column, values)
    inputs = {
        name: _write_column(folder / name / INPUT_HASHES, split.input_hash)
        for name, split in splits.items()
        if split.input_hash is not None
    }
    sources = {
        name: _write_column(folder / name / SOURCES, encode_sources(split.sources), "|u1")
        for name, split in splits.items()
        if split.sources
    }
    Manifest(modality, class_names, domain_names, provenance, records, inputs, sources).write(
        folder
    )


def rows_per_shard(rows: int, row_bytes: int, shuffled: bool = True) -> int:
    """Returns the number of rows in each shard of an array.

    It is a power of two, so that shards align with memory pages and shuffle blocks, unless one
    shard holds the whole array.
    """
    log2_by_size = max(SHARD_BYTES // row_bytes, 1).bit_length() - 1
    if rows > WINDOW_ROWS and rows * row_bytes > MAX_SMALL_ARRAY_BYTES and shuffled:
        # A shard of several blocks would be fetched for each window that has one of them.
        log2_by_size = min(log2_by_size, BLOCK_ROWS.bit_length() - 1)
    log2_by_count = (math.ceil(rows / MAX_SHARDS) - 1).bit_length()
    return min(1 << max(log2_by_size, log2_by_count), max(rows, 1))


def padded(values: NDArray[Any], rows: int) -> NDArray[Any]:
    """Returns the values as a contiguous array, with rows of zeros added up to `rows`."""
    if len(values) == rows:
        return np.ascontiguousarray(values)
    return np.concatenate([values, np.zeros((rows - len(values), *values.shape[1:]), values.dtype)])


def finite_float32(values: NDArray[Any], row_ids: Indices, title: str) -> NDArray[Any]:
    """Converts values to float32. Raises an error that names the first non-finite row."""
    with np.errstate(over="ignore"):
        x = np.ascontiguousarray(values, "<f4")
    finite = np.isfinite(x).reshape(len(x), -1).all(axis=1)
    if not finite.all():
        raise StreamStoreError(
            f"{title}: row {row_ids[finite.argmin()]} (counting from 0) has a feature that is NaN, "
            "infinite or too large for float32."
        )
    return x


def _write_column(folder: Path, column: NDArray[Any], dtype: str = "<i8") -> ArrayRecord:
    values = np.asarray(column, dtype)
    row_bytes = values.itemsize * math.prod(values.shape[1:])
    shard_rows = rows_per_shard(len(values), row_bytes, shuffled=False)
    starts = range(0, len(values), shard_rows)
    shards = (Shard(padded(values[start : start + shard_rows], shard_rows)) for start in starts)
    return _write_array(folder, values.shape, dtype, shards)


def _write_array(
    folder: Path, shape: tuple[int, ...], dtype: str, shards: Iterable[Shard]
) -> ArrayRecord:
    """Writes an array's shards and Zarr metadata, and returns its record for the manifest."""
    folder.mkdir()
    hashes: list[str] = []
    content_hash = xxh3_128()
    rows = shape[0]
    shard_rows = 1
    for index, (values, file) in enumerate(shards):
        target = folder / shard_name(index, values.ndim - 1)
        shard_rows = len(values)
        if not (file and _try_hard_link(file, target)):
            target.write_bytes(values.data)
        hashes.append(xxh3_128_hexdigest(values.data))
        content_hash.update(values[: rows - index * shard_rows].data)
    if len(hashes) != math.ceil(rows / shard_rows):
        raise ValueError(f"{folder}: {len(hashes)} shards of {shard_rows} cannot hold {rows} rows")
    zarr.create_array(
        folder,
        shape=shape,
        chunks=(shard_rows, *shape[1:]),
        dtype=dtype,
        compressors=None,
        chunk_key_encoding={"name": "default", "separator": "."},
    )
    return ArrayRecord(
        dtype=dtype,
        shape=list(shape),
        shard_rows=shard_rows,
        shard_hashes=hashes,
        metadata_hash=xxh3_128_hexdigest((folder / METADATA).read_bytes()),
        content_hash=content_hash.hexdigest(),
    )


def _try_hard_link(source: Path, target: Path) -> bool:
    try:
        os.link(source, target)
    except OSError:  # This file system has no hard links.
        return False
    return True
