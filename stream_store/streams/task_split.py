"""A task's training, validation or test rows.

`labels()`, `row_ids()` and `domains()` are in the order of `arrays()`, and `blocks()` gives the
same rows in pieces of bounded size. Every batch is a copy, which the caller may change.

With a `device`, batches are tensors that equal the numpy ones. A split that fits in half of the
device's free memory is copied there once, and a larger one is gathered on the host. A transform of
a tensor runs on that tensor's device. The built-in learners and detectors accept tensors but copy
them to the host, so numpy batches are faster for them.
"""

import functools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any, cast

import numpy as np

from stream_store._util import seeding
from stream_store._util.devices import resolve_device
from stream_store._util.errors import check_integer
from stream_store._util.locks import Lock
from stream_store._util.pooling import pooled, pooled_shape
from stream_store._util.seeding import Indices, Key
from stream_store.store.reader import Features
from stream_store.streams.dataloader import Samples
from stream_store.streams.parts import Pair, Selection
from stream_store.streams.ranks import Batching
from stream_store.streams.reading import RowReader
from stream_store.streams.transforms.base import Transform

MAX_BLOCK_VALUES = 1 << 20
MAX_SAMPLE_VALUES = 1 << 26


class TaskSplit:
    """A task's training, validation or test rows. It is a map-style dataset for `DataLoader`.

    Two splits are equal if they have the same rows, labels and transform.
    """

    def __init__(self, rows: Selection, transform: Transform, shuffle_key: Key | None) -> None:
        self._rows = rows
        self._transform = transform
        self._shuffle_key = shuffle_key
        self._shape = transform.output_shape(rows.shape)
        self._block_rows = max(MAX_BLOCK_VALUES // math.prod(rows.shape), 1)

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
        """Returns a whole batch of samples. `DataLoader` calls this instead of `__getitem__`."""
        rows = np.asarray(indices, np.int64)
        size = len(self)
        outside = (rows < -size) | (rows >= size)
        if outside.any():
            raise IndexError(f"row {rows[outside][0]} is outside a split of {size} rows")
        return Samples(*self._rows.read(rows % size, self._transform))

    def arrays(self) -> tuple[Features, Indices]:
        """Returns all transformed features and labels, in stored order (by time if `ordered`)."""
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
        """Returns one pass over the rows, as `(x, y)` batches. The last batch may be short.

        Args:
            batch_size: The rows in a batch, over all ranks together.
            epoch: Chooses the shuffle of training rows. Other rows keep their order.
            rank: Which slice of each batch this process gets, from 0.
            world_size: How many processes share the batches.
            device: A torch device, for tensors in place of numpy arrays.
        """
        batching = Batching(batch_size, rank, world_size)
        epoch = check_integer("epoch", epoch)
        device = resolve_device(device)
        return Epoch(self._rows, self._transform, self._shuffle_key, batching, epoch, device)

    def labels(self) -> Indices:
        """Returns the labels in the order of `arrays`, without reading any features."""
        return self._rows.labels()

    def stored_labels(self) -> Indices:
        """Returns the labels before `concepts` or `relabel` apply, as `class_names` has them."""
        return cast(Indices, self._rows.column("y"))

    def row_ids(self) -> Indices:
        """Returns the `row_ids` of the stored split for these rows, in the order of `arrays`.

        They are not line numbers. Use `sources` to look a row up.
        """
        return cast(Indices, self._rows.column("row_id"))

    def sources(self) -> list[str]:
        """Returns where each row came from, such as "train.csv:17", in the order of `arrays`."""
        return self._rows.split.sources_at(self._rows.stored_rows(np.arange(len(self))))

    def domains(self) -> Indices | None:
        """Returns each row's hidden domain, if any, in the order of `arrays`, for evaluation."""
        return self._rows.column("domain")

    def blocks(self) -> Iterator[tuple[slice, tuple[Features, Indices]]]:
        """Yields the rows of `arrays` in bounded memory, as each block's slice and its `(x, y)`."""
        self._rows.check_before_reading()
        reader = RowReader(self._rows, None, self._transform, None, len(self))
        for start in range(0, len(self), self._block_rows):
            stop = min(start + self._block_rows, len(self))
            yield slice(start, stop), reader.read(start, stop)
        self._rows.check_after_reading()

    def sample(self, most: int) -> tuple[Features, Indices]:
        """Returns a fixed sample of up to `most` rows. Feature maps are pooled to 4x4."""
        self._rows.check_before_reading()
        most = min(most, max(MAX_SAMPLE_VALUES // math.prod(pooled_shape(self._shape)), 1))
        rows = np.sort(seeding.permutation(("sample",), len(self))[:most])
        features, labels = [], []
        for chunk in np.split(rows, range(self._block_rows, len(rows), self._block_rows)):
            x, y = self._rows.read(chunk, self._transform)
            features.append(pooled(x))
            labels.append(y)
        return np.concatenate(features), np.concatenate(labels)

    def with_transform(self, transform: Transform) -> "TaskSplit":
        """Returns the same rows under another `transform`, such as another task's."""
        return TaskSplit(self._rows, transform, self._shuffle_key)

    def _identity(self) -> tuple[str, Transform]:
        return self._rows.identity, self._transform


class Epoch:
    """One pass over a split, as a sequence of batches. Each `for` loop starts from the beginning.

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
        self._shuffle_key = shuffle_key
        self._start = 0 if shuffle_key is None else epoch * len(rows)
        self._reader: RowReader | None = None
        self._lock = Lock()
        self._next_index = 0
        if shuffle_key is not None:
            batching.check_enough_rows(len(rows))
        self._count = batching.batch_count(self._size)
        if self._count:
            start, stop = batching.span(self._count - 1, self._size)
            if stop <= start:  # There are fewer rows than ranks, and this rank gets none.
                self._count = 0

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_reader": None}

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Pair]:
        return map(functools.partial(self._read_batch, self._open_reader()), range(self._count))

    def __getitem__(self, index: int) -> Pair:
        if self._reader is None:
            self._reader = self._open_reader()
        return self._read_batch(self._reader, range(self._count)[operator.index(index)])

    def __next__(self) -> Pair:
        with self._lock:
            if self._next_index == self._count:
                raise StopIteration
            batch = self[self._next_index]
            self._next_index += 1
            return batch

    def _open_reader(self) -> RowReader:
        self._rows.check_before_reading()
        stop = self._start + self._size
        return RowReader(self._rows, self._shuffle_key, self._transform, self._device, stop)

    def _read_batch(self, reader: RowReader, index: int) -> Pair:
        start, stop = self._batching.span(index, self._size)
        batch = reader.read(self._start + start, self._start + stop)
        if index + 1 == self._count:
            self._rows.check_after_reading()
        return batch
