"""A stream as one run of batches, with no task ids and no boundaries."""

import bisect
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, Self

from stream_store.errors import StreamStoreError, whole_number
from stream_store.streams.devices import Pair, mover
from stream_store.streams.order import RowOrder
from stream_store.streams.task import Task, TaskSplit


class TaskFreeBatches:
    """An iterator whose whole state is the number of batches it has given.

    Batches run on across epochs, so all are full: a short one would give a boundary away.
    """

    def __init__(
        self,
        tasks: Sequence[Task],
        lengths: Sequence[int],
        fingerprint: str,
        batch_size: int,
        rank: int,
        world_size: int,
        device: Any,
    ) -> None:
        rank, world_size = whole_number("rank", rank), whole_number("world_size", world_size, 1)
        if rank >= world_size:
            raise StreamStoreError(f"rank {rank} is outside a world_size of {world_size}.")
        if batch_size % world_size:
            raise StreamStoreError(
                f"batch_size {batch_size} is the global size, so world_size {world_size} must "
                "divide it."
            )
        self._tasks = tasks
        self._starts = [0, *itertools.accumulate(lengths)]
        self._identity = {"stream": fingerprint, "batch_size": batch_size}
        self._batch_size = batch_size
        self._share = batch_size // world_size
        self._offset = rank * self._share
        self._move = mover(device)
        self._position = 0
        self._current = range(0)  # the batches of the task in hand
        self._split: TaskSplit
        self._order: RowOrder

    def __len__(self) -> int:
        return self._starts[-1]

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Pair:
        if self._position not in self._current:
            self._enter_task()
        start = (self._position - self._current.start) * self._batch_size + self._offset
        batch = self._move(self._split._fetch(self._order.rows(start, start + self._share)))
        self._position += 1
        return batch

    def _enter_task(self) -> None:
        if self._position >= len(self):
            raise StopIteration
        index = bisect.bisect_right(self._starts, self._position) - 1
        split = self._tasks[index].train
        split._inspect()
        self._split, self._order = split, split._order()
        self._current = range(self._starts[index], self._starts[index + 1])

    def state_dict(self) -> dict[str, Any]:
        return {**self._identity, "batch": self._position}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Goes on after the last batch that `state` had given, with any number of ranks."""
        if not isinstance(state, Mapping) or not state.keys() >= self.state_dict().keys():
            raise StreamStoreError("this is not a state that `state_dict` returned.")
        for key, here in self._identity.items():
            if state[key] != here:
                raise StreamStoreError(
                    f"this state is for another {key}: {state[key]}, where these batches have "
                    f"{here}. Resume with the same features, recipe, seed and batch size."
                )
        position = whole_number("the state's batch", state["batch"])
        if position > len(self):
            raise StreamStoreError(f"the state is at batch {position} of only {len(self)}.")
        self._position = position
