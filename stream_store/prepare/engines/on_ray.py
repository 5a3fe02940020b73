"""Makes shards with Ray Data. Each actor holds one model and writes to the shared store.

`ray_address` defaults to `$RAY_ADDRESS`, or else to a new cluster on this machine's loopback
interface. `ray_actors` defaults to one for each GPU, or one for each node without GPUs.

Each actor gets a GPU and a share of its node's CPUs, and starts its own workers. An actor that dies
is restarted. The features equal those of a local build apart from rounding, which depends on the
number of threads. A worker that has other data, weights or code, or that cannot see the store,
stops the build. A user's class must be in a module on the shared file system, and not in a
notebook.

Ray chooses each actor's GPU, so `device: cuda:N` is refused, except for `cuda:0` on a cluster with
one GPU. To use only some GPUs, set `CUDA_VISIBLE_DEVICES` where the cluster starts.
"""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from stream_store._util.errors import StreamStoreError, first_line
from stream_store._util.ray_cluster import connect
from stream_store._util.seeding import Indices
from stream_store._util.text import format_count
from stream_store.prepare.encoders.interface import Advance
from stream_store.prepare.encoders.self_check import SelfCheck
from stream_store.prepare.engines.base import ExtractionJob, load_self_check_items
from stream_store.prepare.engines.device_loop import DeviceLoop, GroupQueue
from stream_store.prepare.engines.ray_layout import choose_actor_layout, choose_device
from stream_store.prepare.engines.throughput import DeviceUsage
from stream_store.prepare.opening import open_dataset
from stream_store.prepare.parallel.pool import chunked
from stream_store.prepare.shard_plan import ShardGroup, ShardPlan
from stream_store.prepare.sources.base import Rows
from stream_store.store.layout import feature_set_path

MAX_ACTOR_RESTARTS = 5
MIN_TASKS_PER_GPU = 4  # With several tasks each, all GPUs finish at about the same time.
MAX_GROUPS_PER_TASK = 16


class RayEngine:
    """An `Engine` with an actor for each GPU or node."""

    _self_check: SelfCheck

    def __init__(self, job: ExtractionJob) -> None:
        self._job = job
        self._owns_connection = connect(job.execution.ray_address)
        import ray

        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        requested = job.execution.device if job.settings.uses_device() else "cpu"
        try:
            self._device = choose_device(nodes, requested, sys.platform)
            layout = choose_actor_layout(nodes, self._device == "cuda", job.execution.ray_actors)
        except StreamStoreError:
            self.close()
            raise
        self._actors = layout.actors
        self._cores = max(layout.cpus, 1)
        self._resources: dict[str, Any] = {"num_cpus": layout.cpus, "num_gpus": layout.gpus}

    def run_self_check(self, rows: Rows) -> SelfCheck:
        import ray

        task = ray.remote(**self._resources)(_run_self_check)
        items = load_self_check_items(rows)
        with _translate_ray_errors():
            self._self_check = ray.get(task.remote(self._job, self._device, items))
        self._job = self._job.with_precision(self._self_check.metadata.get("precision"))
        return self._self_check

    def start(self, groups: int) -> str:
        self._actors = min(self._actors, groups)
        return f"{self._device}, with {format_count(self._actors, 'Ray actor', 'Ray actors')}"

    def run(self, plan: ShardPlan, groups: list[ShardGroup], advance: Advance) -> list[DeviceUsage]:
        import ray.data

        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = context.print_on_execution_start = False
        logging.getLogger("ray.data").setLevel(logging.CRITICAL)
        # An actor overlaps its work only within one task, so a GPU gets several groups at a time.
        size = 1 if self._device == "cpu" else len(groups) // (MIN_TASKS_PER_GPU * self._actors)
        tasks = list(chunked(groups, min(max(size, 1), MAX_GROUPS_PER_TASK)))
        setup = _ActorSetup(
            self._job, self._device, self._cores, self._self_check, plan.folder, plan.origins, tasks
        )
        # `ray.data.range` would need a free CPU, but the actors may hold all of them.
        task_indices = ray.data.from_items(list(range(len(tasks))), override_num_blocks=len(tasks))
        results = task_indices.map_batches(
            _ShardActor,
            fn_constructor_args=(setup,),
            batch_size=1,
            compute=ray.data.ActorPoolStrategy(size=self._actors),
            max_restarts=MAX_ACTOR_RESTARTS,
            max_task_retries=MAX_ACTOR_RESTARTS,
            **self._resources,
        )
        usages: list[DeviceUsage] = []
        with _translate_ray_errors(), redirect_stdout(sys.stderr):
            for batch in results.iter_batches(batch_size=None, prefetch_batches=0):
                if errors := [error for error in batch["error"] if error]:
                    raise StreamStoreError(str(errors[0]))
                advance(int(batch["rows"].sum()))
                usages += map(DeviceUsage, *(batch[key] for key in DeviceUsage._fields))
        return usages

    def close(self) -> None:
        import ray

        if self._owns_connection:
            ray.shutdown()


