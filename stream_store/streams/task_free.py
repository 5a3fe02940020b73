"""A stream as one run of batches, with no task ids and no boundaries."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self, cast

import numpy as np
from numpy.typing import NDArray

from stream_store._util import seeding
from stream_store._util.devices import checked_device, to_device
from stream_store._util.errors import StreamStoreError, whole_number
from stream_store._util.locks import Lock
from stream_store._util.messages import warn
from stream_store._util.seeding import Indices
from stream_store.streams.dataloader import (
    WorkerFlag,
    declare_iterable,
    process_group,
    worker_index_and_count,
)
from stream_store.streams.identity import StreamIdentity
from stream_store.streams.parts import Pair
from stream_store.streams.ranks import Batching
from stream_store.streams.reading import RowReader
from stream_store.streams.schedule import Schedule
from stream_store.streams.timeline import Stretch, Timeline
from stream_store.streams.transforms.base import Transform


@dataclass(frozen=True)
class Truth:
    """What a batch hides.

    Attributes:
        task: The task that the stream is on at the batch's start.
        tasks: Each row's task. They differ near a boundary, with `blur` or `online`.
        row_ids: Each row's position in its source.
        domains: Each row's domain, or -1 if its set has none. None if no set has any.
        angles: If tasks are turned, each row's degrees on from the task before.
    """

    task: int
    tasks: Indices
    row_ids: Indices
    domains: Indices | None
    angles: NDArray[np.float64] | None = None


class _Reader:
    """Makes batch n from n alone. It keeps the tasks around n open, which only saves time."""

    def __init__(self, schedule: Schedule, batching: Batching, device: Any) -> None:
        self.timeline = Timeline(schedule, batching.size)
        self._schedule = schedule
        self._batching = batching
        self._device = device
        self._shape = schedule.shape
        self._has_domains = any(part.features.domain_names for part in schedule.parts)
        self._remote = any(part.train.split.x.remote for part in schedule.parts)
        self._open: dict[int, RowReader] = {}

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_open": {}}

    def span(self, batch: int) -> tuple[int, int] | None:
        """This rank's positions in a batch; None past the end."""
        batching, timeline = self._batching, self.timeline
        start = batch * batching.size
        ahead = start + batching.size + batching.world_size - 1
        if timeline.start <= ahead < timeline.stop or timeline.seek(ahead):
            return start + batching.offset, start + batching.offset + batching.share
        rows = timeline.stop  # it now stands on the last task
        return batching.span(batch, rows) if batch < batching.count(rows) else None

    def batch(self, start: int, stop: int) -> Pair:
        """The rows at those positions."""
        timeline = self.timeline
        if not timeline.start <= start < timeline.stop:
            timeline.seek(start)
        if timeline.pure.start <= start and stop <= timeline.pure.stop and not self._schedule.drift:
            if timeline.task - 1 in self._open:
                self._open.pop(timeline.task - 1).rows.confirm()
            task = self._open.get(timeline.task) or self._task(timeline.task)
            batch = task.read(start - timeline.start, stop - timeline.start)
            if self._remote:
                self._fetch_ahead(timeline.task)
            return batch
        x = np.empty((stop - start, *self._shape), np.float32)
        y = np.empty(stop - start, np.int64)
        for index, places, positions, transform in self._pieces(start, stop):
            x[places], y[places] = self._task(index).at(positions, transform)
        return to_device(x, self._device), to_device(y, self._device)

    def truth(self, start: int, stop: int) -> Truth:
        """Where the rows at those positions come from."""
        self.timeline.seek(start)
        scheduled = self.timeline.task
        tasks, row_ids, domains = np.full((3, stop - start), -1, np.int64)
        angles = np.zeros(stop - start)
        for index, places, positions, transform in self._pieces(start, stop):
            task = self._task(index)
            chosen = task.order.at(positions)
            tasks[places] = index
            angles[places] = transform.degrees
            row_ids[places] = cast(Indices, task.rows.column("row_id", chosen))
            if (known := task.rows.column("domain", chosen)) is not None:
                domains[places] = known
        turns = angles if self._schedule.angles else None
        return Truth(scheduled, tasks, row_ids, domains if self._has_domains else None, turns)

    def _pieces(self, start: int, stop: int) -> Iterator[tuple[int, Indices, Indices, Transform]]:
        """The timeline's pieces, each with its transform."""
        schedule, size = self._schedule, self._batching.size
        for index, places, positions in self.timeline.pieces(start, stop):
            if not schedule.drift:
                yield index, places, positions, schedule.transform(index)
                continue
            drifting = schedule.drift * schedule.rows(index, size)
            # Counted to the end of each row's global batch, so that every rank has the same angle.
            given = positions + size - (start + places) % size
            for count in np.unique(given).tolist():
                own, share = given == count, min(count / drifting, 1)
                yield index, places[own], positions[own], schedule.transform(index, share)

    def close(self) -> None:
        """Lets go of the open tasks, once sure that their shards were not written over."""
        while self._open:
            self._open.popitem()[1].rows.confirm()

    def _task(self, index: int) -> RowReader:
        if index not in self._open:
            schedule = self._schedule
            for other in [other for other in self._open if abs(other - index) > 1]:
                self._open.pop(other).rows.confirm()
            rows = schedule.part(index).train
            rows.inspect()
            key, stop = schedule.shuffle_key(index), schedule.rows(index, self._batching.size)
            self._open[index] = RowReader(rows, key, schedule.transform(index), self._device, stop)
        return self._open[index]

    def _fetch_ahead(self, index: int) -> None:
        if index + 1 != self._schedule.length and self._open[index].on_last_window():
            self._task(index + 1).prefetch()


