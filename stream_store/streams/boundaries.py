"""Where a stream's tasks change, which its batches hide."""

import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from stream_store.streams.task import Task
from stream_store.streams.task_free import TaskFreeBatches


@dataclass(frozen=True)
class Boundaries:
    """Counted in batches."""

    ends: list[int]  # for each task, how many batches hold all of its rows
    starts: list[int]  # the batches in which a new task begins
    gaps: list[str]  # the kind of each of those changes

    @classmethod
    def of(cls, tasks: Sequence[Task], batches: TaskFreeBatches) -> Self:
        """Searches the batches' truth, and reads no features."""
        numbers, ends, start = range(len(batches)), [], 0
        gaps: dict[int, str] = {}
        for index in range(len(tasks)):
            step = 1
            while start + step < len(numbers) and batches.truth(start + step).task <= index:
                step *= 2
            stop = min(start + step, len(numbers))
            start = bisect.bisect(numbers, index, start, stop, key=lambda n: batches.truth(n).task)
            ends.append(start)
            if index + 1 < len(tasks):
                # In an online stream, the batch before may end with the new task's first rows.
                begun = batches.truth(start - 1).tasks[-1] > index
                first = start - 1 if begun else start
                if 0 < first < len(numbers):
                    gaps.setdefault(first, str(tasks[index + 1].gap))
        return cls(ends, list(gaps), list(gaps.values()))
