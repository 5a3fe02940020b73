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
        plan: The plan that the groups belong to.
        groups: The groups to encode.
        in_order: Whether the source can only be read forwards. If so, all of a group's items are
            loaded when it is handed out. Otherwise each is loaded when it is needed.
    """

    def __init__(self, plan: ShardPlan, groups: Sequence[ShardGroup], in_order: bool) -> None:
        self.plan = plan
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
                items = self.plan.items(started[-1])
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
        encoder: The encoder, already on its device.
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

        start = time.perf_counter()
        self._idle_seconds = 0.0
        started: deque[ShardGroup] = deque()
        chunks = queue.chunks(self._encoder.chunk_rows, started)
        prepared = self._count_idle_time(self._pool.map(self._encoder.prepare, chunks, self._rows))
        pending_write: Future[None] | None = None
        with ThreadPoolExecutor(1) as writer:
            for first_chunk in prepared:
                group = started.popleft()
                inputs = itertools.chain(first_chunk, itertools.chain.from_iterable(prepared))
                inputs_of_group = itertools.islice(inputs, queue.plan.count(group))
                # This group is queued on a GPU before the last one is awaited, so there is no gap.
                wait_for_features = self._encoder.submit(inputs_of_group, after_batch)
                self._wait_for_write(pending_write)
                self._device_idle.clear()
                pending_write = writer.submit(self._write, queue.plan, group, wait_for_features)
            self._wait_for_write(pending_write)
        workers = self._pool.size if self._pool.uses_processes(self._rows) else 0
        return DeviceUsage(time.perf_counter() - start, self._idle_seconds, workers)

    def _write(self, plan: ShardPlan, group: ShardGroup, wait: Callable[[], Features]) -> None:
        try:
            features = wait()
        finally:
            self._device_idle.set()
        plan.write(group, features)

    def _wait_for_write(self, pending_write: Future[None] | None) -> None:
        """Waits for the last group: first for the device, and then for the disk."""
        if pending_write:
            self._device_idle.wait()
            start = time.perf_counter()
            pending_write.result()
            self._idle_seconds += time.perf_counter() - start

    def _count_idle_time(self, chunks: Iterable[Sequence[Any]]) -> Iterator[Sequence[Any]]:
        """Yields the chunks, and adds each wait to the idle time unless the device is busy."""
        start = time.perf_counter()
        for chunk in chunks:
            if self._device_idle.is_set():
                self._idle_seconds += time.perf_counter() - start
            yield chunk
            start = time.perf_counter()
