"""What the scripts in `pipeline/` call. Users' projects hold copies of those, so this is public."""

import json
import os
import shutil
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from stream_store._util.errors import StreamStoreError
from stream_store._util.files import write_bytes, write_json
from stream_store._util.messages import QUIET_VARIABLE, command_line_output, logger, warn
from stream_store._util.registry import search_in
from stream_store.api import Store
from stream_store.prepare import extraction
from stream_store.prepare.concepts import ConceptSettings, build_concepts
from stream_store.prepare.download import sha256_of
from stream_store.prepare.encoders import encoder_settings
from stream_store.prepare.encoders.base import EncoderSettings
from stream_store.prepare.fetch import fetch
from stream_store.prepare.opening import DatasetRequest
from stream_store.prepare.settings import DatasetSettings, mirror_folder
from stream_store.prepare.sources import SOURCES
from stream_store.prepare.user_data.location import receipt
from stream_store.project.catch_up import remove_stand_ins
from stream_store.project.dvc_cache import last_recorded
from stream_store.project.params import Params
from stream_store.project.plan import PLAN, code_path, read_plan, receipt_path, update_plan
from stream_store.project.template import adopt_git, run_dvc
from stream_store.store.layout import feature_set_path, network_path
from stream_store.store.staging import clear_staging, sole_builder
from stream_store.streams.stream import Stream

__all__ = [
    "catch_up",
    "concepts",
    "download",
    "experiments",
    "extract",
    "hash_code",
    "plan",
    "report",
    "run",
    "scan",
    "sequences",
    "train",
]

_PARAMS = Path("params.yaml")


def run(stage: Callable[..., None]) -> None:
    """Calls a `stage` with the script's arguments. A user's mistake is one message."""
    # The project's own train.py or report.py must not be hidden by the scripts of those names.
    search_in(Path.cwd())
    sys.path.append(sys.path.pop(0))
    try:
        with command_line_output(quiet=bool(os.environ.get(QUIET_VARIABLE))):
            stage(Path(sys.argv[1]), *sys.argv[2:])
    except (StreamStoreError, OSError) as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def plan(root: Path) -> None:
    """Writes pipeline/plan.yaml from params.yaml, for the store at `root`."""
    update_plan(root, Params.read(_PARAMS))
    (root / "features").mkdir(parents=True, exist_ok=True)
    adopt_git(Path())


def catch_up(root: Path) -> None:
    """Runs the stages that `plan` has just added, and notes them under `root`."""
    if added := read_plan()["added"]:
        # Alone, since this stage holds a lock on what lies upstream of them.
        run_dvc(Path(), "repro", "--single-item", *added)
    write_json(root / ".caught-up", added)


def download(root: Path, dataset: str) -> None:
    """Fetches a `dataset`, and writes a receipt under `root`. The files stay out of DVC."""
    _write_receipt(root, dataset, _settings("download", dataset))


def scan(root: Path, dataset: str) -> None:
    """Writes a checksum of the user's own `dataset` under `root`."""
    _write_receipt(root, dataset, _settings("scan", dataset))


def hash_code(root: Path, name: str) -> None:
    """Hashes the user's code behind the feature set `name`, so that an edit rebuilds it.

    The hash goes under `root`, with that of the dataset's receipt, whose place it takes.
    """
    planned = read_plan()
    if name in planned["each"]["hash-code"]:
        request, encoder = _job(root, planned["hash-code"][name])
        source = request.settings.source_of(request.name)
        own = SOURCES.code_hash(source) if source and not request.published else None
        files = sha256_of(receipt_path(root, request.name))
        write_json(
            code_path(root, name), {"files": files, "source": own, "encoder": encoder.code()}
        )
    elif not code_path(root, name).exists():
        write_json(code_path(root, name), None)


