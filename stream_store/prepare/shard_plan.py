"""Divides an extraction into shards. One worker makes each shard, from that shard's rows alone."""

import io
import math
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128_hexdigest

from stream_store._util.errors import CorruptStoreError, StreamStoreError
from stream_store._util.files import write_bytes
from stream_store._util.messages import logger
from stream_store._util.seeding import Indices, digest
from stream_store.prepare.encoders.self_check import SelfCheck
from stream_store.prepare.opening import OpenDataset
from stream_store.prepare.reuse import PreviousBuild
from stream_store.store.reader import Features
from stream_store.store.staging import staging_folder
from stream_store.store.writer import Shard, finite_float32, padded, rows_per_shard

MIN_SHARDS = 8  # With this many, even a small job loses little work when it is stopped.
MIN_SHARD_ROWS = 32  # With this many, texts of similar length can still be batched together.
MAX_GROUP_BYTES = 256 << 20  # The limit for the features of one group of shards.
_SELF_CHECK_FILE = ".self-check.npy"


class ShardRange(NamedTuple):
    """The rows of one shard, from `start` to `stop` within a split."""

    split: str
    start: int
    stop: int


class ShardGroup(NamedTuple):
    """Consecutive shards whose rows are encoded together, so that batches can be large.

    Groups depend only on position, so a resumed build has the same batches as an unbroken one.

    Attributes:
        ranges: The shards that have rows to encode.
        missing: The shards in `ranges` that have not been written yet.
    """

    ranges: tuple[ShardRange, ...]
    missing: frozenset[ShardRange]


