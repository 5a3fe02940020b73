"""Runs jobs here, in other processes or on Ray. A job that fails gives a `Failure`."""

import os
import queue
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

from stream_store._util.devices import usable_cores
from stream_store._util.errors import StreamStoreError, explanation, first_line, require_baselines
from stream_store._util.processes import start_process_pool
from stream_store._util.progress import note, without_bars
from stream_store._util.ray_cluster import connect
from stream_store._util.registry import search_in
from stream_store._util.validation import PositiveCount, Settings

RETRIES = 5  # of a job whose Ray worker died
MOST_SENT = 500  # to a cluster at once, unless `jobs` says otherwise


class Runnable(Protocol):
    """A job of any kind."""

    def needs_gpu(self) -> bool:
        """Whether a cluster must reserve a GPU for it."""

    def run(self) -> Any:
        """Does the work."""


class Failure(NamedTuple):
    """Why a job gave nothing."""

    message: str


class Workers(Settings):
    """Where jobs run. Each has the same `threads` however many run at once, so scores repeat."""

    jobs: PositiveCount | None = None
    threads: PositiveCount = 1
    engine: Literal["local", "ray"] = "local"
    ray_address: str | None = None


class Engine:
    """Starts its workers with the first job, and keeps them until it is closed."""

    def __init__(self, workers: Workers) -> None:
        require_baselines("cloudpickle", "loky", "psutil", "threadpoolctl")
        self._workers = workers
        self._pool: _Processes | _Cluster | None = None

    def outcomes(self, jobs: Sequence[Runnable]) -> Iterator[tuple[int, Any]]:
        """Each job's place in the list, and what it gave, in the order in which they finish."""
        workers = self._workers
        if not jobs or (workers.engine == "local" and not workers.jobs):
            for place, job in enumerate(jobs):
                yield place, _on_threads(job, workers.threads)
            return
        self._pool = self._pool or (_Cluster if workers.engine == "ray" else _Processes)(workers)
        waiters = ThreadPoolExecutor(self._pool.slots)
        try:
            places = {waiters.submit(self._send, job): n for n, job in enumerate(jobs)}
            for future in as_completed(places):
                yield places.pop(future), future.result()
        finally:
            waiters.shutdown(wait=False, cancel_futures=True)

    def close(self) -> None:
        """Stops the workers, even in the middle of a job."""
        if self._pool:
            self._pool.close()

    def _send(self, job: Runnable) -> Any:
        import cloudpickle  # which also takes classes from a script or a notebook

        assert self._pool
        try:
            pickled = cloudpickle.dumps(job)
        except Exception as error:
            return Failure(f"it cannot be sent to another process: {explanation(error)}")
        folders = [str(Path(each).absolute()) for each in sys.path]
        # A job whose options are wrong fails in its worker, with the usual message.
        gpu = attempt(job.needs_gpu) is True
        return self._pool.call(gpu, pickled, folders, self._workers.threads)


def attempt(work: Callable[[], Any]) -> Any:
    """What the work gives, or a `Failure`."""
    try:
        return work()
    except StreamStoreError as error:
        return Failure(str(error))
    except (Exception, SystemExit) as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        cause = f"{type(error).__name__}: {explanation(error)}"
        return Failure(f"{cause} ({place.filename}, line {place.lineno})")


class _Processes:
    """A pool of one process for each slot, since a process that dies breaks its whole pool."""

    def __init__(self, workers: Workers) -> None:
        assert workers.jobs
        cores = usable_cores()
        self.slots = min(workers.jobs, max(cores // workers.threads, 1))
        if self.slots < workers.jobs:
            note(f"There are {cores} cores, so jobs run {self.slots} at a time.")
        self._threads = workers.threads
        self._all: list[Any] = []
        self._idle: queue.LifoQueue[Any] = queue.LifoQueue()
        for _ in range(self.slots):
            self._idle.put(self._new())

    def call(self, gpu: bool, *arguments: Any) -> Any:
        import loky

        process = self._idle.get()
        try:
            return process.submit(_in_worker, *arguments).result()
        except loky.BrokenProcessPool:
            process = self._new()
            return Failure("its process died. It may have run out of memory; try fewer jobs.")
        finally:
            self._idle.put(process)

    def close(self) -> None:
        busy = self._idle.qsize() < self.slots
        for process in self._all:
            process.shutdown(wait=busy, kill_workers=busy)  # idle ones take a second to exit

    def _new(self) -> Any:
        process = start_process_pool(1, self._threads)
        self._all.append(process)
        return process


class _Cluster:
    """A Ray task for each job. Ray runs it again if its worker dies."""

    def __init__(self, workers: Workers) -> None:
        self._ours = connect(workers.ray_address)
        import ray

        self.slots, self._threads = workers.jobs or MOST_SENT, workers.threads
        # A process keeps the first GPU that it uses, so each GPU job needs a new one. Ray accepts
        # `max_calls` only here, and not through `.options()`.
        shared: dict[str, Any] = {"num_cpus": workers.threads, "max_retries": RETRIES}
        self._cpu_task = ray.remote(**shared)(_in_worker)
        self._gpu_task = ray.remote(**shared, num_gpus=1, max_calls=1)(_in_worker)
        self._sent: set[Any] = set()
        self._nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        self._may_grow = (
            bool(workers.ray_address or os.environ.get("RAY_ADDRESS")) or not self._ours
        )

    def call(self, gpu: bool, *arguments: Any) -> Any:
        import ray

        needs = {"CPU": self._threads, "GPU": int(gpu)}
        if not self._may_grow and self._fits_nowhere(needs):  # Ray would wait for ever
            return Failure(f"no node of the Ray cluster has {needs}.")
        task = self._gpu_task if gpu else self._cpu_task
        self._sent.add(sent := task.remote(*arguments))
        try:
            return ray.get(sent)
        except ray.exceptions.RayError as error:
            return Failure(f"Ray failed: {first_line(error)}")
        finally:
            self._sent.discard(sent)

    def close(self) -> None:
        import ray

        for sent in list(self._sent):
            ray.cancel(sent, force=True)
        if self._ours:
            ray.shutdown()

    def _fits_nowhere(self, needs: dict[str, int]) -> bool:
        return not any(all(node.get(k, 0) >= n for k, n in needs.items()) for node in self._nodes)


def _in_worker(pickled: bytes, folders: list[str], threads: int) -> Any:
    import cloudpickle

    for folder in folders:
        search_in(Path(folder))
    with redirect_stdout(sys.stderr):
        return attempt(lambda: _on_threads(cloudpickle.loads(pickled), threads))


def _on_threads(job: Runnable, threads: int) -> Any:
    with _limited_to(threads), without_bars():
        return attempt(job.run)


@contextmanager
def _limited_to(threads: int) -> Iterator[None]:
    import scipy.linalg  # noqa: F401 (only libraries that are loaded can be limited)
    from threadpoolctl import threadpool_limits

    with ExitStack() as undo:
        if torch := sys.modules.get("torch"):
            undo.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(threads)
        undo.enter_context(threadpool_limits(threads))
        yield