def train(root: Path, name: str) -> None:
    """Trains the network behind the feature set `name`, in the store at `root`."""
    if settings := _settings("train", name):
        extraction.train_network(name, *_job(root, settings))
    else:
        write_bytes(network_path(root, name), b"")


def extract(root: Path, name: str) -> None:
    """Builds the feature set `name` in the store at `root`."""
    metrics = {}
    if settings := _settings("extract", name):
        started, params = time.perf_counter(), Params.read(_PARAMS)
        with last_recorded(feature_set_path(root, name)) as earlier:
            # DVC deletes the set if it is killed while hashing it, so the shards outlive the stage.
            features = extraction.extract(
                name, *_job(root, settings), params.execution(), keep_shards=True, replaces=earlier
            )
        seconds = round(time.perf_counter() - started, 2)
        metrics = {"rows": len(features.train) + len(features.test), "seconds": seconds}
    else:
        feature_set_path(root, name).mkdir()
    write_json(root / "metrics" / f"{name}.json", metrics)


def concepts(root: Path) -> None:
    """Builds the chosen streams' concept tables in the store at `root`."""
    (root / "concepts").mkdir(exist_ok=True)
    write_bytes(root / "concepts" / ".keep", b"")  # DVC warns of an empty output
    for name, given in read_plan()["concepts"].items():
        settings = ConceptSettings.parse(given, str(PLAN))
        sets = [Store(root)[each] for each in settings.features]
        table = build_concepts(root, name, settings, sets, Params.read(_PARAMS).device)
        logger.info(f"{name}: {len(table.concepts)} classes, hash {table.hash[:12]}")


def sequences(root: Path) -> None:
    """Writes a lock file under `root` for each chosen stream and seed."""
    planned = read_plan()
    _remove_placeholders(root, planned)
    remove_stand_ins(planned["sequences"].get("stand_ins", []))
    for path in (feature_set_path(root, name) for name in planned["each"]["extract"]):
        with suppress(StreamStoreError), sole_builder(path):
            clear_staging(path)
    shutil.rmtree(root / "streams", ignore_errors=True)
    (root / "streams").mkdir()
    for name in planned["sequences"]["recipes"]:
        for seed in planned["sequences"]["seeds"]:
            try:
                stream = Store(root).stream(name, seed)
            except StreamStoreError as error:
                raise StreamStoreError(f"recipes.{name}: {error}") from None
            stream.save(_lock_path(root, name, seed))
            logger.info(
                f"{name}, seed {seed}: {'endless' if stream.endless else len(stream)} tasks"
            )


def experiments(root: Path) -> None:
    """Compares the listed experiments, and writes their scores, curves and table under `root`."""
    from stream_store.analysis.comparison import compare
    from stream_store.analysis.comparison.metric_files import write_metric_files
    from stream_store.experiments.comparison import describe_failure
    from stream_store.experiments.executors import ExecutorSettings
    from stream_store.experiments.planning import MethodError

    planned, params, folder = read_plan(), Params.read(_PARAMS), root / "experiments"
    streams, methods = _built(root, planned["sequences"]["seeds"]), []
    places = {title: place for place, title in enumerate(params.experiments)}  # the plan is sorted
    for title, given in sorted(planned["experiments"].items(), key=lambda e: places.get(e[0], 0)):
        wanted = given.get("streams") or list(streams)
        for name in sorted(set(wanted) - set(planned["sequences"]["recipes"])):
            summary = f"experiments.{title} skips {name}, which is not among the chosen `streams`."
            warn("stream-skipped", summary)
        if built := [name for name in wanted if name in streams]:
            methods.append(given | {"title": title, "streams": built})
    shutil.rmtree(folder / "paper", ignore_errors=True)
    write_bytes(folder / "paper" / ".keep", b"")
    if not methods:
        write_metric_files(folder, None)
        return
    executor = {key: getattr(params, key) for key in ExecutorSettings.model_fields}
    try:
        found = compare(streams, methods, folder=root, **executor)
    except MethodError as error:
        raise StreamStoreError(f"experiments.{error}") from None
    write_metric_files(folder, found)
    found.save(folder / "paper")
    logger.info(f"Wrote the table to {folder / 'paper'}")
    if failures := found["failures"]:
        raise StreamStoreError(f"experiments.{describe_failure(failures[0])}")


