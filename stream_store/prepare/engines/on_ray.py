"""Makes shards on Ray Data: one model an actor, each writing to the store's shared folder."""

import logging
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from stream_store._util.errors import StreamStoreError, first_line
from stream_store._util.ray_cluster import connect
from stream_store._util.seeding import Indices
from stream_store._util.text import format_count
from stream_store.prepare.encoders.interface import Advance
from stream_store.prepare.encoders.self_check import SelfCheck
from stream_store.prepare.engines.base import ExtractionJob, items_to_try
from stream_store.prepare.engines.device_loop import DeviceLoop, GroupQueue
from stream_store.prepare.engines.ray_layout import choose_device, lay_out
from stream_store.prepare.engines.throughput import DeviceUsage
from stream_store.prepare.opening import open_dataset
from stream_store.prepare.parallel.pool import chunked
from stream_store.prepare.shard_plan import ShardGroup, ShardPlan
from stream_store.prepare.sources.base import Rows
from stream_store.store.layout import feature_set_path

RESTARTS = 5  # of one actor
TASKS_PER_GPU = 4  # Each GPU gets at least this many tasks, so that all finish together.
MAX_GROUPS_PER_TASK = 16


class RayEngine:
    """An `Engine` with an actor for each GPU or node."""

    def __init__(self, job: ExtractionJob) -> None:
        self._job = job
        self._ours = connect(job.execution.ray_address)
        import ray

        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        asked = job.execution.device if job.settings.uses_device() else "cpu"
        try:
            self._device = choose_device(nodes, asked, sys.platform)
            wants_gpu = self._device == "cuda"
            self._actors, cpus, gpus = lay_out(nodes, wants_gpu, job.execution.ray_actors)
        except StreamStoreError:
            self.close()
            raise
        self._threads = max(cpus, 1)
        self._resources: dict[str, Any] = {"num_cpus": cpus, "num_gpus": gpus}
        self._trial: SelfCheck | None = None

    def try_out(self, rows: Rows) -> SelfCheck:
        import ray

        task = ray.remote(**self._resources)(_try_out)
        items = items_to_try(rows)
        trial: SelfCheck = _reported(lambda: ray.get(task.remote(self._job, self._device, items)))
        self._trial, self._job = trial, self._job.at_precision(trial.metadata.get("precision"))
        return trial

    def start(self, groups: int) -> str:
        self._actors = min(self._actors, groups)
        return f"{self._device}, with {format_count(self._actors, 'Ray actor', 'Ray actors')}"

    def run(self, work: ShardPlan, groups: list[ShardGroup], advance: Advance) -> list[DeviceUsage]:
        import ray.data

        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = context.print_on_execution_start = False
        logging.getLogger("ray.data").setLevel(logging.CRITICAL)
        # An actor overlaps its work only within one task, so a GPU gets several groups at a time.
        size = 1 if self._device == "cpu" else len(groups) // (TASKS_PER_GPU * self._actors)
        tasks = list(chunked(groups, min(max(size, 1), MAX_GROUPS_PER_TASK)))
        rows = sum(map(work.count, groups))
        assert self._trial
        setup = _Setup(
            self._job,
            self._device,
            self._threads,
            self._trial,
            work.folder,
            work.origins,
            tasks,
            rows,
        )
        # `ray.data.range` would need a free CPU, but the actors may hold all of them.
        numbers = ray.data.from_items(list(range(len(tasks))), override_num_blocks=len(tasks))
        made = numbers.map_batches(
            _ShardActor,
            fn_constructor_args=(setup,),
            batch_size=1,
            compute=ray.data.ActorPoolStrategy(size=self._actors),
            max_restarts=RESTARTS,
            max_task_retries=RESTARTS,
            **self._resources,
        )

        def consume() -> list[DeviceUsage]:
            usages: list[DeviceUsage] = []
            with redirect_stdout(sys.stderr):
                for batch in made.iter_batches(batch_size=None, prefetch_batches=0):
                    for error in filter(None, batch["error"]):
                        raise StreamStoreError(str(error))
                    advance(int(batch["rows"].sum()))
                    usages += map(DeviceUsage, *(batch[key] for key in DeviceUsage._fields))
            return usages

        return _reported(consume)

    def close(self) -> None:
        import ray

        if self._ours:
            ray.shutdown()


@dataclass(frozen=True)
class _Setup:
    """What every actor is given when it starts. A task is then only an index into `tasks`."""

    job: ExtractionJob
    device: str
    cores: int
    trial: SelfCheck
    folder: Path
    origins: Indices
    tasks: list[list[ShardGroup]]
    rows: int


class _ShardActor:
    """Holds one copy of the encoder. Its worker processes end when it does."""

    def __init__(self, setup: _Setup) -> None:
        self._setup = setup
        self._ready: tuple[ShardPlan, DeviceLoop] | None = None

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        groups = self._setup.tasks[int(batch["item"][0])]
        try:
            work, loop = self._ready = self._ready or self._load()
            queue = GroupQueue(work, groups, in_order=False)  # One thread reads in order anyway.
            usage, rows, message = loop.run(queue, int), sum(map(work.count, groups)), ""
        except (StreamStoreError, OSError) as error:  # as data, so that it stays one message
            usage, rows, message, self._ready = DeviceUsage(0.0, 0.0, 0), 0, str(error), None
        result = {"rows": rows, "error": message, **usage._asdict()}
        return {key: [value] for key, value in result.items()}

    def _load(self) -> tuple[ShardPlan, DeviceLoop]:
        setup, job = self._setup, self._setup.job
        if not setup.folder.is_dir():
            raise StreamStoreError(
                f"a Ray worker cannot see {setup.folder}. Share the store's folder."
            )
        encoder = job.encoder(setup.device)
        opened = open_dataset(job.request, job.execution.workers, check_files=False)
        path = feature_set_path(job.request.root, job.name)
        work = ShardPlan(
            path, opened, replace(setup.trial, metadata=encoder.metadata), setup.origins
        )
        if work.folder != setup.folder:
            raise StreamStoreError(
                "a Ray worker has other data, code, weights or libraries than this machine."
            )
        setup.trial.check_copy(encoder)
        pool = job.worker_pool(encoder, setup.trial, setup.device, setup.cores)
        return work, DeviceLoop(encoder, pool, setup.rows)


def _try_out(job: ExtractionJob, device: str, items: list[Any]) -> SelfCheck:
    return job.checked_encoder(device, items)[1]


def _reported(call: Callable[[], Any]) -> Any:
    from ray.exceptions import RayError

    try:
        return call()
    except RayError as error:
        cause = getattr(error, "cause", None)
        if isinstance(cause, StreamStoreError):
            raise cause from None
        raise StreamStoreError(
            f"Ray failed: {first_line(cause or error)} Finished shards are kept; run this again."
        ) from error
