"""Finds the batches at which a stream's task changes. The batches themselves do not show this."""

import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from stream_store.streams.task import Task
from stream_store.streams.task_free import TaskFreeBatches


@dataclass(frozen=True)
class Boundaries:
    """The task boundaries of a stream, counted in batches."""

    ends: list[int]  # for each task, the number of batches after which all its rows have been given
    starts: list[int]  # the batches in which a new task begins
    gaps: list[str]  # the type of gap at each of `starts`

    @classmethod
    def of(cls, tasks: Sequence[Task], batches: TaskFreeBatches) -> Self:
        """Finds the boundaries by exponential search on `batches.truth`. It reads no features."""
        count = len(batches)
        ends = []
        gaps: dict[int, str] = {}
        end = 0
        for index in range(len(tasks)):
            step = 1
            while end + step < count and batches.truth(end + step).task <= index:
                step *= 2
            stop = min(end + step, count)
            end = bisect.bisect(range(count), index, end, stop, key=lambda n: batches.truth(n).task)
            ends.append(end)
            if index + 1 < len(tasks):
                # In an online stream, a task's last batch may end with rows of the next task.
                next_has_begun = batches.truth(end - 1).tasks[-1] > index
                start = end - 1 if next_has_begun else end
                if 0 < start < count:
                    gaps.setdefault(start, str(tasks[index + 1].gap))
        return cls(ends, list(gaps), list(gaps.values()))
