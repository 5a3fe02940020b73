"""Applies a function to chunks of items, in order, in worker processes or in threads.

In an extraction, `workers` is the number of processes that prepare the inputs of each device. With
0, one thread does that. By default, a GPU gets its share of the cores minus one, up to 32, and a
CPU gets as many as the model needs, which is usually one. With fewer than 1,000 rows the default is
threads, because processes would take too long to start. A script needs no
`if __name__ == "__main__"` guard.

Workers open the files of a folder or a zip archive themselves. The main process reads those of a
tar archive or a Hugging Face dataset. Pixels come back through memory-mapped files in `$TMPDIR`,
which take about 20 MB for each worker and 40 MB for each batch on a GPU. `/dev/shm` is not used.

The workers also check a user's images and clips before the model is loaded, so that a damaged file
is reported early. With `limit`, only the sampled rows are decoded, and a damaged one stops the
build when it is reached. `skip_unreadable` always decodes every file, because the sample is drawn
from the readable ones.

A JPEG is decoded at a half, a quarter or an eighth of its size, provided that each side keeps at
least 1,344 pixels. At smaller sizes, the cosine between ViT's features and those of a full decoding
fell below 0.9999.

Memory grows by a few numbers for each row. Amazon's texts are read as they are needed, but a user's
tables and the smaller archives are held in memory.
"""

import functools
import itertools
import math
import pickle
import shutil
import tempfile
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from stream_store._util.devices import usable_cores
from stream_store._util.errors import StreamStoreError, require_pipeline
from stream_store._util.messages import warn
from stream_store._util.processes import start_process_pool
from stream_store.prepare.parallel.shared_results import PackedResult, ResultFiles, pack
from stream_store.prepare.sources.items import MediaFile

ChunkFunction = Callable[[Sequence[Any]], Sequence[Any]]

MAX_DEFAULT_WORKERS = 32  # One process cannot hand out work to many more than this.
MIN_ROWS_FOR_PROCESSES = 1000  # For fewer rows, starting processes takes longer than the work.
MAX_ATTEMPTS_ALONE = 2  # How often a chunk is tried by itself after a worker has died.


class WorkerPool:
    """A context manager whose workers start when they are first needed.

    Args:
        workers: The user's choice of the number of processes. 0 means one thread in this process.
            With None, a large job gets `default` processes, and a small one gets threads.
        default: The number of workers if the user chose none. By default, one for each core.
        thread_safe: Whether several threads may call a function at the same time.
    """

    def __init__(
        self, workers: int | None, default: int | None = None, thread_safe: bool = True
    ) -> None:
        self._requested_workers = workers
        self._thread_safe = thread_safe
        default = default or min(usable_cores(), MAX_DEFAULT_WORKERS)
        self.size = default if workers is None else max(workers, 1)
        self._processes: _ProcessPool | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        """Stops the processes, even in the middle of a chunk."""
        if self._processes:
            self._processes.close()
            self._processes = None

    def uses_processes(self, rows: int) -> bool:
        """Returns whether a job with that many rows runs in processes rather than in threads."""
        if self._requested_workers is None:
            return rows >= MIN_ROWS_FOR_PROCESSES
        return self._requested_workers > 0

    def map_items(
        self, function: ChunkFunction, items: Iterable[Any], rows: int, chunk_rows: int = 128
    ) -> Iterator[Any]:
        """Yields one result for each item, in order. `rows` is the number of items."""
        chunks = chunked(items, min(chunk_rows, math.ceil(rows / self.size)))
        return itertools.chain.from_iterable(self.map(function, chunks, rows))

    def map(
        self, function: ChunkFunction, chunks: Iterable[list[Any]], rows: int
    ) -> Iterator[Sequence[Any]]:
        """Yields the function's result for each chunk, in order.

        Only a few chunks for each worker are read ahead, which keeps memory bounded. If a worker
        process dies, the workers are restarted and its chunk is done again.

        Args:
            function: It must be picklable.
            chunks: Lists of items.
            rows: The number of items in the whole job.
        """
        read_ahead = 2 * self.size + 2
        if self.uses_processes(rows):
            self._processes = self._processes or _ProcessPool(self.size)
            yield from self._processes.map(function, chunks, read_ahead)
            return
        threads = ThreadPoolExecutor(self.size if self._thread_safe else 1)
        try:
            futures = (threads.submit(function, chunk) for chunk in chunks)
            yield from (future.result() for future in _read_ahead(futures, read_ahead))
        finally:
            threads.shutdown(wait=False, cancel_futures=True)