class TaskFreeBatches:
    """An iterator whose whole state is the number of batches it has given.

    Batches run on across epochs, so all are full: a short one would give a boundary away.
    Threads that share it get each batch once.
    """

    def __init__(
        self, schedule: Schedule, stream: StreamIdentity, batching: Batching, device: Any
    ) -> None:
        declare_iterable(type(self))
        self._endless = schedule.length is None
        self._stream = stream
        self._batching = batching
        self._reader = _Reader(schedule, batching, checked_device(device))
        self._oracle = _Reader(schedule, batching, None)  # so that asking disturbs no reading
        self._position = 0
        self._count: int | None = None
        if not self._reader.timeline.seek(batching.world_size - 1):
            batching.check_enough(self._reader.timeline.stop)
        self._turn, self._turns = 0, 1
        self._workers = WorkerFlag()
        self._lock = Lock()

    def __len__(self) -> int:
        """All of the stream's batches, counting those already given."""
        if self._endless:
            raise TypeError("an endless stream has no number of batches")
        with self._lock:
            return self._total()

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Self:
        _, process_count = process_group() or (0, 1)
        if process_count > 1 and self._batching.world_size == 1:
            warn(
                "ranks-not-set",
                f"There are {process_count} processes, but these batches have world_size=1, so "
                "each process that reads them gets every row.",
                "Give `rank` and `world_size`, or use StreamLoader, which finds them itself.",
            )
        self.share_among_workers()
        return self

    def __next__(self) -> Pair:
        with self._lock:
            span = self._reader.span(self._position + self._turn)
            if span is None:
                self._reader.close()
                raise StopIteration
            batch = self._reader.batch(*span)
            self._position += self._turns
            return batch

    @property
    def position(self) -> int:
        """Internal: the number of batches given since the start of the stream."""
        return self._position

    def share_among_workers(self) -> None:
        """Internal: in a DataLoader worker, restricts this copy to that worker's batches."""
        self._turn, self._turns = worker_index_and_count()
        self._workers.set_in_worker()

    def is_finished(self) -> bool:
        """Internal: returns whether the last batch has been given."""
        with self._lock:
            if self._endless or self._position + self._turn < self._total():
                return False
            self._reader.close()
            return True

    def truth(self, batch: int | None = None) -> Truth:
        """For the evaluator: what this rank's rows of a `batch` hide. By default, the last."""
        if batch is None and not self._position:
            raise StreamStoreError(
                "this object has given no batch (workers use copies). Pass a number."
            )
        with self._lock:
            number = self._position - 1 if batch is None else whole_number("batch", batch)
            if batch is None:
                self._catch_up(self._oracle.timeline)
            if not (span := self._oracle.span(number)):
                raise StreamStoreError(
                    f"batch {number} is past the stream's {self._total()} batches."
                )
            return self._oracle.truth(*span)

    def stretches(self) -> list[Stretch]:
        """For the evaluator: where each task lies among the rows of all batches and ranks."""
        if self._endless:
            raise TypeError("an endless stream has no last task")
        with self._lock:
            return list(self._oracle.timeline.stretches())

    def state_dict(self, batch: int | None = None) -> dict[str, Any]:
        """The state after `batch` batches, by default those given.

        `DataLoader` workers advance copies of this object, so with them pass your own count,
        from the start of the stream.
        """
        if batch is None and self._workers.advanced_by_worker():
            raise StreamStoreError(
                "DataLoader workers have advanced copies of these batches, so this object does "
                "not know how many were trained on. Use no workers, or a StatefulDataLoader and "
                "its own state_dict, or pass the count to `stream.batches(...).state_dict`."
            )
        with self._lock:
            state = self._state(self._position if batch is None else whole_number("batch", batch))
            if batch is None and self._turns > 1 and not self._endless:
                # A worker counts in strides, so its last one may pass the end.
                total = self._total()
                state |= {"batch": min(self._position, total), "of": total, "workers": self._turns}
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Goes on after the last batch that `state` had given, with any number of ranks."""
        if not isinstance(state, Mapping) or not state.keys() >= {*self._identity(), "batch"}:
            raise StreamStoreError("this is not a state that `state_dict` returned.")
        fits = {
            "stream": self._stream.matches(state["stream"], state.get("names")),
            "batch_size": state["batch_size"] == self._batching.size,
        }
        for key, here in self._identity().items():
            if not fits[key]:
                raise StreamStoreError(
                    f"this state is for another {key}: {state[key]}, where these batches have "
                    f"{here}. Resume with the same features, recipe, seed, names and batch size."
                )
        if trainer := state.get("read_ahead_by"):
            raise StreamStoreError(
                f"{trainer} had read a batch ahead, so resuming from this state would skip one. To "
                "use it, set its `batch` to the number trained and delete its `read_ahead_by`."
            )
        with self._lock:
            self._go_to(whole_number("the state's batch", state["batch"]), state)

    def _go_to(self, position: int, state: Mapping[str, Any]) -> None:
        timeline, size = self._reader.timeline, self._batching.size
        match state.get("landmark"):
            case [int(task), int(start), seal] if seal == self._seal([task, start]):
                for reader in (self._reader, self._oracle):
                    reader.timeline.stand(task, start)
        if position and not timeline.seek((position - 1) * size):
            raise StreamStoreError(f"the state is at batch {position} of only {self._total()}.")
        if "of" not in state:
            left = 0 if self._reader.span(position) else timeline.stop
            self._batching.check_enough(left - position * size)
        elif state["of"] != self._total() and position + 2 * state["workers"] >= state["of"]:
            raise StreamStoreError(
                "workers saved this state among the stream's last batches, which another number "
                "of ranks divides differently. Finish with the same number."
            )
        self._position = position
        self._workers = WorkerFlag()

    def _state(self, number: int) -> dict[str, Any]:
        timeline = self._oracle.timeline
        self._catch_up(timeline)
        if not self._oracle.span(number):
            # At the end, count a remainder as its own batch, as it is with fewer ranks.
            number = max(number, -(-timeline.stop // self._batching.size))
        timeline.seek(number * self._batching.size)
        # Where that task starts saves adding up the lengths of all the tasks before it.
        landmark = [timeline.task, timeline.start]
        state = self._identity() | {"batch": number, "landmark": [*landmark, self._seal(landmark)]}
        return state | {"names": self._stream.names} if self._stream.names else state

    def _total(self) -> int:
        if self._count is None:
            self._count = self._batching.count(self._reader.timeline.total())
        return self._count

    def _identity(self) -> dict[str, Any]:
        return {"stream": self._stream.fingerprint, "batch_size": self._batching.size}

    def _seal(self, landmark: list[int]) -> str:
        return seeding.digest([self._identity(), landmark])[:16]

    def _catch_up(self, timeline: Timeline) -> None:
        if timeline.task < (ahead := self._reader.timeline).task:
            timeline.stand(ahead.task, ahead.start)
