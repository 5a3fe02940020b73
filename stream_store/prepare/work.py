"""An extraction cut into shards. Each is made whole by one worker, from its own rows alone."""

import math
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128_hexdigest

from stream_store._util.errors import CorruptStoreError
from stream_store._util.files import write_bytes
from stream_store._util.seeding import Indices, digest
from stream_store.prepare.opening import Opened
from stream_store.prepare.reuse import Earlier
from stream_store.store.reader import Features
from stream_store.store.staging import staging_folder
from stream_store.store.writer import Shard, finite_float32, padded, rows_per_shard

FEWEST_SHARDS = 8  # so that even a small job loses little when it is stopped
FEWEST_ROWS = 32  # in a shard, so that texts of like length can still meet


class Piece(NamedTuple):
    """One shard's rows: `start` to `stop` within a split."""

    split: str
    start: int
    stop: int


class Work:
    """Finished shards lie in a folder named after everything that shapes them.

    A piece's file holds only its own rows: those whose entry of `origins` is their own position.
    The others are filled in when the set is written.
    """

    def __init__(
        self,
        path: Path,
        opened: Opened,
        encoder_metadata: dict[str, Any],
        shape: tuple[int, ...],
        origins: Indices,
    ) -> None:
        self.name = path.stem
        self.origins = origins
        self._shape = shape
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
        key = digest([opened.dataset.metadata, encoder_metadata, hashes, self._sizes, shape])
        self.folder = staging_folder(path) / f"shards-{key[:24]}"

    def pending(self) -> list[Piece]:
        """Clears away what other parameters left, and says which shards remain to be made."""
        for other in self.folder.parent.glob("shards-*"):
            if other != self.folder:
                shutil.rmtree(other)
        self.folder.mkdir(parents=True, exist_ok=True)
        for file in self.folder.iterdir():
            if file.suffix != f".{xxh3_128_hexdigest(file.read_bytes())}":
                file.unlink()  # cut short by a kill or a power cut
        done = self._files()
        return [piece for piece in self.pieces if _stem(piece) not in done and self.count(piece)]

    def count(self, piece: Piece) -> int:
        """How many items the piece has to encode."""
        return int(self._own(piece).sum())

    def items(self, piece: Piece) -> list[Any]:
        """Those items. Call it in order: some sources only read forwards."""
        return [self._rows[piece.split].load(row) for row in self._own_ids(piece).tolist()]

    def make(self, piece: Piece, items: list[Any], encode: Callable[[list[Any]], Features]) -> None:
        """The one shard function, for every engine. Repeating it does no harm."""
        ids = self._own_ids(piece)
        x = finite_float32(encode(items), ids, f"{self.name}, {piece.split} split")
        if x.shape != (len(ids), *self._shape):
            raise ValueError(f"{len(ids)} items gave features of shape {x.shape}")
        content = (padded(x, self._sizes[piece.split]) if self._own(piece).all() else x).data
        write_bytes(self.folder / f"{_stem(piece)}.{xxh3_128_hexdigest(content)}", content)

    def shards(self, split: str, earlier: Earlier | None) -> Iterator[Shard]:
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
        offset = self.count(before) * self.row_bytes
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
        small = 1 << (max(rows // FEWEST_SHARDS, FEWEST_ROWS).bit_length() - 1)
        return min(rows_per_shard(rows, self.row_bytes), small)

    def _files(self) -> dict[str, Path]:
        return {file.stem: file for file in self.folder.glob("[!.]*")}


def _stem(piece: Piece) -> str:
    return f"{piece.split}-{piece.start}"