@dataclass(frozen=True)
class _ActorSetup:
    """What every actor is given when it starts. A task is then only an index into `tasks`."""

    job: ExtractionJob
    device: str
    cores: int
    self_check: SelfCheck
    folder: Path
    origins: Indices
    tasks: list[list[ShardGroup]]


class _ShardActor:
    """Holds one copy of the encoder. Its worker processes end when it does."""

    def __init__(self, setup: _ActorSetup) -> None:
        self._setup = setup
        self._loaded: tuple[ShardPlan, DeviceLoop] | None = None

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        groups = self._setup.tasks[int(batch["item"][0])]
        try:
            self._loaded = self._loaded or self._load()
            plan, loop = self._loaded
            queue = GroupQueue(plan, groups, in_order=False)  # One thread reads in order anyway.
            usage = loop.run(queue, advance=lambda rows: None)
            result = {"rows": sum(map(plan.count, groups)), "error": "", **usage._asdict()}
        except (StreamStoreError, OSError) as error:
            self._loaded = None
            # The error is returned as data, so that Ray adds no traceback to its message.
            result = {"rows": 0, "error": str(error), **DeviceUsage(0.0, 0.0, 0)._asdict()}
        return {key: [value] for key, value in result.items()}

    def _load(self) -> tuple[ShardPlan, DeviceLoop]:
        setup = self._setup
        job = setup.job
        if not setup.folder.is_dir():
            raise StreamStoreError(
                f"a Ray worker cannot see {setup.folder}. Share the store's folder."
            )
        encoder = job.encoder(setup.device)
        opened = open_dataset(job.request, job.execution.workers, check_files=False)
        path = feature_set_path(job.request.root, job.name)
        self_check = replace(setup.self_check, metadata=encoder.metadata)
        plan = ShardPlan(path, opened, self_check, setup.origins)
        if plan.folder != setup.folder:
            raise StreamStoreError(
                "a Ray worker has other data, code, weights or libraries than this machine."
            )
        setup.self_check.check_copy(encoder)
        pool = job.worker_pool(encoder, setup.self_check, setup.device, setup.cores)
        rows = sum(plan.count(group) for groups in setup.tasks for group in groups)
        return plan, DeviceLoop(encoder, pool, rows)


def _run_self_check(job: ExtractionJob, device: str, items: list[Any]) -> SelfCheck:
    return job.load_checked_encoder(device, items)[1]


@contextmanager
def _translate_ray_errors() -> Iterator[None]:
    """Turns Ray's errors into a `StreamStoreError` with a short message."""
    from ray.exceptions import RayError

    try:
        yield
    except RayError as error:
        cause = getattr(error, "cause", None)
        if isinstance(cause, StreamStoreError):
            raise cause from None
        raise StreamStoreError(
            f"Ray failed: {first_line(cause or error)} Finished shards are kept; run this again."
        ) from error
