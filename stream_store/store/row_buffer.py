"""Some rows of an array, copied side by side out of their shards, by threads that work ahead."""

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

LOADERS = 16  # threads, and so requests under way at once
COPY_BYTES = 1 << 30  # a larger copy lies in a temporary file


class RowBuffer:
    """Holds `rows`, which are sorted, or else all rows. A shard is read once, and then let go.

    With `layers`, it holds only those columns.
    """

    def __init__(
        self, files: ShardFiles, rows: Indices | None, layers: LayerColumns | None = None
    ) -> None:
        self._files, self._rows, self._record, self._layers = files, rows, files.record, layers
        count = len(self._record.shard_hashes)
        starts = np.minimum(np.arange(count + 1) * self._record.shard_rows, self._record.shape[0])
        self._edges = starts if rows is None else rows.searchsorted(starts)
        row_shape = [layers.width] if layers else self._record.shape[1:]
        self.values = _empty(files, (int(self._edges[-1]), *row_shape))
        self._filled = np.diff(self._edges) == 0
        self._full = False
        self._locks = {shard: Lock() for shard in np.flatnonzero(~self._filled).tolist()}
        self._failures: dict[int, Exception] = {}
        self._asked: set[tuple[int, int]] = set()  # by which process: a fork has its own threads

    def locate(self, rows: Indices) -> tuple[NDArray[Any], Indices]:
        """An array, and the positions of `rows` in it. Its other positions must not be read."""
        if not self._full:
            shards = rows // self._record.shard_rows
            if not (filled := self._filled.take(shards)).all():
                self._wait_for(np.unique(shards[~filled]))
        return self.values, rows if self._rows is None else self._rows.searchsorted(rows)

    def prefetch(self, shards: Indices) -> None:
        """Has the threads start on those shards."""
        wanted = shards[~self._filled[shards]].tolist()
        wanted = [shard for shard in wanted if (os.getpid(), shard) not in self._asked]
        self._asked.update((os.getpid(), shard) for shard in wanted)
        request = _FillRequest(self, wanted)
        for _ in wanted:
            _loaders().put(request)

    def nearest_first(self, shards: list[int]) -> list[int]:
        """Cached shards come first, before fetching the others evicts them."""
        return sorted(shards, key=lambda shard: not self._files.is_cached(shard))

    def fill(self, shard: int) -> None:
        """Copies one shard's rows. A failure is kept for whoever needs them."""
        with self._locks[shard]:
            if self._filled[shard] or shard in self._failures:
                return
            try:
                self._copy(shard)
            except Exception as error:
                self._failures[shard] = error

    def _wait_for(self, shards: Indices) -> None:
        if len(shards) > 1:
            self.prefetch(shards)
        for shard in self.nearest_first(shards.tolist()):
            while not self._filled[shard]:
                self.fill(shard)
                if failure := self._failures.pop(shard, None):
                    self._failures.clear()  # so that the next call tries them all again
                    self._asked.clear()
                    raise failure
        self._full = bool(self._filled.all())

    def _copy(self, shard: int) -> None:
        record, (start, stop) = self._record, self._edges[shard : shard + 2]
        stored = np.frombuffer(self._files.content(shard), record.dtype)
        stored = stored.reshape(-1, *record.shape[1:])
        if self._layers:
            rows = np.arange(start, stop) if self._rows is None else self._rows[start:stop]
            self.values[start:stop] = self._layers.take(stored, rows - shard * record.shard_rows)
        elif self._rows is None or stop - start == len(stored):
            self.values[start:stop] = stored[: stop - start]
        else:
            own = self._rows[start:stop] - shard * record.shard_rows
            stored.take(own, 0, self.values[start:stop], "wrap")
        self._filled[shard] = True


def _empty(files: ShardFiles, shape: tuple[int, ...]) -> NDArray[Any]:
    record = files.record
    size = math.prod(shape) * np.dtype(record.dtype).itemsize
    if size <= COPY_BYTES:
        return np.empty(shape, record.dtype)
    folder = None
    if isinstance(files.folder, Remote):
        folder = files.folder.cache.folder
        check_free_space(folder, size, f"a shuffle window of {files.folder}")
        folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=folder) as file:
        return np.asarray(np.memmap(file, record.dtype, "w+", shape=shape))


class _FillRequest:
    """Shards to fill in. Their order is chosen when their turn comes, by what is cached then."""

    def __init__(self, copy: RowBuffer, shards: list[int]) -> None:
        self._copy, self._shards = weakref.ref(copy), shards
        self._order: Iterator[int] | None = None
        self._lock = threading.Lock()

    def fill_one(self) -> None:
        if copy := self._copy():  # one that nobody wants any more is left unfinished
            with self._lock:
                self._order = self._order or iter(copy.nearest_first(self._shards))
                shard = next(self._order)
            copy.fill(shard)


_QUEUES: dict[int, queue.SimpleQueue[_FillRequest]] = {}
_STARTING = Lock()


def _loaders() -> queue.SimpleQueue[_FillRequest]:
    """This process's queue. Unlike an executor's, its threads do not hold up the exit."""
    with _STARTING:
        if os.getpid() not in _QUEUES:
            waiting = _QUEUES[os.getpid()] = queue.SimpleQueue()
            for _ in range(LOADERS):
                threading.Thread(target=_load, args=(waiting,), daemon=True).start()
        return _QUEUES[os.getpid()]


def _load(waiting: queue.SimpleQueue[_FillRequest]) -> None:
    while True:
        waiting.get().fill_one()
