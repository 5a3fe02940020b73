"""A task: a feature set, or a part of one, seen through one transform."""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from stream_store._util import seeding
from stream_store._util.devices import checked_device, to_device
from stream_store._util.errors import whole_number
from stream_store._util.seeding import Indices, Key
from stream_store.store.reader import Features
from stream_store.streams.dataloader import Samples
from stream_store.streams.devices import Pair, resident_gather
from stream_store.streams.gathers import Gather
from stream_store.streams.groups import Selection
from stream_store.streams.order import WINDOW_ROWS, RowOrder
from stream_store.streams.pooling import pooled, pooled_shape
from stream_store.streams.ranks import Batching
from stream_store.streams.transforms import Transform

Gap = Literal["cross-modal", "in-modal", "distribution"]

COPY_BYTES = 4 << 20
SAMPLE_VALUES = 1 << 26
HELD_BYTES = 256 << 20  # of shards, while reading straight through


class TaskSplit:
    """A task's training, validation or test rows. Also a map-style dataset for `DataLoader`."""

    def __init__(self, selection: Selection, gather: Gather, shuffle_key: Key | None) -> None:
        self._selection = selection
        self._x, self._y = selection.split._arrays["x"], selection.split._arrays["y"]
        self._size = len(selection)
        self._shape = tuple(self._x.record.shape[1:])
        self._gather = gather
        self._shuffle_key = shuffle_key

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, index: int) -> tuple[Features, np.int64]:
        x, y = self.__getitems__([operator.index(index)])[0]
        return x, y

    def __getitems__(self, indices: Sequence[int]) -> Samples:
        """torch's hook for fetching a whole batch in one call."""
        rows = np.asarray(indices, np.int64)
        outside = (rows < -self._size) | (rows >= self._size)
        if outside.any():
            raise IndexError(f"row {rows[outside][0]} is outside a split of {self._size} rows")
        return Samples(*self._fetch(rows % self._size))

    def arrays(self) -> tuple[Features, Indices]:
        """All rows, transformed, in stored order."""
        x = np.empty((self._size, *self._shape), np.float32)
        y = np.empty(self._size, np.int64)
        for rows, block in self._blocks():
            x[rows], y[rows] = block
        return x, y

    def batches(
        self,
        batch_size: int,
        *,
        epoch: int = 0,
        rank: int = 0,
        world_size: int = 1,
        device: Any = None,
    ) -> "Epoch":
        """Every row once, over all ranks together; the last batch may be short.

        Training rows are shuffled, anew for each `epoch`. The others keep their order.
        """
        batching = Batching(batch_size, rank, world_size)
        return Epoch(self, batching, whole_number("epoch", epoch), checked_device(device))

    def labels(self) -> Indices:
        """The labels of `arrays`, without reading any features."""
        return self._labels(self._stored(np.arange(self._size)))

    def row_ids(self) -> Indices:
        """Each row's position in its source, in the order of `arrays`. For the evaluator."""
        return self._selection.split._arrays["row_id"].take(self._stored(np.arange(self._size)))

    def domains(self) -> Indices | None:
        """Each row's hidden domain, in the order of `arrays`. For the evaluator."""
        domains = self._selection.split._arrays.get("domain")
        return domains.take(self._stored(np.arange(self._size))) if domains else None

    def _blocks(self) -> Iterator[tuple[slice, tuple[Features, Indices]]]:
        """Reads straight through, in bounded memory."""
        self._inspect()
        step = max(COPY_BYTES // self._x.record.row_bytes, 1)
        for start in range(0, self._size, step):
            rows = np.arange(start, min(start + step, self._size))
            self._release_behind(start, start + len(rows))
            yield slice(start, start + len(rows)), self._fetch(rows)

    def _sample(self, most: int) -> tuple[Features, Indices]:
        """The same rows every time. A map is pooled, for probes and pictures."""
        self._inspect()
        most = min(most, max(SAMPLE_VALUES // math.prod(pooled_shape(self._shape)), 1))
        rows = np.sort(seeding.permutation(("sample",), self._size)[:most])
        step, blocks = max(COPY_BYTES // self._x.record.row_bytes, 1), []
        for chunk in np.split(rows, range(step, len(rows), step)):
            blocks.append(pooled(self._fetch(chunk)[0]))
            self._release_if_large()
        return np.concatenate(blocks), self._labels(self._stored(rows))

    def _release_behind(self, start: int, stop: int) -> None:
        held = max(HELD_BYTES // self._x.record.row_bytes, 1)
        if start // held != stop // held:
            self._x.release()

    def _order(self) -> RowOrder:
        assert self._shuffle_key is not None
        return RowOrder(self._size, self._shuffle_key, self._release_if_large)

    def _release_if_large(self) -> None:
        if self._size > WINDOW_ROWS:
            self._x.release()
            self._y.release()

    def _inspect(self) -> None:
        self._x.inspect()
        self._y.inspect()

    def _stored(self, rows: Indices) -> Indices:
        chosen = self._selection.rows
        return rows if chosen is None else chosen.take(rows)

    def _labels(self, stored: Indices) -> Indices:
        y, labels = self._y.take(stored), self._selection.labels
        return y if labels is None else labels.take(y)

    def _fetch(self, rows: Indices, gather: Gather | None = None) -> tuple[Features, Indices]:
        stored = self._stored(rows)
        return (gather or self._gather)(*self._x.locate(stored)), self._labels(stored)

    def _fetcher(self, device: Any) -> Callable[[Indices], Pair]:
        """`_fetch`, giving tensors on the device if there is one."""
        if device is None:
            return self._fetch
        there = resident_gather(self._x, self._gather, device)

        def fetch(rows: Indices) -> Pair:
            stored = self._stored(rows)
            x = there(stored) if there else to_device(self._gather(*self._x.locate(stored)), device)
            return x, to_device(self._labels(stored), device)

        return fetch


class Epoch:
    """One pass over a split: a sequence of batches. Each `for` starts again."""

    def __init__(self, split: TaskSplit, batching: Batching, epoch: int, device: Any) -> None:
        self._split = split
        self._batching = batching
        self._device = device
        self._order = None if split._shuffle_key is None else split._order()
        self._first = epoch * len(split)
        self._fetch: Callable[[Indices], Pair] | None = None
        self._stepped = 0
        if self._order:
            batching.check_enough(len(split))

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_fetch": None}

    def __len__(self) -> int:
        count = self._batching.count(len(self._split))
        return count if count and len(range(*self._span(count - 1))) else 0

    def __iter__(self) -> Iterator[Pair]:
        self._open()
        return map(self._batch, range(len(self)))

    def __getitem__(self, index: int) -> Pair:
        if self._fetch is None:
            self._open()
        return self._batch(range(len(self))[operator.index(index)])

    def __next__(self) -> Pair:
        if self._stepped == len(self):
            raise StopIteration
        self._stepped += 1
        return self[self._stepped - 1]

    def _open(self) -> None:
        self._split._inspect()
        self._fetch = self._split._fetcher(self._device)

    def _span(self, index: int) -> tuple[int, int]:
        return self._batching.span(index, self._split._size)

    def _batch(self, index: int) -> Pair:
        assert self._fetch
        start, stop = self._span(index)
        if self._order:
            return self._fetch(self._order.rows(self._first + start, self._first + stop))
        size = self._batching.size
        self._split._release_behind(index * size, (index + 1) * size)
        return self._fetch(np.arange(start, stop))


@dataclass(frozen=True)
class Task:
    """`gap` is the kind of change from the task before; the first task has none.

    `visit` counts how often this task has come before. `validation` is None unless asked for.
    """

    index: int
    name: str
    dataset: str
    modality: str
    transform: Transform
    gap: Gap | None
    visit: int
    train: TaskSplit = field(repr=False, compare=False)
    test: TaskSplit = field(repr=False, compare=False)
    validation: TaskSplit | None = field(repr=False, compare=False)
