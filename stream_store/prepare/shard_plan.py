"""An extraction cut into shards. Each is made whole by one worker, from its own rows alone."""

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

MIN_SHARDS = 8  # so that even a small job loses little when it is stopped
MIN_ROWS = 32  # in a shard, so that texts of like length can still meet
MAX_GROUP_BYTES = 256 << 20  # The limit for the features of one group of shards.
_SELF_CHECK_FILE = ".self-check.npy"


class Piece(NamedTuple):
    """One shard's rows: `start` to `stop` within a split."""

    split: str
    start: int
    stop: int


class ShardGroup(NamedTuple):
    """Consecutive shards whose rows are encoded together, so that batches can be large.

    Groups depend only on position, so a resumed build has the same batches as an unbroken one.

    Attributes:
        pieces: The shards that have rows to encode.
        missing: Those of them that have not been written yet.
    """

    pieces: tuple[Piece, ...]
    missing: frozenset[Piece]


class ShardPlan:
    """Finished shards lie in a folder named after everything that shapes them.

    A piece's file holds only its own rows: those whose entry of `origins` is their own position.
    The others are filled in when the set is written.
    """

    def __init__(self, path: Path, opened: OpenDataset, trial: SelfCheck, origins: Indices) -> None:
        self.name = path.stem
        self.origins = origins
        self._trial = trial
        self._shape = shape = trial.features.shape[1:]
        self._rows = {"train": opened.dataset.train, "test": opened.dataset.test}
        self._offsets = {"train": 0, "test": len(opened.dataset.train.ids)}
        self.row_bytes = 4 * math.prod(shape)
        self._sizes = {split: self._shard_rows(len(rows.ids)) for split, rows in self._rows.items()}
        self.pieces = [
            Piece(split, start, min(start + self._sizes[split], len(rows.ids)))
            for split, rows in self._rows.items()
            for start in range(0, len(rows.ids), self._sizes[split])
        ]
        arrays = [*(rows.ids for rows in self._rows.values()), origins]
        hashes = [xxh3_128_hexdigest(np.ascontiguousarray(each).data) for each in arrays]
        # The choice of library comes from a timing, so it could change when a build is resumed.
        encoder = {key: value for key, value in trial.metadata.items() if key != "matmul"}
        key = digest([opened.dataset.metadata, encoder, hashes, self._sizes, shape])
        self.folder = staging_folder(path) / f"shards-{key[:24]}"

    def pending(self) -> list[ShardGroup]:
        """Clears away the shards that cannot be used, and returns the groups that remain to do."""
        for other in self.folder.parent.glob("shards-*"):
            if other != self.folder:
                shutil.rmtree(other)
        if self._files() and not self._encoder_is_unchanged():
            logger.info(f"{self.name}: starting again, since the encoder now gives other features.")
            shutil.rmtree(self.folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        for file in self.folder.iterdir():
            is_whole = file.suffix == f".{xxh3_128_hexdigest(file.read_bytes())}"
            if not is_whole and file.name != _SELF_CHECK_FILE:
                file.unlink()  # cut short by a kill or a power cut
        done = self._files()
        if not done:
            np.save(content := io.BytesIO(), self._trial.features)
            write_bytes(self.folder / _SELF_CHECK_FILE, content.getvalue())
        groups = []
        for pieces in self._grouped_pieces():
            if missing := frozenset(piece for piece in pieces if _stem(piece) not in done):
                groups.append(ShardGroup(pieces, missing))
        return groups

    def count(self, group: ShardGroup) -> int:
        """Returns how many items a group has to encode."""
        return sum(map(self._count, group.pieces))

    def count_all(self) -> int:
        """Returns how many items the whole build has to encode."""
        return int((self.origins == np.arange(len(self.origins))).sum())

    def items(self, group: ShardGroup) -> Iterator[Any]:
        """Yields the items that a group has to encode. Some sources can only be read forwards."""
        for piece in group.pieces:
            yield from map(self._rows[piece.split].load, self._own_ids(piece).tolist())

    def write(self, group: ShardGroup, features: Features) -> None:
        """Writes a group's missing shards, given its items' features. It can be repeated."""
        if features.shape != (self.count(group), *self._shape):
            raise ValueError(f"{self.count(group)} items gave features of shape {features.shape}")
        stop = 0
        for piece in group.pieces:
            start, stop = stop, stop + self._count(piece)
            if piece in group.missing:
                x = self._finite(piece, features[start:stop])
                content = (
                    padded(x, self._sizes[piece.split]) if self._own(piece).all() else x
                ).data
                write_bytes(self.folder / f"{_stem(piece)}.{xxh3_128_hexdigest(content)}", content)

    def shards(self, split: str, earlier: PreviousBuild | None) -> Iterator[Shard]:
        """A split's finished shards, checked, for the writer."""
        files = self._files()
        for piece in (piece for piece in self.pieces if piece.split == split):
            own, origins = self._own(piece), self.origins[self._positions(piece)]
            if own.all():
                yield Shard(self._made(piece, files), files[_stem(piece)])
                continue
            x = np.zeros((self._sizes[split], *self._shape), np.float32)
            if own.any():
                x[np.flatnonzero(own)] = self._made(piece, files)
            if earlier:
                x[np.flatnonzero(origins < 0)] = earlier.take(-1 - origins[origins < 0])
            for row in np.flatnonzero(~own & (origins >= 0)).tolist():
                x[row] = self._original(int(origins[row]), files)
            yield Shard(x)

    def _encoder_is_unchanged(self) -> bool:
        """Whether the self-check gives the features that it gave before the staged shards.

        The folder's name cannot show this: a plug-in may load weights that no metadata describes.
        """
        try:
            earlier = np.load(self.folder / _SELF_CHECK_FILE)
        except (OSError, ValueError, EOFError):  # Earlier releases did not write this file.
            return "code" not in self._trial.metadata
        return self._trial.repeats(earlier)

    def _grouped_pieces(self) -> Iterator[tuple[Piece, ...]]:
        for split, rows in self._rows.items():
            wanted = min(self._trial.group_rows, MAX_GROUP_BYTES // self.row_bytes)
            # On a CPU even a small job is slow, so it should not lose much when it is stopped.
            if self._trial.metadata.get("device", "cpu") == "cpu":
                wanted = min(wanted, len(rows.ids) // MIN_SHARDS)
            pieces = [piece for piece in self.pieces if piece.split == split]
            size = max(wanted // self._sizes[split], 1)
            for start in range(0, len(pieces), size):
                yield tuple(filter(self._count, pieces[start : start + size]))

    def _finite(self, piece: Piece, features: Features) -> Features:
        title = f"{self.name}, {piece.split} split"
        try:
            return finite_float32(features, self._own_ids(piece), title)
        except StreamStoreError as error:
            if self._trial.metadata.get("precision") != "float16":
                raise
            advice = "The model may have overflowed in float16. Set the precision to float32."
            raise StreamStoreError(f"{error} {advice}") from None

    def _count(self, piece: Piece) -> int:
        return int(self._own(piece).sum())

    def _made(self, piece: Piece, files: dict[str, Path]) -> Features:
        file = files.get(_stem(piece))
        x = np.fromfile(file, "<f4") if file else np.empty(0, "<f4")
        if not file or file.suffix != f".{xxh3_128_hexdigest(x.data)}":
            raise CorruptStoreError(
                f"the shard {_stem(piece)} in {self.folder} is missing or damaged. Is that "
                "folder shared by all workers? Run this again to go on."
            )
        return x.reshape(-1, *self._shape)

    def _original(self, position: int, files: dict[str, Path]) -> Features:
        """The features of a row that was encoded, from its piece's file."""
        split = "train" if position < self._offsets["test"] else "test"
        row = position - self._offsets[split]
        before = Piece(split, row - row % self._sizes[split], row)
        offset = self._count(before) * self.row_bytes
        x = np.fromfile(files[_stem(before)], "<f4", self.row_bytes // 4, offset=offset)
        return x.reshape(self._shape)

    def _positions(self, piece: Piece) -> Indices:
        return np.arange(piece.start, piece.stop) + self._offsets[piece.split]

    def _own(self, piece: Piece) -> NDArray[np.bool_]:
        positions = self._positions(piece)
        return self.origins[positions] == positions

    def _own_ids(self, piece: Piece) -> Indices:
        return self._rows[piece.split].ids[piece.start : piece.stop][self._own(piece)]

    def _shard_rows(self, rows: int) -> int:
        small = 1 << (max(rows // MIN_SHARDS, MIN_ROWS).bit_length() - 1)
        return min(rows_per_shard(rows, self.row_bytes), small)

    def _files(self) -> dict[str, Path]:
        return {file.stem: file for file in self.folder.glob("[!.]*")}


def _stem(piece: Piece) -> str:
    return f"{piece.split}-{piece.start}"