def chunked(items: Iterable[Any], size: int) -> Iterator[list[Any]]:
    """Yields lists of `size` items. The last may be shorter."""
    remaining = iter(items)
    while chunk := list(itertools.islice(remaining, size)):
        yield chunk


def _read_ahead(values: Iterator[Any], count: int) -> Iterator[Any]:
    """Yields each value after taking up to `count` later ones from the iterator."""
    waiting = deque(itertools.islice(values, count))
    while waiting:
        waiting.extend(itertools.islice(values, 1))
        yield waiting.popleft()


@dataclass
class _SentChunk:
    """A chunk that was sent to the workers. `future` is None if it has to be sent again."""

    function_path: str
    items: list[Any]
    result_path: str
    future: Future[PackedResult] | None = None


class _ProcessPool:
    """A pool of loky processes, with the temporary folder through which they return arrays."""

    def __init__(self, size: int) -> None:
        require_pipeline("cloudpickle", "loky", "psutil")
        from loky.backend import resource_tracker

        self._size = size
        self._executor = start_process_pool(size, threads=1)
        self._folder = Path(tempfile.mkdtemp(prefix="stream-store-"))
        resource_tracker.register(str(self._folder), "folder")  # It is deleted even after a kill.
        self._results = ResultFiles(self._folder)
        self._unfinished: deque[_SentChunk] = deque()

    def map(
        self, function: ChunkFunction, chunks: Iterable[list[Any]], read_ahead: int
    ) -> Iterator[Sequence[Any]]:
        import cloudpickle

        # A tokenizer can take megabytes, so each worker reads the function only once.
        function_path = self._folder / f"function-{uuid.uuid4().hex}"
        function_path.write_bytes(cloudpickle.dumps(function))
        tasks = (self._start(str(function_path), chunk) for chunk in chunks)
        for task in _read_ahead(tasks, read_ahead):
            yield self._results.unpack(self._finish(task), task.result_path)

    def close(self) -> None:
        from loky.backend import resource_tracker

        self._executor.shutdown(kill_workers=True)
        self._results.close()
        shutil.rmtree(self._folder, ignore_errors=True)
        resource_tracker.unregister(str(self._folder), "folder")

    def _start(self, function_path: str, chunk: list[Any]) -> _SentChunk:
        items = [item.portable() if isinstance(item, MediaFile) else item for item in chunk]
        task = _SentChunk(function_path, items, self._results.reserve())
        self._unfinished.append(task)
        self._send(task)
        return task

    def _send(self, task: _SentChunk) -> None:
        try:
            # loky would pickle the items with cloudpickle, which takes several times as long.
            task.future = self._executor.submit(
                _run_in_worker, task.function_path, pickle.dumps(task.items), task.result_path
            )
        except BrokenExecutor:
            task.future = None

    def _finish(self, task: _SentChunk) -> PackedResult:
        """Waits for the oldest task. After a crash it runs alone, to show if it was the cause."""
        self._unfinished.popleft()
        if packed := _wait_for_result(task):
            return packed
        for _ in range(MAX_ATTEMPTS_ALONE):
            warn(
                "worker-died",
                "A worker process died. The workers are restarted, and no row is lost.",
            )
            self._executor.shutdown(kill_workers=True)
            self._executor = start_process_pool(self._size, threads=1)
            self._send(task)
            if packed := _wait_for_result(task):
                for later in self._unfinished:
                    self._send(later)
                return packed
        first, last = (getattr(item, "name", None) for item in (task.items[0], task.items[-1]))
        rows = f"the files from {first} to {last}" if first else "the same rows"
        raise StreamStoreError(
            f"a worker process died each time that it read {rows}. One of them may crash the "
            "decoder, or memory may be short; if so, use fewer workers. Finished shards are kept."
        )


def _wait_for_result(task: _SentChunk) -> PackedResult | None:
    """Waits for a task. Returns None if a worker died before it was finished."""
    try:
        return task.future.result() if task.future else None
    except BrokenExecutor:
        return None


def _run_in_worker(function_path: str, items: bytes, result_path: str) -> PackedResult:
    return pack(_load_function(function_path)(pickle.loads(items)), result_path)


@functools.cache
def _load_function(path: str) -> ChunkFunction:
    return pickle.loads(Path(path).read_bytes())
