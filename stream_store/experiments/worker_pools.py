"""Calls one function in local processes or on Ray. A worker that dies gives a `Failure`.

Both pools have a `size`, which is the number of threads that may be inside `call` at once.
"""

import gc
import importlib
import os
import queue
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from stream_store._util.devices import usable_cores
from stream_store._util.errors import first_line
from stream_store._util.messages import logger
from stream_store._util.processes import start_process_pool
from stream_store._util.ray_cluster import connect
from stream_store.experiments.failure import Failure

MAX_RAY_RETRIES = 5  # Ray runs a job again this often if its worker dies.
DEFAULT_RAY_JOBS = 500  # The number of jobs that are sent to a cluster at once.

_early_processes: list[tuple[int, Any]] = []  # Each is a number of threads and a loky executor.


@contextmanager
def processes_started_early(jobs: int, threads: int, modules: list[str]) -> Iterator[None]:
    """Starts the processes of a later `LocalPool`, which import `modules` in the meantime.

    Importing torch takes seconds. Without this, the workers would begin only after their parent.
    Processes that no pool has taken by the end, because no job was needed, are killed.
    """
    try:
        for _ in range(_pool_size(jobs, threads)):
            process = start_process_pool(1, threads)
            _early_processes.append((threads, process))
            process.submit(_import_modules, modules)
        yield
    finally:
        while _early_processes:
            _early_processes.pop()[1].shutdown(kill_workers=True)


def _import_modules(modules: list[str]) -> None:
    # Modules are never garbage. Not scanning them shortens both the imports and the worker's exit.
    gc.disable()
    try:
        with suppress(ImportError):  # The parent reports which extra is missing.
            for name in modules:
                importlib.import_module(name)
    finally:
        gc.freeze()
        gc.enable()


def _pool_size(jobs: int, threads: int) -> int:
    return min(jobs, max(usable_cores() // threads, 1))


class LocalPool:
    """Local processes. Each has its own loky executor, because a dead process breaks one."""

    def __init__(self, function: Callable[..., Any], jobs: int, threads: int) -> None:
        self.size = _pool_size(jobs, threads)
        if self.size < jobs:
            logger.info(f"There are {usable_cores()} cores, so jobs run {self.size} at a time.")
        self._function, self._threads = function, threads
        self._all: list[Any] = []
        self._idle: queue.LifoQueue[Any] = queue.LifoQueue()
        for _ in range(self.size):
            self._idle.put(self._start_process())

    def call(self, needs_gpu: bool, *arguments: Any) -> Any:
        """Calls the function in an idle process, and waits for its result."""
        import loky

        process = self._idle.get()
        try:
            return process.submit(self._function, *arguments).result()
        except loky.BrokenProcessPool:
            process = self._start_process()
            return Failure("its process died. It may have run out of memory; try fewer jobs.")
        finally:
            self._idle.put(process)

    def close(self) -> None:
        """Kills the processes if any is busy. Idle ones exit by themselves, within a second."""
        busy = self._idle.qsize() < self.size
        for process in self._all:
            process.shutdown(wait=busy, kill_workers=busy)

    def _start_process(self) -> Any:
        if _early_processes and _early_processes[-1][0] == self._threads:
            process = _early_processes.pop()[1]
        else:
            process = start_process_pool(1, self._threads)
        self._all.append(process)
        return process


class RayPool:
    """A Ray cluster, on which each call is one task."""

    def __init__(
        self, function: Callable[..., Any], jobs: int | None, threads: int, address: str | None
    ) -> None:
        self._owns_connection = connect(address)
        import ray

        self.size, self._threads = jobs or DEFAULT_RAY_JOBS, threads
        # A process keeps the first GPU that it uses, so each GPU job needs a new one. Ray accepts
        # `max_calls` only here, and not through `.options()`.
        shared: dict[str, Any] = {"num_cpus": threads, "max_retries": MAX_RAY_RETRIES}
        self._cpu_task = ray.remote(**shared)(function)
        self._gpu_task = ray.remote(**shared, num_gpus=1, max_calls=1)(function)
        self._running: set[Any] = set()
        self._nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        # A cluster that we did not start may add nodes on demand.
        self._may_grow = bool(address or os.environ.get("RAY_ADDRESS")) or not self._owns_connection

    def call(self, needs_gpu: bool, *arguments: Any) -> Any:
        """Calls the function on a node with enough resources, and waits for its result."""
        import ray

        needs = {"CPU": self._threads, "GPU": int(needs_gpu)}
        fits = any(all(node.get(k, 0) >= n for k, n in needs.items()) for node in self._nodes)
        if not fits and not self._may_grow:  # Ray itself would wait for ever.
            return Failure(f"no node of the Ray cluster has {needs}.")
        reference = (self._gpu_task if needs_gpu else self._cpu_task).remote(*arguments)
        self._running.add(reference)
        try:
            return ray.get(reference)
        except ray.exceptions.RayError as error:
            return Failure(f"Ray failed: {first_line(error)}")
        finally:
            self._running.discard(reference)

    def close(self) -> None:
        """Cancels the running tasks, and disconnects unless the program had its own connection."""
        import ray

        for reference in list(self._running):
            ray.cancel(reference, force=True)
        if self._owns_connection:
            ray.shutdown()
