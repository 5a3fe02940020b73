"""Makes shards on Ray Data: one model an actor, each writing to the store's shared folder."""

import logging
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from stream_store._util.errors import StreamStoreError, first_line
from stream_store._util.ray_cluster import connect
from stream_store._util.seeding import Indices
from stream_store.prepare.encoders.trial import Trial
from stream_store.prepare.engines.base import Advance, Job, items_to_try
from stream_store.prepare.engines.ray_layout import choose_device, lay_out
from stream_store.prepare.engines.worker import Worker
from stream_store.prepare.opening import open_dataset
from stream_store.prepare.sources.base import Rows
from stream_store.prepare.work import Piece, Work
from stream_store.store.layout import feature_set_path

RESTARTS = 5  # of one actor


class RayEngine:
    """An `Engine` with an actor for each GPU or node."""

    def __init__(self, job: Job) -> None:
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
        self._trial: Trial | None = None

    def try_out(self, rows: Rows) -> Trial:
        import ray

        task = ray.remote(**self._resources)(_try_out)
        items = items_to_try(rows)
        self._trial = _reported(lambda: ray.get(task.remote(self._job, self._device, items)))
        return self._trial

    def run(self, work: Work, pieces: list[Piece], advance: Advance) -> None:
        import ray.data

        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = context.print_on_execution_start = False
        logging.getLogger("ray.data").setLevel(logging.CRITICAL)
        shards = ray.data.from_items([p._asdict() for p in pieces], override_num_blocks=len(pieces))
        made = shards.map_batches(
            _ShardActor,
            fn_constructor_args=(
                self._job,
                self._device,
                self._threads,
                work.folder,
                work.origins,
                self._trial,
            ),
            batch_size=1,
            compute=ray.data.ActorPoolStrategy(size=min(self._actors, len(pieces))),
            max_restarts=RESTARTS,
            max_task_retries=RESTARTS,
            **self._resources,
        )

        def consume() -> None:
            with redirect_stdout(sys.stderr):
                for batch in made.iter_batches(batch_size=None, prefetch_batches=0):
                    for error in filter(None, batch["error"]):
                        raise StreamStoreError(str(error))
                    advance(int(batch["rows"].sum()))

        _reported(consume)

    def close(self) -> None:
        import ray

        if self._ours:
            ray.shutdown()


class _ShardActor:
    def __init__(
        self, job: Job, device: str, threads: int, folder: Path, origins: Indices, trial: Trial
    ) -> None:
        self._job, self._device, self._threads, self._folder = job, device, threads, folder
        self._origins, self._trial = origins, trial
        self._ready: tuple[Work, Worker] | None = None

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        piece = Piece(str(batch["split"][0]), int(batch["start"][0]), int(batch["stop"][0]))
        try:
            work, worker = self._ready = self._ready or self._set_up()
            worker.make(work, piece, work.items(piece), lambda _: None)
        except (StreamStoreError, OSError) as error:  # as data, so that it stays one message
            return {"rows": [0], "error": [str(error)]}
        return {"rows": [work.count(piece)], "error": [""]}

    def _set_up(self) -> tuple[Work, Worker]:
        job = self._job
        if not self._folder.is_dir():
            raise StreamStoreError(
                f"a Ray worker cannot see {self._folder}. Share the store's folder."
            )
        encoder = job.encoder(self._device)
        opened = open_dataset(job.request)
        path = feature_set_path(job.request.root, job.name)
        work = Work(path, opened, encoder.metadata, self._trial.features.shape[1:], self._origins)
        if work.folder != self._folder:
            raise StreamStoreError(
                "a Ray worker has other data, code, weights or libraries than this machine."
            )
        self._trial.check_copy(encoder)
        return work, Worker(encoder, self._threads)


def _try_out(job: Job, device: str, items: list[Any]) -> Trial:
    return Trial.of(job.encoder(device), job.settings.title(), items)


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
