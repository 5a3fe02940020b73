"""A task's training, validation or test rows."""

import functools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any, cast

import numpy as np

from stream_store._util import seeding
from stream_store._util.devices import checked_device
from stream_store._util.errors import whole_number
from stream_store._util.locks import Lock
from stream_store._util.pooling import pooled, pooled_shape
from stream_store._util.seeding import Indices, Key
from stream_store.store.reader import Features
from stream_store.streams.dataloader import Samples
from stream_store.streams.parts import Pair, Selection
from stream_store.streams.ranks import Batching
from stream_store.streams.reading import RowReader
from stream_store.streams.transforms.base import Transform

BLOCK_VALUES = 1 << 20
SAMPLE_VALUES = 1 << 26


class TaskSplit:
    """A task's training, validation or test rows. Also a map-style dataset for `DataLoader`.

    Two are equal if they have the same rows, labels and transform.
    """

    def __init__(self, rows: Selection, transform: Transform, shuffle_key: Key | None) -> None:
        self._rows = rows
        self._transform = transform
        self._shuffle_key = shuffle_key
        self._shape = transform.output_shape(rows.shape)
        self._block_rows = max(BLOCK_VALUES // math.prod(rows.shape), 1)

    def __len__(self) -> int:
        return len(self._rows)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TaskSplit) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __getitem__(self, index: int) -> tuple[Features, np.int64]:
        x, y = self.__getitems__([operator.index(index)])[0]
        return x, y

    def __getitems__(self, indices: Sequence[int]) -> Samples:
        """torch's hook for fetching a whole batch in one call."""
        rows, size = np.asarray(indices, np.int64), len(self)
        outside = (rows < -size) | (rows >= size)
        if outside.any():
            raise IndexError(f"row {rows[outside][0]} is outside a split of {size} rows")
        return Samples(*self._rows.read(rows % size, self._transform))

    def arrays(self) -> tuple[Features, Indices]:
        """All features and labels, transformed, in stored order or, if `ordered`, in time order."""
        x = np.empty((len(self), *self._shape), np.float32)
        y = np.empty(len(self), np.int64)
        for rows, block in self.blocks():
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
        """One pass over the rows, as `(x, y)` batches. The last may be short.

        Args:
            batch_size: The rows in a batch, over all ranks together.
            epoch: Chooses the shuffle of training rows. Other rows keep their order.
            rank: Which slice of each batch this process gets, from 0.
            world_size: How many processes share the batches.
            device: A torch device, for tensors in place of numpy arrays.
        """
        batching = Batching(batch_size, rank, world_size)
        epoch, device = whole_number("epoch", epoch), checked_device(device)
        return Epoch(self._rows, self._transform, self._shuffle_key, batching, epoch, device)

    def labels(self) -> Indices:
        """The labels of `arrays`, without reading any features."""
        return self._rows.labels()

    def stored_labels(self) -> Indices:
        """The same before concepts or `relabel` change them, as `class_names` has them."""
        return cast(Indices, self._rows.column("y"))

    def row_ids(self) -> Indices:
        """Each row's position in its source, in the order of `arrays`. For the evaluator."""
        return cast(Indices, self._rows.column("row_id"))

    def domains(self) -> Indices | None:
        """Each row's hidden domain, in the order of `arrays`. For the evaluator."""
        return self._rows.column("domain")

    def blocks(self) -> Iterator[tuple[slice, tuple[Features, Indices]]]:
        """`arrays` in bounded memory: each block's place in them, and its `(x, y)`."""
        self._rows.inspect()
        reader = RowReader(self._rows, None, self._transform, None, len(self))
        for start in range(0, len(self), self._block_rows):
            stop = min(start + self._block_rows, len(self))
            yield slice(start, stop), reader.read(start, stop)
        self._rows.confirm()

    def sample(self, most: int) -> tuple[Features, Indices]:
        """Up to `most` rows, the same every time, for a probe or a picture. Maps become 4x4."""
        self._rows.inspect()
        most = min(most, max(SAMPLE_VALUES // math.prod(pooled_shape(self._shape)), 1))
        rows = np.sort(seeding.permutation(("sample",), len(self))[:most])
        features, labels = [], []
        for chunk in np.split(rows, range(self._block_rows, len(rows), self._block_rows)):
            x, y = self._rows.read(chunk, self._transform)
            features.append(pooled(x))
            labels.append(y)
        return np.concatenate(features), np.concatenate(labels)

    def with_transform(self, transform: Transform) -> "TaskSplit":
        """The same rows under another `transform`, such as another task's."""
        return TaskSplit(self._rows, transform, self._shuffle_key)

    def _identity(self) -> tuple[str, Transform]:
        return self._rows.identity, self._transform


class Epoch:
    """One pass over a split: a sequence of batches. Each `for` starts again.

    Any number of threads may index it, or share an iterator over it.
    """

    def __init__(
        self,
        rows: Selection,
        transform: Transform,
        shuffle_key: Key | None,
        batching: Batching,
        epoch: int,
        device: Any,
    ) -> None:
        self._rows, self._transform, self._device = rows, transform, device
        self._size = len(rows)
        self._batching = batching
        self._key = shuffle_key
        self._first = 0 if shuffle_key is None else epoch * len(rows)
        self._reader: RowReader | None = None
        self._lock = Lock()
        self._stepped = 0
        if shuffle_key is not None:
            batching.check_enough(len(rows))
        self._count = batching.count(self._size)
        if self._count:
            start, stop = batching.span(self._count - 1, self._size)
            self._count = self._count if stop > start else 0  # there may be fewer rows than ranks

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_reader": None}

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Pair]:
        return map(functools.partial(self._batch, self._opened()), range(self._count))

    def __getitem__(self, index: int) -> Pair:
        if self._reader is None:
            self._reader = self._opened()
        return self._batch(self._reader, range(self._count)[operator.index(index)])

    def __next__(self) -> Pair:
        with self._lock:
            if self._stepped == self._count:
                raise StopIteration
            batch = self[self._stepped]
            self._stepped += 1
            return batch

    def _opened(self) -> RowReader:
        self._rows.inspect()
        stop = self._first + self._size
        return RowReader(self._rows, self._key, self._transform, self._device, stop)

    def _batch(self, reader: RowReader, index: int) -> Pair:
        start, stop = self._batching.span(index, self._size)
        batch = reader.read(self._first + start, self._first + stop)
        if index + 1 == self._count:
            self._rows.confirm()
        return batch
