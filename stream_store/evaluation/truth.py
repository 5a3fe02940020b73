"""Where a stream's tasks change, which its batches hide."""

import bisect
from dataclasses import dataclass
from typing import Self

from stream_store.streams.stream import Stream


@dataclass(frozen=True)
class Changes:
    ends: list[int]  # for each task, how many batches hold all of its rows
    boundaries: list[int]  # the batches in which a new task begins
    gaps: list[str]

    @classmethod
    def of(cls, stream: Stream, batch_size: int) -> Self:
        batches = stream.batches(batch_size)
        numbers, ends, start = range(len(batches)), [], 0
        begun: dict[int, str] = {}
        for index in range(len(stream)):
            step = 1
            while start + step < len(numbers) and batches.truth(start + step).task <= index:
                step *= 2
            stop = min(start + step, len(numbers))
            start = bisect.bisect(numbers, index, start, stop, key=lambda n: batches.truth(n).task)
            ends.append(start)
            if index + 1 < len(stream):
                # In an online stream, the batch before may end with the new task's first rows.
                first = start - int(batches.truth(start - 1).tasks[-1] > index)
                if 0 < first < len(numbers):
                    begun.setdefault(first, str(stream[index + 1].gap))
        return cls(ends, list(begun), list(begun.values()))
