"""Lays the tasks end to end, and says whose row stands at any position."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from stream_store._util import seeding
from stream_store._util.seeding import Indices
from stream_store.streams.schedule import Schedule


class Stretch(NamedTuple):
    """A task's positions in the stream. With `blur`, the next one's rows may come from `mixed`."""

    start: int
    mixed: int
    stop: int


class Timeline:
    """Stands on one task, and walks to others. Where it stands affects speed alone."""

    def __init__(self, schedule: Schedule, batch_size: int) -> None:
        self._schedule = schedule
        self._batch_size = batch_size
        self._blur = schedule.options.blur or 0
        self.stand(0, 0)

    def stand(self, task: int, start: int) -> None:
        """Goes to a task whose first position is known."""
        self.task, self.start = task, start
        rows = self._rows(task)
        self.stop = start + rows
        # Positions in this range hold the task's own rows, with no blur.
        self.pure = range(start + self._reach(task - 1), self.stop - self._reach(task))

    def seek(self, position: int) -> bool:
        """Goes to the task that spans `position`. False if the stream ends before it."""
        task, start = self.task, self.start
        if start <= position < self.stop:
            return True
        while position < start:
            task -= 1
            start -= self._rows(task)
        while position >= start + (rows := self._rows(task)):
            if task + 1 == self._schedule.length:
                break
            task, start = task + 1, start + rows
        self.stand(task, start)
        return position < self.stop

    def total(self) -> int:
        """The rows of the whole stream."""
        assert self._schedule.length is not None
        return self.start + sum(map(self._rows, range(self.task, self._schedule.length)))

    def stretches(self) -> Iterator[Stretch]:
        """Walks over every task."""
        assert self._schedule.length is not None
        for task in range(self._schedule.length):
            self.stand(task, self.stop if task else 0)
            yield Stretch(self.start, self.pure.stop, self.stop)

    def pieces(self, start: int, stop: int) -> Iterator[tuple[int, Indices, Indices]]:
        """Positions `start` to `stop` as (task, places in the batch, positions in that task)."""
        position = start
        while position < stop:
            self.seek(position)
            here = np.arange(position, min(stop, self.stop))
            # Near a boundary, a row may trade places with its mirror image on the other side.
            from_start, from_stop = here - self.start, self.stop - 1 - here
            earlier = self._traded(self.task - 1, from_start)
            later = self._traded(self.task, from_stop)
            own = ~(earlier | later)
            if own.any():
                yield self.task, here[own] - start, from_start[own]
            if earlier.any():
                last = self._rows(self.task - 1) - 1
                yield self.task - 1, here[earlier] - start, last - from_start[earlier]
            if later.any():
                yield self.task + 1, here[later] - start, from_stop[later]
            position += len(here)

    def _rows(self, task: int) -> int:
        return self._schedule.rows(task, self._batch_size)

    def _reach(self, task: int) -> int:
        """How many rows on each side the boundary after `task` blurs."""
        if not self._blur or task < 0 or task + 1 == self._schedule.length:
            return 0
        return int(self._blur / 2 * min(self._rows(task), self._rows(task + 1)))

    def _traded(self, task: int, distances: Indices) -> np.ndarray:
        """The chance falls evenly, from a half at the boundary to nothing at its reach."""
        reach = self.pure.start - self.start if task < self.task else self.stop - self.pure.stop
        if distances.min() >= reach:
            return np.zeros(len(distances), bool)
        draws = seeding.uniforms((self._schedule.seed, "blur", task), distances)
        return draws * (2 * reach) < reach - distances
