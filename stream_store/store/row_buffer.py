"""Copies rows out of their shards into one array, with background threads that prefetch."""

import math
import os
import queue
import tempfile
import threading
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_store._util.files import check_free_space
from stream_store._util.locks import Lock
from stream_store._util.seeding import Indices
from stream_store.store.layers import LayerColumns
from stream_store.store.remote import Remote
from stream_store.store.shard_files import ShardFiles

LOADER_THREADS = 16  # The number of threads, which is also the number of concurrent requests.
MAX_IN_MEMORY_BYTES = 1 << 30  # A larger buffer is stored in a temporary file.


class RowBuffer:
    """A copy of some rows of an array, which is filled one shard at a time.

    `rows` must be sorted, or None for all rows. With `layers`, only those columns are copied. Each
    shard is read once and is then released.
    """

    def __init__(
        self, files: ShardFiles, rows: Indices | None, layers: LayerColumns | None = None
    ) -> None:
        self._files, self._rows, self._layers = files, rows, layers
        self._record = files.record
        starts = np.arange(len(self._record.shard_hashes) + 1) * self._record.shard_rows
        starts = np.minimum(starts, self._record.shape[0])
        # The rows of shard i are at positions _offsets[i] to _offsets[i + 1] of the buffer.
        self._offsets = starts if rows is None else rows.searchsorted(starts)
        row_shape = [layers.width] if layers else self._record.shape[1:]
        self.values = _allocate(files, (int(self._offsets[-1]), *row_shape))
        self._filled = np.diff(self._offsets) == 0
        self._all_filled = False
        self._locks = {shard: Lock() for shard in np.flatnonzero(~self._filled).tolist()}
        self._failures: dict[int, Exception] = {}
        # These are (process ID, shard) pairs, because a forked process has its own threads.
        self._requested: set[tuple[int, int]] = set()

    def locate(self, rows: Indices) -> tuple[NDArray[Any], Indices]:
        """Returns the buffer and the positions of `rows` in it, waiting until they are loaded.

        Other positions may not be loaded yet, and must not be read.
        """
        if not self._all_filled:
            shards = rows // self._record.shard_rows
            if not (filled := self._filled.take(shards)).all():
                self._wait_for(np.unique(shards[~filled]))
        return self.values, rows if self._rows is None else self._rows.searchsorted(rows)

    def prefetch(self, shards: Indices) -> None:
        """Asks the background threads to load these shards."""
        unfilled = shards[~self._filled[shards]].tolist()
        new_shards = [shard for shard in unfilled if (os.getpid(), shard) not in self._requested]
        self._requested.update((os.getpid(), shard) for shard in new_shards)
        request = _FillRequest(self, new_shards)
        for _ in new_shards:
            _request_queue().put(request)

    def sort_cached_first(self, shards: list[int]) -> list[int]:
        """Sorts cached shards first, so they are read before downloads of others evict them."""
        return sorted(shards, key=lambda shard: not self._files.is_cached(shard))

    def fill(self, shard: int) -> None:
        """Copies one shard's rows. An error is saved, and raised when those rows are needed."""
        with self._locks[shard]:
            if self._filled[shard] or shard in self._failures:
                return
            try:
                self._copy_shard(shard)
            except Exception as error:
                self._failures[shard] = error

    def _wait_for(self, shards: Indices) -> None:
        if len(shards) > 1:
            self.prefetch(shards)
        for shard in self.sort_cached_first(shards.tolist()):
            while not self._filled[shard]:
                self.fill(shard)
                if failure := self._failures.pop(shard, None):
                    self._failures.clear()  # The next call then retries every shard.
                    self._requested.clear()
                    raise failure
        self._all_filled = bool(self._filled.all())

    def _copy_shard(self, shard: int) -> None:
        record = self._record
        start, stop = self._offsets[shard : shard + 2]
        source = np.frombuffer(self._files.load(shard), record.dtype)
        source = source.reshape(-1, *record.shape[1:])
        if self._layers:
            rows = np.arange(start, stop) if self._rows is None else self._rows[start:stop]
            self.values[start:stop] = self._layers.take(source, rows - shard * record.shard_rows)
        elif self._rows is None or stop - start == len(source):
            self.values[start:stop] = source[: stop - start]
        else:
            rows_in_shard = self._rows[start:stop] - shard * record.shard_rows
            source.take(rows_in_shard, 0, self.values[start:stop], "wrap")
        self._filled[shard] = True


def _allocate(files: ShardFiles, shape: tuple[int, ...]) -> NDArray[Any]:
    """Returns an uninitialised array, which is backed by a temporary file if it is large."""
    record = files.record
    nbytes = math.prod(shape) * np.dtype(record.dtype).itemsize
    if nbytes <= MAX_IN_MEMORY_BYTES:
        return np.empty(shape, record.dtype)
    folder = None
    if isinstance(files.folder, Remote):
        folder = files.folder.cache.folder
        check_free_space(folder, nbytes, f"a shuffle window of {files.folder}")
        folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=folder) as file:
        return np.asarray(np.memmap(file, record.dtype, "w+", shape=shape))


class _FillRequest:
    """Shards to load into a buffer. They are ordered when loading starts, cached ones first."""

    def __init__(self, buffer: RowBuffer, shards: list[int]) -> None:
        self._buffer_ref = weakref.ref(buffer)
        self._shards = shards
        self._order: Iterator[int] | None = None
        self._lock = threading.Lock()

    def fill_next(self) -> None:
        if buffer := self._buffer_ref():  # A buffer that is no longer in use is left unfilled.
            with self._lock:
                if self._order is None:
                    self._order = iter(buffer.sort_cached_first(self._shards))
                shard = next(self._order)
            buffer.fill(shard)


_QUEUES: dict[int, queue.SimpleQueue[_FillRequest]] = {}  # by process ID
_QUEUES_LOCK = Lock()


def _request_queue() -> queue.SimpleQueue[_FillRequest]:
    """Returns this process's queue of requests, and starts its threads on the first call.

    They are daemon threads, because those of an executor would delay the exit of the process.
    """
    with _QUEUES_LOCK:
        if os.getpid() not in _QUEUES:
            requests = _QUEUES[os.getpid()] = queue.SimpleQueue()
            for _ in range(LOADER_THREADS):
                threading.Thread(target=_serve_requests, args=(requests,), daemon=True).start()
        return _QUEUES[os.getpid()]


def _serve_requests(requests: queue.SimpleQueue[_FillRequest]) -> None:
    while True:
        requests.get().fill_next()
