"""Hands a learner a stream's rows, and stops wherever a task is to be scored."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from stream_store.streams.parts import Pair
from stream_store.streams.stream import Stream


class Piece(NamedTuple):
    """A batch, or the part of one that lies on one side of a task's end."""

    batch: int
    x: Any
    y: Any
    opens: Pair | None  # the whole batch, if this is its first piece


class WholeTasks:
    """Each task's rows in one piece."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self.count, self.late_rows = len(stream), 0
        self.task_rows = [len(task.train) for task in stream]

    def pieces(self, task: int) -> Iterator[Piece]:
        """What is learnt between the test of the task before and the test of this one."""
        rows = self._stream[task].train
        x, y = next(iter(rows.batches(len(rows))))
        yield Piece(task, x, y, (x, y))


class Batches:
    """The task-free batches. A task is scored before any row of the next one is learnt.

    A batch that spans two tasks is cut in two for that. But a blurred boundary has no one place,
    and a short batch would give a boundary away to a detector that watches the learner's own
    steps. Then batches stay `whole`, and the task is scored before the first that may hold a later
    row.
    """

    def __init__(self, stream: Stream, size: int, whole: bool) -> None:
        self._batches, self._size = stream.batches(size), size
        stretches = self._batches.stretches()
        self.count = len(self._batches)
        self.task_rows = [each.stop - each.start for each in stretches]
        self._stops = [0]
        for each in stretches[:-1]:
            batch_start = each.mixed - each.mixed % size
            keep_whole = (whole or stream.recipe.blur) and batch_start > self._stops[-1]
            self._stops.append(batch_start if keep_whole else each.mixed)
        self._stops.append(stretches[-1].stop)
        tests = zip(stretches, self._stops[1:], strict=True)
        self.late_rows = max(each.stop - stop for each, stop in tests)  # learnt after their test
        self._batch: Any = None

    def pieces(self, task: int) -> Iterator[Piece]:
        """What is learnt between the test of the task before and the test of this one."""
        start, stop, size = self._stops[task], self._stops[task + 1], self._size
        inner = range(start - start % size + size, stop, size)
        for first, last in itertools.pairwise([start, *inner, stop] if start < stop else []):
            number, offset = divmod(first, size)
            if not offset:
                self._batch = next(self._batches)
            x, y = self._batch
            rows = slice(offset, offset + last - first)
            yield Piece(number, x[rows], y[rows], None if offset else self._batch)