class ShardPlan:
    """Lists the shards of a build, and writes and reads their files in the staging folder.

    The folder's name is a hash of everything that affects the shards. A shard's file holds only
    the rows that are encoded, which are those whose entry in `origins` is their own position.
    Reused and duplicate rows are filled in when the feature set is written.
    """

    def __init__(
        self, path: Path, opened: OpenDataset, self_check: SelfCheck, origins: Indices
    ) -> None:
        self.name = path.stem
        self.origins = origins
        self._self_check = self_check
        self._shape = shape = self_check.features.shape[1:]
        self._rows = {"train": opened.dataset.train, "test": opened.dataset.test}
        self._offsets = {"train": 0, "test": len(opened.dataset.train.ids)}
        self.row_bytes = 4 * math.prod(shape)
        self._rows_per_shard: dict[str, int] = {}
        self._ranges: dict[str, list[ShardRange]] = {}
        for split, rows in self._rows.items():
            count = len(rows.ids)
            size = self._rows_per_shard[split] = self._choose_shard_rows(count)
            self._ranges[split] = [
                ShardRange(split, start, min(start + size, count))
                for start in range(0, count, size)
            ]
        arrays = [*(rows.ids for rows in self._rows.values()), origins]
        hashes = [xxh3_128_hexdigest(np.ascontiguousarray(array).data) for array in arrays]
        # The choice of library comes from a timing, so it could change when a build is resumed.
        encoder = {key: value for key, value in self_check.metadata.items() if key != "matmul"}
        key = digest([opened.dataset.metadata, encoder, hashes, self._rows_per_shard, shape])
        self.folder = staging_folder(path) / f"shards-{key[:24]}"

    def pending_groups(self) -> list[ShardGroup]:
        """Deletes the staged shards that cannot be used, and returns the unfinished groups."""
        for other in self.folder.parent.glob("shards-*"):
            if other != self.folder:
                shutil.rmtree(other)
        if self._staged_files() and not self._encoder_is_unchanged():
            logger.info(f"{self.name}: starting again, since the encoder now gives other features.")
            shutil.rmtree(self.folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        for file in self.folder.iterdir():
            is_intact = file.suffix == f".{xxh3_128_hexdigest(file.read_bytes())}"
            if not is_intact and file.name != _SELF_CHECK_FILE:
                file.unlink()  # A kill or a power cut has left it incomplete.
        done = self._staged_files()
        if not done:
            content = io.BytesIO()
            np.save(content, self._self_check.features)
            write_bytes(self.folder / _SELF_CHECK_FILE, content.getvalue())
        groups = []
        for ranges in self._grouped_ranges():
            if missing := frozenset(shard for shard in ranges if _file_stem(shard) not in done):
                groups.append(ShardGroup(ranges, missing))
        return groups

    def count(self, group: ShardGroup) -> int:
        """Returns how many items a group has to encode."""
        return sum(map(self._count_encoded, group.ranges))

    def count_all(self) -> int:
        """Returns how many items the whole build has to encode."""
        return int((self.origins == np.arange(len(self.origins))).sum())

    def items(self, group: ShardGroup) -> Iterator[Any]:
        """Yields the items that a group has to encode. Some sources can only be read forwards."""
        for shard in group.ranges:
            yield from map(self._rows[shard.split].load, self._encoded_ids(shard).tolist())

    def write(self, group: ShardGroup, features: Features) -> None:
        """Writes a group's missing shards, given its items' features. It can be repeated."""
        if features.shape != (self.count(group), *self._shape):
            raise ValueError(f"{self.count(group)} items gave features of shape {features.shape}")
        stop = 0
        for shard in group.ranges:
            start = stop
            stop += self._count_encoded(shard)
            if shard in group.missing:
                x = self._finite_features(shard, features[start:stop])
                if self._encoded_mask(shard).all():
                    x = padded(x, self._rows_per_shard[shard.split])
                name = f"{_file_stem(shard)}.{xxh3_128_hexdigest(x.data)}"
                write_bytes(self.folder / name, x.data)

    def shards(self, split: str, previous: PreviousBuild | None) -> Iterator[Shard]:
        """Yields a split's verified shards, with the reused and duplicate rows filled in."""
        files = self._staged_files()
        for shard in self._ranges[split]:
            encoded = self._encoded_mask(shard)
            origins = self.origins[self._positions(shard)]
            if encoded.all():
                yield Shard(self._read_shard(shard, files), files[_file_stem(shard)])
                continue
            x = np.zeros((self._rows_per_shard[split], *self._shape), np.float32)
            if encoded.any():
                x[np.flatnonzero(encoded)] = self._read_shard(shard, files)
            if previous:
                x[np.flatnonzero(origins < 0)] = previous.take(-1 - origins[origins < 0])
            for row in np.flatnonzero(~encoded & (origins >= 0)).tolist():
                x[row] = self._read_row(int(origins[row]), files)
            yield Shard(x)

    def _encoder_is_unchanged(self) -> bool:
        """Returns whether the self-check gives the same features as when staging began.

        The folder's name cannot show this: a plug-in may load weights that no metadata describes.
        """
        try:
            previous = np.load(self.folder / _SELF_CHECK_FILE)
        except (OSError, ValueError, EOFError):  # Earlier releases did not write this file.
            return "code" not in self._self_check.metadata
        return self._self_check.repeats(previous)

    def _grouped_ranges(self) -> Iterator[tuple[ShardRange, ...]]:
        for split, rows in self._rows.items():
            group_rows = min(self._self_check.group_rows, MAX_GROUP_BYTES // self.row_bytes)
            # On a CPU even a small job is slow, so it should not lose much when it is stopped.
            if self._self_check.metadata.get("device", "cpu") == "cpu":
                group_rows = min(group_rows, len(rows.ids) // MIN_SHARDS)
            ranges = self._ranges[split]
            size = max(group_rows // self._rows_per_shard[split], 1)
            for start in range(0, len(ranges), size):
                yield tuple(filter(self._count_encoded, ranges[start : start + size]))

    def _finite_features(self, shard: ShardRange, features: Features) -> Features:
        title = f"{self.name}, {shard.split} split"
        try:
            return finite_float32(features, self._encoded_ids(shard), title)
        except StreamStoreError as error:
            if self._self_check.metadata.get("precision") != "float16":
                raise
            advice = "The model may have overflowed in float16. Set the precision to float32."
            raise StreamStoreError(f"{error} {advice}") from None

    def _count_encoded(self, shard: ShardRange) -> int:
        return int(self._encoded_mask(shard).sum())

    def _read_shard(self, shard: ShardRange, files: dict[str, Path]) -> Features:
        file = files.get(_file_stem(shard))
        x = np.fromfile(file, "<f4") if file else np.empty(0, "<f4")
        if not file or file.suffix != f".{xxh3_128_hexdigest(x.data)}":
            raise CorruptStoreError(
                f"the shard {_file_stem(shard)} in {self.folder} is missing or damaged. Is that "
                "folder shared by all workers? Run this again to continue."
            )
        return x.reshape(-1, *self._shape)

    def _read_row(self, position: int, files: dict[str, Path]) -> Features:
        """Returns the features of one encoded row, from the file of its shard."""
        split = "train" if position < self._offsets["test"] else "test"
        row = position - self._offsets[split]
        preceding = ShardRange(split, row - row % self._rows_per_shard[split], row)
        offset = self._count_encoded(preceding) * self.row_bytes
        x = np.fromfile(files[_file_stem(preceding)], "<f4", self.row_bytes // 4, offset=offset)
        return x.reshape(self._shape)

    def _positions(self, shard: ShardRange) -> Indices:
        """Returns the positions of a shard's rows. Test rows come after all training rows."""
        return np.arange(shard.start, shard.stop) + self._offsets[shard.split]

    def _encoded_mask(self, shard: ShardRange) -> NDArray[np.bool_]:
        """Returns which of a shard's rows are encoded, as opposed to reused or duplicated."""
        positions = self._positions(shard)
        return self.origins[positions] == positions

    def _encoded_ids(self, shard: ShardRange) -> Indices:
        return self._rows[shard.split].ids[shard.start : shard.stop][self._encoded_mask(shard)]

    def _choose_shard_rows(self, rows: int) -> int:
        target = max(rows // MIN_SHARDS, MIN_SHARD_ROWS)
        power_of_two = 1 << (target.bit_length() - 1)  # It is rounded down.
        return min(rows_per_shard(rows, self.row_bytes), power_of_two)

    def _staged_files(self) -> dict[str, Path]:
        return {file.stem: file for file in self.folder.glob("[!.]*")}


def _file_stem(shard: ShardRange) -> str:
    return f"{shard.split}-{shard.start}"
