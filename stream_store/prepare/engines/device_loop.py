"""Keeps one device busy: workers prepare the next inputs while a thread writes the last shards."""

import itertools
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import Any

from stream_store.prepare.encoders.interface import Advance, Encoder
from stream_store.prepare.engines.throughput import DeviceUsage
from stream_store.prepare.parallel.pool import WorkerPool, chunked
from stream_store.prepare.shard_plan import ShardGroup, ShardPlan
from stream_store.store.reader import Features


class GroupQueue:
    """Hands out groups of shards, each with its items, to the threads of one or more devices.

    Args:
        work: The plan that the groups belong to.
        groups: The groups to encode.
        in_order: Whether the source can only be read forwards. If so, all of a group's items are
            loaded when it is handed out. Otherwise each is loaded when it is needed.
    """

    def __init__(self, work: ShardPlan, groups: Sequence[ShardGroup], in_order: bool) -> None:
        self.work = work
        self.stopped = threading.Event()  # Setting it ends every device's loop after its batch.
        self._groups = deque(groups)
        self._in_order = in_order
        self._lock = threading.Lock()  # A source need not be thread-safe.

    def chunks(self, size: int, started: deque[ShardGroup]) -> Iterator[list[Any]]:
        """Yields items in chunks until no group is left, and appends each group to `started`."""
        while True:
            with self._lock:
                if not self._groups:
                    return
                started.append(self._groups.popleft())
                items = self.work.items(started[-1])
                chunks = chunked(list(items) if self._in_order else items, size)
            while True:
                with self._lock:
                    chunk = next(chunks, None)
                if chunk is None:
                    break
                yield chunk


class DeviceLoop:
    """Encodes groups of shards with one copy of an encoder.

    Args:
        encoder: The copy, already on its device.
        pool: The workers that prepare its inputs.
        rows: The number of rows in the whole build, which decides if processes are worth starting.
    """

    def __init__(self, encoder: Encoder, pool: WorkerPool, rows: int) -> None:
        self._encoder, self._pool, self._rows = encoder, pool, rows
        self._device_idle = threading.Event()
        self._device_idle.set()
        self._idle_seconds = 0.0

    def run(self, queue: GroupQueue, advance: Advance) -> DeviceUsage:
        """Encodes groups from the queue until it is empty, and returns how the time was spent."""

        def after_batch(rows: int) -> None:
            if queue.stopped.is_set():
                raise CancelledError
            advance(rows)

        start, self._idle_seconds = time.perf_counter(), 0.0
        started: deque[ShardGroup] = deque()
        chunks = queue.chunks(self._encoder.chunk_rows, started)
        prepared = self._timed(self._pool.map(self._encoder.prepare, chunks, self._rows))
        writing: Future[None] | None = None
        with ThreadPoolExecutor(1) as writer:
            for first_chunk in prepared:
                group = started.popleft()
                inputs = itertools.chain(first_chunk, itertools.chain.from_iterable(prepared))
                inputs_of_group = itertools.islice(inputs, queue.work.count(group))
                # This group is queued on a GPU before the last one is awaited, so there is no gap.
                wait_for_features = self._encoder.submit(inputs_of_group, after_batch)
                self._finish(writing)
                self._device_idle.clear()
                writing = writer.submit(self._write, queue.work, group, wait_for_features)
            self._finish(writing)
        workers = self._pool.size if self._pool.uses_processes(self._rows) else 0
        return DeviceUsage(time.perf_counter() - start, self._idle_seconds, workers)

    def _write(self, work: ShardPlan, group: ShardGroup, wait: Callable[[], Features]) -> None:
        try:
            features = wait()
        finally:
            self._device_idle.set()
        work.write(group, features)

    def _finish(self, writing: Future[None] | None) -> None:
        """Waits for the last group: first for the device, and then for the disk."""
        if writing:
            self._device_idle.wait()
            start = time.perf_counter()
            writing.result()
            self._idle_seconds += time.perf_counter() - start

    def _timed(self, chunks: Iterable[Sequence[Any]]) -> Iterator[Sequence[Any]]:
        """Counts the wait for each chunk, unless the device is still busy with the last group."""
        start = time.perf_counter()
        for chunk in chunks:
            if self._device_idle.is_set():
                self._idle_seconds += time.perf_counter() - start
            yield chunk
            start = time.perf_counter()