def report(root: Path) -> None:
    """Writes the page on the chosen streams under `root`."""
    from stream_store.analysis.report import write_report

    planned = read_plan()
    write_bytes(root / "report" / ".keep", b"")
    if planned["report"] and (built := _built(root, planned["sequences"]["seeds"][:1])):
        streams = [each[0] for each in built.values()]
        logger.info(
            f"Wrote {write_report(Store(root), root / 'report' / 'index.html', streams)[0]}"
        )


def _built(root: Path, seeds: list[int]) -> dict[str, list[Stream]]:
    """The chosen streams, from their lock files."""
    return {
        name: [Store(root).load(_lock_path(root, name, seed)) for seed in dict.fromkeys(seeds)]
        for name in read_plan()["sequences"]["recipes"]
        if seeds
    }


def _home() -> Path:
    """The project itself. `dvc exp run --temp` works in a copy that lacks downloads and mirrors."""
    here, home = Path.cwd(), Path(os.environ.get("DVC_ROOT", "."))
    repository = next((each for each in (here, *here.parents) if (each / ".dvc").is_dir()), here)
    found = home / here.relative_to(repository)
    return Path() if found.resolve() == here or not (found / _PARAMS).is_file() else found


def _lock_path(root: Path, name: str, seed: int) -> Path:
    return root / "streams" / name / f"seed-{seed}.json"


def _settings(group: str, key: str) -> dict[str, Any] | None:
    """None for a dropped stage. DVC insists on outputs, so it leaves empty placeholders."""
    settings = read_plan()[group][key]
    if settings is None:
        logger.info(f"{key}: no chosen stream needs this any more; nothing to do.")
    return settings


def _write_receipt(root: Path, dataset: str, settings: dict[str, Any] | None) -> None:
    found = None
    if settings:
        files = DatasetSettings.parse(settings["dataset"], str(PLAN))
        mirror = mirror_folder(None, settings.get("mirror"), _home())
        if DatasetRequest(root, dataset, files).published:
            found = fetch(_home() / root, dataset, files, mirror).receipt
        else:
            found = receipt(files) if files.path else {}
    write_json(receipt_path(root, dataset), found)


def _job(root: Path, settings: dict[str, Any]) -> tuple[DatasetRequest, EncoderSettings]:
    received = json.loads(receipt_path(root, settings["name"]).read_bytes())
    accepted = {"unofficial": received.get("unofficial"), "use": received.get("copy")}
    dataset = DatasetSettings.parse(settings["dataset"] | accepted, str(PLAN))
    mirror = mirror_folder(None, Params.read(_PARAMS).mirror, _home())
    encoder = encoder_settings(settings["encoder"], "params.yaml")
    return DatasetRequest(
        root, settings["name"], dataset, mirror, downloads=_home() / root
    ), encoder


def _remove_placeholders(root: Path, planned: dict[str, Any]) -> None:
    def dropped(group: str) -> list[str]:
        return [key for key, settings in planned.get(group, {}).items() if settings is None]

    for name in dropped("extract"):
        with suppress(OSError):  # only an empty folder can be removed
            feature_set_path(root, name).rmdir()
            (root / "metrics" / f"{name}.json").unlink()
    placeholders = [network_path(root, name) for name in dropped("train")]
    placeholders += [code_path(root, name) for name in dropped("hash-code")]
    placeholders += [receipt_path(root, name) for name in dropped("download") + dropped("scan")]
    for path in placeholders:
        if path.exists() and path.read_bytes() in (b"", b"null\n"):
            path.unlink()
