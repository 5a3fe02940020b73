"""A stream as one sequence of batches, with no task ids and no boundaries."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self, cast

import numpy as np
from numpy.typing import NDArray

from stream_store._util import seeding
from stream_store._util.devices import resolve_device, to_device
from stream_store._util.errors import StreamStoreError, check_integer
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
    """The ground truth about a batch, which is hidden from the learner.

    Attributes:
        task: The task that the stream is on at the start of the batch.
        tasks: Each row's task. With `blur` or `online`, they may differ near a boundary.
        row_ids: Each row's position in its source.
        domains: Each row's domain, or -1 if its set has none. None if no set has domains.
        angles: If tasks are turned, the degrees by which each row is turned from the previous task.
    """

    task: int
    tasks: Indices
    row_ids: Indices
    domains: Indices | None
    angles: NDArray[np.float64] | None = None


class _BatchReader:
    """Reads any batch from its number alone. It keeps nearby tasks open, which only saves time."""

    def __init__(self, schedule: Schedule, batching: Batching, device: Any) -> None:
        self.timeline = Timeline(schedule, batching.size)
        self._schedule = schedule
        self._batching = batching
        self._device = device
        self._shape = schedule.shape
        self._has_domains = any(part.features.domain_names for part in schedule.parts)
        self._remote = any(part.train.split.x.remote for part in schedule.parts)
        self._open_tasks: dict[int, RowReader] = {}

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_open_tasks": {}}

    def span(self, batch: int) -> tuple[int, int] | None:
        """Returns the start and stop of this rank's slice of a batch, or None past the end."""
        batching, timeline = self._batching, self.timeline
        start = batch * batching.size
        # If this position exists, another batch follows, so this one has the regular size.
        ahead = start + batching.size + batching.world_size - 1
        if timeline.start <= ahead < timeline.stop or timeline.seek(ahead):
            return start + batching.offset, start + batching.offset + batching.local_size
        rows = timeline.stop  # the stream's total, because `seek` has moved to the last task
        return batching.span(batch, rows) if batch < batching.batch_count(rows) else None

    def read(self, start: int, stop: int) -> Pair:
        """Returns the features and labels at the positions from `start` to `stop`."""
        timeline = self.timeline
        if not timeline.start <= start < timeline.stop:
            timeline.seek(start)
        unblurred = timeline.unblurred
        if unblurred.start <= start and stop <= unblurred.stop and not self._schedule.drift:
            if timeline.task - 1 in self._open_tasks:
                self._open_tasks.pop(timeline.task - 1).rows.check_after_reading()
            reader = self._open_tasks.get(timeline.task) or self._task_reader(timeline.task)
            batch = reader.read(start - timeline.start, stop - timeline.start)
            has_next_to_fetch = self._remote and timeline.task + 1 != self._schedule.length
            if has_next_to_fetch and reader.is_on_last_window():
                self._task_reader(timeline.task + 1).prefetch()
            return batch
        x = np.empty((stop - start, *self._shape), np.float32)
        y = np.empty(stop - start, np.int64)
        for task, indices, positions, transform in self._group_rows(start, stop):
            x[indices], y[indices] = self._task_reader(task).read_at(positions, transform)
        return to_device(x, self._device), to_device(y, self._device)

    def truth(self, start: int, stop: int) -> Truth:
        """Returns the origin of the rows at the positions from `start` to `stop`."""
        self.timeline.seek(start)
        current_task = self.timeline.task
        tasks, row_ids, domains = np.full((3, stop - start), -1, np.int64)
        degrees = np.zeros(stop - start)
        for task, indices, positions, transform in self._group_rows(start, stop):
            reader = self._task_reader(task)
            rows = reader.order.rows_at(positions)
            tasks[indices] = task
            degrees[indices] = transform.degrees
            row_ids[indices] = cast(Indices, reader.rows.column("row_id", rows))
            if (stored_domains := reader.rows.column("domain", rows)) is not None:
                domains[indices] = stored_domains
        angles = degrees if self._schedule.angles else None
        return Truth(current_task, tasks, row_ids, domains if self._has_domains else None, angles)

    def close(self) -> None:
        """Closes the open tasks, and checks that their shards were not overwritten meanwhile."""
        while self._open_tasks:
            self._open_tasks.popitem()[1].rows.check_after_reading()

    def _group_rows(
        self, start: int, stop: int
    ) -> Iterator[tuple[int, Indices, Indices, Transform]]:
        """Yields (task, indices in the batch, positions in the task, transform) for a batch."""
        schedule, batch_size = self._schedule, self._batching.size
        for task, indices, positions in self.timeline.group_by_task(start, stop):
            if not schedule.drift:
                yield task, indices, positions, schedule.transform(task)
                continue
            drift_rows = schedule.drift * schedule.row_count(task, batch_size)
            # Progress is measured at the end of the global batch, so all ranks use the same angle.
            batch_ends = positions + batch_size - (start + indices) % batch_size
            for end in np.unique(batch_ends).tolist():
                mask = batch_ends == end
                transform = schedule.transform(task, min(end / drift_rows, 1))
                yield task, indices[mask], positions[mask], transform

    def _task_reader(self, task: int) -> RowReader:
        """Returns a task's reader. Opening a task closes all others but its two neighbours."""
        if task not in self._open_tasks:
            for other in list(self._open_tasks):
                if abs(other - task) > 1:
                    self._open_tasks.pop(other).rows.check_after_reading()
            schedule = self._schedule
            rows = schedule.part(task).train
            rows.check_before_reading()
            key, transform = schedule.shuffle_key(task), schedule.transform(task)
            stop = schedule.row_count(task, self._batching.size)
            self._open_tasks[task] = RowReader(rows, key, transform, self._device, stop)
        return self._open_tasks[task]


