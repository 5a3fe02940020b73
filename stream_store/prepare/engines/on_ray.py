"""Makes shards on Ray Data: one model an actor, each writing to the store's shared folder."""

import atexit
import logging
import os
import secrets
import shutil
import sys
import tempfile
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from stream_store._util.errors import StreamStoreError, first_line, require_extra
from stream_store.prepare.encoders.trial import Trial
from stream_store.prepare.engines.base import Advance, Description, Job, items_to_try
from stream_store.prepare.engines.ray_layout import lay_out
from stream_store.prepare.engines.worker import Worker
from stream_store.prepare.opening import open_dataset
from stream_store.prepare.sources.base import Rows
from stream_store.prepare.work import Piece, Work
from stream_store.store.layout import feature_set_path

RESTARTS = 5  # of one actor


class RayEngine:
    """An `Engine` with an actor for each GPU or node."""

    def __init__(self, job: Job) -> None:
        require_extra("ray", "ray")
        self._job = job
        self._ours = _connect(job.execution.ray_address or os.environ.get("RAY_ADDRESS"))
        import ray

        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        wants_gpu = job.execution.device not in ("cpu", "mps") and job.settings.uses_device()
        try:
            self._actors, cpus, gpus = lay_out(nodes, wants_gpu, job.execution.ray_actors)
        except StreamStoreError:
            self.close()
            raise
        self._threads = max(cpus, 1)
        self._resources: dict[str, Any] = {"num_cpus": cpus, "num_gpus": gpus}
        self._trial: Trial | None = None
        # Ray shows an actor only the GPU that it was given.
        self._device = "cuda" if gpus else job.execution.device.replace("auto", "cpu")

    def describe(self, rows: Rows) -> Description:
        import ray

        task = ray.remote(**self._resources)(_try_out)
        items = items_to_try(rows)
        self._trial = _reported(lambda: ray.get(task.remote(self._job, self._device, items)))
        return Description.announce(self._trial)

    def run(self, work: Work, pieces: list[Piece], advance: Advance) -> None:
        import ray.data

        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = context.print_on_execution_start = False
        logging.getLogger("ray.data").setLevel(logging.CRITICAL)
        shards = ray.data.from_items([p._asdict() for p in pieces], override_num_blocks=len(pieces))
        made = shards.map_batches(
            _ShardActor,
            fn_constructor_args=(self._job, self._device, self._threads, work.folder, self._trial),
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
    def __init__(self, job: Job, device: str, threads: int, folder: Path, trial: Trial) -> None:
        self._job, self._device, self._threads, self._folder = job, device, threads, folder
        self._trial = trial
        self._ready: tuple[Work, Worker] | None = None

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        piece = Piece(str(batch["split"][0]), int(batch["start"][0]), int(batch["stop"][0]))
        try:
            work, worker = self._ready = self._ready or self._set_up()
            worker.make(work, piece, work.items(piece), lambda _: None)
        except (StreamStoreError, OSError) as error:  # as data, so that it stays one message
            return {"rows": [0], "error": [str(error)]}
        return {"rows": [piece.stop - piece.start], "error": [""]}

    def _set_up(self) -> tuple[Work, Worker]:
        job = self._job
        if not self._folder.is_dir():
            raise StreamStoreError(
                f"a Ray worker cannot see {self._folder}. Share the store's folder."
            )
        encoder = job.encoder(self._device)
        opened = open_dataset(job.request)
        path = feature_set_path(job.request.root, job.name)
        work = Work(path, opened, encoder.metadata, self._trial.features.shape[1:])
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


def _connect(address: str | None) -> bool:
    """Joins a cluster, or starts one that talks to nobody. False if the program has its own."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    if not address and "ray" not in sys.modules:
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # listen on loopback alone
    import ray

    if ray.is_initialized():
        return False
    quiet: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
    if address:
        try:
            ray.init(address, **quiet)
        except (ConnectionError, ValueError, RuntimeError) as error:
            raise StreamStoreError(f"cannot join Ray at {address}: {first_line(error)}") from None
        return True
    # Unless its home has this file, a new cluster queries cloud metadata services, even with
    # usage statistics off. Workers get the real home back, where the models are cached.
    home, environment = tempfile.mkdtemp(prefix="ray-home-"), {"HOME": str(Path.home())}
    atexit.register(shutil.rmtree, home, ignore_errors=True)
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))  # or it would go in that home
    Path(home, "ray_bootstrap_config.yaml").write_text("{}")
    os.environ["HOME"] = home
    try:
        ray.init("local", include_dashboard=False, runtime_env={"env_vars": environment}, **quiet)
    finally:
        os.environ.update(environment)
    return True
