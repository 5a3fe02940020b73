"""An extraction cut into shards. Each is made whole by one worker, from its own rows alone."""

import math
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest, xxh3_128_hexdigest

from stream_store._util.errors import CorruptStoreError
from stream_store._util.files import write_bytes
from stream_store._util.seeding import Indices, digest
from stream_store.prepare.opening import Opened
from stream_store.store.reader import Features
from stream_store.store.staging import staging_folder
from stream_store.store.writer import Shard, SplitContent, finite_float32, padded, rows_per_shard

FEWEST_SHARDS = 8  # so that even a small job loses little when it is stopped
FEWEST_ROWS = 32  # in a shard, so that texts of like length can still meet


class Piece(NamedTuple):
    """One shard's rows: `start` to `stop` within a split."""

    split: str
    start: int
    stop: int


class Work:
    """Finished shards lie in a folder named after everything that shapes them."""

    def __init__(
        self, path: Path, opened: Opened, encoder_metadata: dict[str, Any], shape: tuple[int, ...]
    ) -> None:
        self.name = path.stem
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
        repeats = opened.content == "texts" and not opened.dataset.distinct
        self._firsts = self._first_of_each_text() if repeats else None
        ids = [
            xxh3_128_hexdigest(np.ascontiguousarray(rows.ids).data) for rows in self._rows.values()
        ]
        key = digest([opened.dataset.metadata, encoder_metadata, ids, self._sizes, shape])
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
        return [piece for piece in self.pieces if _stem(piece) not in done]

    def items(self, piece: Piece) -> list[Any]:
        """What the piece has to encode. Call it in order: some sources only read forwards."""
        rows = self._rows[piece.split]
        ids = rows.ids[piece.start : piece.stop][self._own(piece)]
        return [rows.load(row) for row in ids.tolist()]

    def make(self, piece: Piece, items: list[Any], encode: Callable[[list[Any]], Features]) -> None:
        """The one shard function, for every engine. Repeating it does no harm."""
        own = self._own(piece)
        x = np.empty((0, *self._shape), np.float32)
        if items:
            ids = self._rows[piece.split].ids[piece.start : piece.stop][own]
            x = finite_float32(encode(items), ids, f"{self.name}, {piece.split} split")
        if x.shape != (own.sum(), *self._shape):
            raise ValueError(f"{own.sum()} items gave features of shape {x.shape}")
        if not own.all():
            spread = np.zeros((len(own), *self._shape), np.float32)
            spread[own], x = x, spread
        content = padded(x, self._sizes[piece.split]).data
        write_bytes(self.folder / f"{_stem(piece)}.{xxh3_128_hexdigest(content)}", content)

    def splits(self) -> dict[str, SplitContent]:
        """The finished shards, checked, for the writer."""
        files = self._files()
        return {
            split: SplitContent(self._shards(split, files), rows.labels, rows.ids, rows.domains)
            for split, rows in self._rows.items()
        }

    def _shards(self, split: str, files: dict[str, Path]) -> Iterator[Shard]:
        for piece in (piece for piece in self.pieces if piece.split == split):
            file = files.get(_stem(piece))
            x = np.fromfile(file, "<f4") if file else np.empty(0, "<f4")
            if not file or file.suffix != f".{xxh3_128_hexdigest(x.data)}":
                raise CorruptStoreError(
                    f"the shard {_stem(piece)} in {self.folder} is missing or damaged. Is that "
                    "folder shared by all workers? Run this again to go on."
                )
            x = x.reshape(-1, *self._shape)
            copies = np.flatnonzero(~self._own(piece))
            for row in copies.tolist():
                x[row] = self._original(self._offsets[split] + piece.start + row, files)
            yield Shard(x, None if len(copies) else file)

    def _original(self, position: int, files: dict[str, Path]) -> Features:
        assert self._firsts is not None
        first = int(self._firsts[position])
        split = "train" if first < self._offsets["test"] else "test"
        index, row = divmod(first - self._offsets[split], self._sizes[split])
        file = files[_stem(Piece(split, index * self._sizes[split], 0))]
        return np.fromfile(file, "<f4", self.row_bytes // 4, offset=row * self.row_bytes)

    def _own(self, piece: Piece) -> Any:
        """Which of its rows are not copies of an earlier text."""
        positions = np.arange(piece.start, piece.stop) + self._offsets[piece.split]
        return positions == (positions if self._firsts is None else self._firsts[positions])

    def _first_of_each_text(self) -> Indices:
        texts = (rows.load(row) for rows in self._rows.values() for row in rows.ids.tolist())
        hashes = np.fromiter((xxh3_64_intdigest(t.encode(errors="replace")) for t in texts), "u8")
        _, firsts, groups = np.unique(hashes, return_index=True, return_inverse=True)
        return firsts[groups]

    def _shard_rows(self, rows: int) -> int:
        small = 1 << (max(rows // FEWEST_SHARDS, FEWEST_ROWS).bit_length() - 1)
        return min(rows_per_shard(rows, self.row_bytes), small)

    def _files(self) -> dict[str, Path]:
        return {file.stem: file for file in self.folder.glob("[!.]*")}


def _stem(piece: Piece) -> str:
    return f"{piece.split}-{piece.start}"
