"""A task: a feature set, or a part of one, seen through one transform."""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from stream_store.errors import whole_number
from stream_store.seeding import Indices, Key
from stream_store.store.reader import Features
from stream_store.streams.devices import Pair, mover
from stream_store.streams.groups import Selection
from stream_store.streams.order import RowOrder
from stream_store.streams.transforms import Transform, gather_for

Gap = Literal["cross-modal", "in-modal", "distribution"]

COPY_BYTES = 4 << 20


class TaskSplit:
    """A task's training or test rows. Also a map-style dataset for torch's `DataLoader`."""

    def __init__(self, selection: Selection, transform: Transform, shuffle_key: Key | None) -> None:
        self._selection = selection
        self._x, self._y = selection.split._arrays["x"], selection.split._arrays["y"]
        self._size = len(selection)
        self._shape = tuple(self._x.record.shape[1:])
        self._gather = gather_for(transform, self._shape)
        self._shuffle_key = shuffle_key

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, index: int) -> tuple[Features, np.int64]:
        return self.__getitems__([operator.index(index)])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[tuple[Features, np.int64]]:
        """torch's hook for fetching a whole batch in one call."""
        rows = np.asarray(indices, np.int64)
        outside = (rows < -self._size) | (rows >= self._size)
        if outside.any():
            raise IndexError(f"row {rows[outside][0]} is outside a split of {self._size} rows")
        return list(zip(*self._fetch(rows % self._size), strict=True))

    def arrays(self) -> tuple[Features, Indices]:
        """All rows, transformed, in stored order."""
        self._inspect()
        x = np.empty((self._size, *self._shape), np.float32)
        y = np.empty(self._size, np.int64)
        step = max(COPY_BYTES // self._x.record.row_bytes, 1)  # so that no second copy is held
        for start in range(0, self._size, step):
            stop = min(start + step, self._size)
            x[start:stop], y[start:stop] = self._fetch(np.arange(start, stop))
        return x, y

    def batches(self, batch_size: int, *, epoch: int = 0, device: Any = None) -> "Epoch":
        """Every row once; the last batch may be short.

        Training rows are shuffled, anew for each `epoch`. Test rows keep their order.
        """
        size = whole_number("batch_size", batch_size, 1)
        return Epoch(self, size, whole_number("epoch", epoch), device)

    def row_ids(self) -> Indices:
        """Each row's position in its source, in the order of `arrays`. For the evaluator."""
        return self._selected(self._selection.split.row_ids())

    def domains(self) -> Indices | None:
        """Each row's hidden domain, in the order of `arrays`. For the evaluator."""
        domains = self._selection.split.domains()
        return None if domains is None else self._selected(domains)

    def _selected(self, values: Indices) -> Indices:
        return values if self._selection.rows is None else values[self._selection.rows]

    def _order(self) -> RowOrder:
        assert self._shuffle_key is not None
        return RowOrder(self._size, self._shuffle_key)

    def _inspect(self) -> None:
        self._x.inspect()
        self._y.inspect()

    def _fetch(self, rows: Indices) -> tuple[Features, Indices]:
        chosen, labels = self._selection.rows, self._selection.labels
        if chosen is not None:
            rows = chosen.take(rows)
        y = self._y.take(rows)
        return self._gather(*self._x.locate(rows)), y if labels is None else labels.take(y)


class Epoch:
    """One pass over a split. Each `for` starts again and gives the same batches."""

    def __init__(self, split: TaskSplit, batch_size: int, epoch: int, device: Any) -> None:
        self._split = split
        self._batch_size = batch_size
        self._epoch = epoch
        self._move = mover(device)
        self._stepped = iter(self)

    def __len__(self) -> int:
        return -(-len(self._split) // self._batch_size)

    def __iter__(self) -> Iterator[Pair]:
        return _one_pass(self._split, self._batch_size, self._epoch, self._move)

    def __next__(self) -> Pair:
        return next(self._stepped)


def _one_pass(split: TaskSplit, batch_size: int, epoch: int, move: Any) -> Iterator[Pair]:
    split._inspect()
    shuffled = split._shuffle_key is not None
    rows = split._order().rows if shuffled else np.arange
    first = epoch * len(split) if shuffled else 0
    end = first + len(split)
    for start in range(first, end, batch_size):
        yield move(split._fetch(rows(start, min(start + batch_size, end))))


@dataclass(frozen=True)
class Task:
    """`gap` is the kind of change from the task before; the first task has none."""

    index: int
    name: str
    dataset: str
    modality: str
    transform: Transform
    gap: Gap | None
    train: TaskSplit = field(repr=False, compare=False)
    test: TaskSplit = field(repr=False, compare=False)
