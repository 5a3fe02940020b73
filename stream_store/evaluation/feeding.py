"""Divides a stream's training rows at the points where the learner is tested.

If batches stay whole, a task is scored before the first batch that may hold a row of a later task.
The run warns about this, and `late_rows` is the largest number of a task's rows that were learnt
after its test. A table's caption says if batches were split for only some of its methods.
"""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from stream_store.streams.parts import Pair
from stream_store.streams.stream import Stream


class BatchPart(NamedTuple):
    """A batch, or the part of a batch that lies on one side of a task's end.

    Attributes:
        number: The position of the batch in the stream, from 0.
        x: The features of this part.
        y: The labels of this part.
        whole: The whole batch, if this is its first part. Otherwise None.
    """

    number: int
    x: Any
    y: Any
    whole: Pair | None


class WholeTaskFeed:
    """Gives each task's rows as one batch. It has the same attributes as `BatchFeed`."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self.batch_count = len(stream)
        self.task_rows = [len(task.train) for task in stream]
        self.late_rows = 0

    def batches(self, task_index: int) -> Iterator[BatchPart]:
        """Yields one batch with all training rows of a task."""
        rows = self._stream[task_index].train
        x, y = next(iter(rows.batches(len(rows))))
        yield BatchPart(task_index, x, y, (x, y))


class BatchFeed:
    """Gives the task-free batches, so that each task is tested before the next one starts.

    A batch that spans two tasks is normally split at the boundary. It stays whole if the boundary
    is blurred, or if `keep_whole` is set. The task is then tested before the first batch that may
    contain a row of the next task.

    Attributes:
        batch_count: The number of batches in the stream.
        task_rows: The number of training rows that the stream gives for each task.
        late_rows: The largest number of rows of one task that are learnt after its test.
    """

    def __init__(self, stream: Stream, batch_size: int, keep_whole: bool) -> None:
        self._batches, self._batch_size = stream.batches(batch_size), batch_size
        spans = self._batches.stretches()
        self.batch_count = len(self._batches)
        self.task_rows = [span.stop - span.start for span in spans]
        self._test_positions = [0]  # Task n is tested after `_test_positions[n + 1]` rows.
        for span in spans[:-1]:
            position = span.mixed
            batch_start = position - position % batch_size
            if (keep_whole or stream.recipe.blur) and batch_start > self._test_positions[-1]:
                position = batch_start
            self._test_positions.append(position)
        self._test_positions.append(spans[-1].stop)
        tests = zip(spans, self._test_positions[1:], strict=True)
        self.late_rows = max(span.stop - position for span, position in tests)
        self._current: Any = None

    def batches(self, task_index: int) -> Iterator[BatchPart]:
        """Yields what is learnt between the previous task's test and this task's test."""
        start, stop = self._test_positions[task_index : task_index + 2]
        if start >= stop:
            return
        size = self._batch_size
        batch_starts = range(start - start % size + size, stop, size)
        for first, last in itertools.pairwise([start, *batch_starts, stop]):
            number, offset = divmod(first, size)
            if offset == 0:
                self._current = next(self._batches)
            x, y = self._current
            rows = slice(offset, offset + last - first)
            yield BatchPart(number, x[rows], y[rows], self._current if offset == 0 else None)
