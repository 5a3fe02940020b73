"""Lays the tasks end to end, and maps any position in the stream to a task and a row of it.

With `blur`, rows swap places across a boundary, so none is lost or repeated. `blur` is the fraction
of a task that overlaps its neighbours, half at each end. The probability of a swap falls linearly
from a half at the boundary to zero at the edge of the overlap, so a quarter of the overlap's rows
come from the neighbour. The shorter of the two tasks sets the overlap's length.

With `online`, batches stay full, so one batch may span a boundary. Only the last batch of a stream
can be short.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from stream_store._util import seeding
from stream_store._util.seeding import Indices
from stream_store.streams.schedule import Schedule


class Stretch(NamedTuple):
    """A task's range of positions. With `blur`, the next task's rows may appear from `mixed`."""

    start: int
    mixed: int
    stop: int


class Timeline:
    """Maps a row position to its task. It caches the current task, which affects only speed."""

    def __init__(self, schedule: Schedule, batch_size: int) -> None:
        self._schedule = schedule
        self._batch_size = batch_size
        self._blur = schedule.options.blur or 0
        self.set_task(0, 0)

    def set_task(self, task: int, start: int) -> None:
        """Makes `task` the current task. `start` must be its first position."""
        self.task, self.start = task, start
        self.stop = start + self._row_count(task)
        # The positions in this range hold only rows of the current task.
        self.unblurred = range(start + self._blur_rows(task - 1), self.stop - self._blur_rows(task))

    def seek(self, position: int) -> bool:
        """Moves to the task at `position`. Past the end, moves to the last and returns False."""
        task, start = self.task, self.start
        if start <= position < self.stop:
            return True
        while position < start:
            task -= 1
            start -= self._row_count(task)
        while position >= start + (rows := self._row_count(task)):
            if task + 1 == self._schedule.length:
                break
            task += 1
            start += rows
        self.set_task(task, start)
        return position < self.stop

    def total_rows(self) -> int:
        assert self._schedule.length is not None
        return self.start + sum(map(self._row_count, range(self.task, self._schedule.length)))

    def stretches(self) -> Iterator[Stretch]:
        """Yields the range of positions of every task."""
        assert self._schedule.length is not None
        for task in range(self._schedule.length):
            self.set_task(task, self.stop if task else 0)
            yield Stretch(self.start, self.unblurred.stop, self.stop)

    def group_by_task(self, start: int, stop: int) -> Iterator[tuple[int, Indices, Indices]]:
        """Yields (task, indices in the batch, positions in the task) for a batch's positions."""
        position = start
        while position < stop:
            self.seek(position)
            positions = np.arange(position, min(stop, self.stop))
            from_start, from_stop = positions - self.start, self.stop - 1 - positions
            in_previous = self._is_swapped(self.task - 1, from_start)
            in_next = self._is_swapped(self.task, from_stop)
            in_current = ~(in_previous | in_next)
            if in_current.any():
                yield self.task, positions[in_current] - start, from_start[in_current]
            if in_previous.any():
                last = self._row_count(self.task - 1) - 1
                yield self.task - 1, positions[in_previous] - start, last - from_start[in_previous]
            if in_next.any():
                yield self.task + 1, positions[in_next] - start, from_stop[in_next]
            position += len(positions)

    def _row_count(self, task: int) -> int:
        return self._schedule.row_count(task, self._batch_size)

    def _blur_rows(self, task: int) -> int:
        """Returns how many rows are blurred on each side of the boundary after `task`."""
        if not self._blur or task < 0 or task + 1 == self._schedule.length:
            return 0
        return int(self._blur / 2 * min(self._row_count(task), self._row_count(task + 1)))

    def _is_swapped(self, task: int, distances: Indices) -> np.ndarray:
        """Returns which rows, at these distances from the boundary after `task`, are swapped.

        A row is swapped with the row at the same distance on the other side. The probability falls
        linearly from 1/2 at the boundary to 0 at the edge of the blur.
        """
        if task < self.task:
            blur_rows = self.unblurred.start - self.start
        else:
            blur_rows = self.stop - self.unblurred.stop
        if distances.min() >= blur_rows:
            return np.zeros(len(distances), bool)
        draws = seeding.uniforms((self._schedule.seed, "blur", task), distances)
        return draws * (2 * blur_rows) < blur_rows - distances