class TaskFreeBatches:
    """An iterator over a stream's batches. Its only state is the number of batches given so far.

    Batches continue across epochs so that all are full, because a short one would reveal a
    boundary. If threads share the iterator, each batch goes to exactly one of them.
    """

    def __init__(
        self, schedule: Schedule, stream: StreamIdentity, batching: Batching, device: Any
    ) -> None:
        declare_iterable(type(self))
        self._endless = schedule.length is None
        self._stream = stream
        self._batching = batching
        self._reader = _BatchReader(schedule, batching, resolve_device(device))
        # Queries about other batches use a second reader, so that they do not disturb the first.
        self._query_reader = _BatchReader(schedule, batching, None)
        self._position = 0
        self._length: int | None = None
        if not self._reader.timeline.seek(batching.world_size - 1):
            batching.check_enough_rows(self._reader.timeline.stop)
        self._worker_index, self._worker_count = 0, 1
        self._worker_flag = WorkerFlag()
        self._lock = Lock()

    def __len__(self) -> int:
        """Returns the number of batches in the whole stream, including those already given."""
        if self._endless:
            raise TypeError("an endless stream has no number of batches")
        with self._lock:
            return self._batch_count()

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
            span = self._reader.span(self._position + self._worker_index)
            if span is None:
                self._reader.close()
                raise StopIteration
            batch = self._reader.read(*span)
            self._position += self._worker_count  # `DataLoader` reads from its workers in turn
            return batch

    @property
    def position(self) -> int:
        """Internal: the number of batches given since the start of the stream."""
        return self._position

    def share_among_workers(self) -> None:
        """Internal: in a DataLoader worker, restricts this copy to that worker's batches."""
        self._worker_index, self._worker_count = worker_index_and_count()
        self._worker_flag.record_reader()

    def is_finished(self) -> bool:
        """Internal: returns whether the last batch has been given."""
        with self._lock:
            if self._endless or self._position + self._worker_index < self._batch_count():
                return False
            self._reader.close()
            return True

    def truth(self, batch: int | None = None) -> Truth:
        """Returns the tasks, row ids and domains of this rank's rows of a batch, for evaluation.

        Args:
            batch: The number of the batch. By default, the batch that was given last.
        """
        if batch is None and not self._position:
            raise StreamStoreError(
                "this object has given no batch (workers use copies of it). Pass a batch number."
            )
        with self._lock:
            number = self._position - 1 if batch is None else check_integer("batch", batch)
            if batch is None:
                self._advance_query_reader()
            if not (span := self._query_reader.span(number)):
                raise StreamStoreError(
                    f"batch {number} is past the stream's {self._batch_count()} batches."
                )
            return self._query_reader.truth(*span)

    def stretches(self) -> list[Stretch]:
        """Returns each task's range among the rows of all batches and ranks, for evaluation."""
        if self._endless:
            raise TypeError("an endless stream has no last task")
        with self._lock:
            return list(self._query_reader.timeline.stretches())

    def state_dict(self, batch: int | None = None) -> dict[str, Any]:
        """Returns the state after `batch` batches, or by default after those given so far.

        `DataLoader` workers advance copies of this object. If you use them, pass the number of
        batches that you have trained on since the start of the stream.
        """
        if batch is None and self._worker_flag.advanced_by_worker():
            raise StreamStoreError(
                "DataLoader workers have advanced copies of these batches, so this object does "
                "not know how many were trained on. Use no workers, or a StatefulDataLoader and "
                "its own state_dict, or pass the count to `stream.batches(...).state_dict`."
            )
        with self._lock:
            number = self._position if batch is None else check_integer("batch", batch)
            state = self._state_after(number)
            if batch is None and self._worker_count > 1 and not self._endless:
                # A worker advances by the number of workers, so its position may be past the end.
                total = self._batch_count()
                state |= {"batch": min(number, total), "of": total, "workers": self._worker_count}
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resumes from a `state` that `state_dict` returned. The number of ranks may differ."""
        if not isinstance(state, Mapping) or not state.keys() >= {*self._identity(), "batch"}:
            raise StreamStoreError("this is not a state that `state_dict` returned.")
        matches = {
            "stream": self._stream.matches(state["stream"], state.get("names")),
            "batch_size": state["batch_size"] == self._batching.size,
        }
        for key, expected in self._identity().items():
            if not matches[key]:
                raise StreamStoreError(
                    f"this state is for another {key}: {state[key]}, but here it is {expected}. "
                    "Resume with the same features, recipe, seed, names and batch size."
                )
        if trainer := state.get("read_ahead_by"):
            raise StreamStoreError(
                f"{trainer} had read a batch ahead, so resuming from this state would skip one. To "
                "use it, set its `batch` to the number trained and delete its `read_ahead_by`."
            )
        with self._lock:
            self._resume_at(check_integer("the state's batch", state["batch"]), state)

    def _resume_at(self, position: int, state: Mapping[str, Any]) -> None:
        timeline, batch_size = self._reader.timeline, self._batching.size
        match state.get("landmark"):
            case [int(task), int(start), checksum] if checksum == self._checksum(task, start):
                timeline.set_task(task, start)
                self._query_reader.timeline.set_task(task, start)
        if position and not timeline.seek((position - 1) * batch_size):
            raise StreamStoreError(
                f"the state is at batch {position} of only {self._batch_count()}."
            )
        if "of" not in state:
            if not self._reader.span(position):
                self._batching.check_enough_rows(timeline.stop - position * batch_size)
        elif state["of"] != self._batch_count() and position + 2 * state["workers"] >= state["of"]:
            raise StreamStoreError(
                "workers saved this state during the stream's last batches, which another number "
                "of ranks divides differently. Finish with the same number of ranks."
            )
        self._position = position
        self._worker_flag = WorkerFlag()

    def _state_after(self, batches: int) -> dict[str, Any]:
        timeline, batch_size = self._query_reader.timeline, self._batching.size
        self._advance_query_reader()
        if not self._query_reader.span(batches):
            # At the end, leftover rows count as a separate batch, as they do with fewer ranks.
            batches = max(batches, (timeline.stop + batch_size - 1) // batch_size)
        timeline.seek(batches * batch_size)
        # With the current task and its start, resuming need not add up all earlier tasks' lengths.
        landmark = [timeline.task, timeline.start, self._checksum(timeline.task, timeline.start)]
        state = self._identity() | {"batch": batches, "landmark": landmark}
        if self._stream.names:
            state["names"] = self._stream.names
        return state

    def _batch_count(self) -> int:
        if self._length is None:
            self._length = self._batching.batch_count(self._reader.timeline.total_rows())
        return self._length

    def _identity(self) -> dict[str, Any]:
        return {"stream": self._stream.fingerprint, "batch_size": self._batching.size}

    def _checksum(self, task: int, start: int) -> str:
        """Returns a hash that shows whether a saved task and start belong to these batches."""
        return seeding.digest([self._identity(), [task, start]])[:16]

    def _advance_query_reader(self) -> None:
        """Moves the query reader to the main reader's task, if it is behind."""
        current = self._reader.timeline
        if self._query_reader.timeline.task < current.task:
            self._query_reader.timeline.set_task(current.task, current.start)
