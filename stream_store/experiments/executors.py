"""Executors run a list of jobs, and yield each job's index and outcome as soon as it finishes."""

import random
import sys
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, closing, redirect_stdout
from pathlib import Path
from typing import Any, Literal, Protocol

from stream_store._util.errors import describe_error, require_baselines
from stream_store._util.messages import Notice, logger, redirect_warnings, warn
from stream_store._util.progress import progress, without_bars
from stream_store._util.registry import add_import_folder
from stream_store._util.text import printable
from stream_store._util.validation import PositiveCount, Settings
from stream_store.experiments.failure import Failure, result_or_failure
from stream_store.experiments.worker_pools import LocalPool, RayPool


class Job(Protocol):
    """A piece of work that can be pickled."""

    def needs_gpu(self) -> bool:
        """Returns whether a cluster must reserve a GPU for it."""

    def run(self) -> Any:
        """Does the work and returns its result."""


# An executor takes the jobs and a title for its progress bar.
Executor = Callable[[Sequence[Job], str], Iterator[tuple[int, Any]]]


class ExecutorSettings(Settings):
    """Where a comparison's jobs run. `compare` documents the fields.

    Each job gets the same number of `threads`, however many run at once, so that scores repeat.
    """

    jobs: PositiveCount | None = None
    threads: PositiveCount = 1
    engine: Literal["local", "ray"] = "local"
    ray_address: str | None = None


def serial_executor(jobs: Sequence[Job], title: str) -> Iterator[tuple[int, Any]]:
    """Runs the jobs in order in this process, with their own progress bars. Errors are raised."""
    for index, job in enumerate(jobs):
        yield index, job.run()


class ComparisonExecutor:
    """Runs jobs under one progress bar. The outcome of a job that fails is a `Failure`.

    Workers start with the first job, and are kept until `close` is called.

    Args:
        settings: Where the jobs run.
        seed: Fixes the order in which the jobs start. A random order mixes slow and fast jobs,
            which steadies the estimate of the remaining time. It also lets several processes that
            run one comparison with different seeds start with different jobs.
    """

    def __init__(self, settings: ExecutorSettings, seed: int) -> None:
        require_baselines("cloudpickle", "loky", "psutil", "threadpoolctl")
        self._settings, self._seed = settings, seed
        self._pool: LocalPool | RayPool | None = None

    def __call__(self, jobs: Sequence[Job], title: str) -> Iterator[tuple[int, Any]]:
        if not jobs:
            return
        indexed = list(enumerate(jobs))
        random.Random(self._seed).shuffle(indexed)
        settings = self._settings
        if settings.engine == "local" and not settings.jobs:
            outcomes = ((index, _run_with_threads(job, settings.threads)) for index, job in indexed)
        else:
            outcomes = self._run_in_workers(indexed)
        with progress(title, len(jobs), "job", uneven=True) as advance, closing(outcomes):
            for index, outcome in outcomes:
                if isinstance(outcome, Failure):
                    logger.info(printable(f"A job failed. The others continue. {outcome.message}"))
                yield index, outcome
                advance(1)

    def close(self) -> None:
        """Stops the workers, even in the middle of a job."""
        if self._pool:
            self._pool.close()

    def _run_in_workers(
        self, jobs: list[tuple[int, Job]]
    ) -> Generator[tuple[int, Any], None, None]:
        settings = self._settings
        if self._pool is None and settings.engine == "ray":
            self._pool = RayPool(
                _run_in_worker, settings.jobs, settings.threads, settings.ray_address
            )
        elif self._pool is None:
            self._pool = LocalPool(_run_in_worker, settings.jobs or 1, settings.threads)
        waiting_threads = ThreadPoolExecutor(self._pool.size)
        try:
            indices = {waiting_threads.submit(self._send, job): index for index, job in jobs}
            for future in as_completed(indices):
                answer = future.result()
                outcome, notices = (answer, []) if isinstance(answer, Failure) else answer
                for notice in notices:
                    warn(*notice)
                yield indices.pop(future), outcome
        finally:
            waiting_threads.shutdown(wait=False, cancel_futures=True)

    def _send(self, job: Job) -> Any:
        """Sends a job to a worker and waits. Returns a `Failure`, or what the worker returned."""
        import cloudpickle  # Unlike pickle, it can send the classes of a script or a notebook.

        assert self._pool
        try:
            pickled = cloudpickle.dumps(job)
        except Exception as error:
            return Failure(f"it cannot be sent to another process: {describe_error(error)}")
        import_path = [str(Path(each).absolute()) for each in sys.path]
        # A job whose options are wrong will fail in its worker, with the usual message.
        needs_gpu = result_or_failure(job.needs_gpu) is True
        return self._pool.call(needs_gpu, pickled, import_path, self._settings.threads)


def _run_in_worker(
    pickled: bytes, import_path: list[str], threads: int
) -> tuple[Any, list[Notice]]:
    """Returns a job's outcome and its warnings, which the parent gives under the user's filters."""
    import cloudpickle

    for folder in import_path:
        add_import_folder(Path(folder))
    notices: list[Notice] = []
    with redirect_stdout(sys.stderr), redirect_warnings(lambda each: notices.append(each.notice)):
        outcome = result_or_failure(lambda: _run_with_threads(cloudpickle.loads(pickled), threads))
    return outcome, notices


def _run_with_threads(job: Job, threads: int) -> Any:
    """Runs a job with that many threads and no progress bar. Returns its result or a `Failure`."""
    import scipy.linalg  # noqa: F401 (only libraries that are loaded can be limited)
    from threadpoolctl import threadpool_limits

    with ExitStack() as undo, without_bars():
        if torch := sys.modules.get("torch"):
            undo.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(threads)
        undo.enter_context(threadpool_limits(threads))
        return result_or_failure(job.run)
