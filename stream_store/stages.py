"""The functions that the scripts in `pipeline/` call. Users copy those, so these are public."""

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
from stream_store._util.registry import add_import_folder
from stream_store.api import Store
from stream_store.prepare import extraction
from stream_store.prepare.concepts import ConceptSettings, build_concepts
from stream_store.prepare.fetch import fetch
from stream_store.prepare.settings import DatasetSettings, resolve_mirror
from stream_store.prepare.sources import built_in_source
from stream_store.prepare.user_data.location import receipt
from stream_store.project import scanning
from stream_store.project.dvc_cache import cached_output
from stream_store.project.dvc_lock import DvcLock
from stream_store.project.params import Params
from stream_store.project.plan import PLAN, code_path, read_plan, receipt_path, update_plan
from stream_store.project.stage_inputs import PARAMS, code_hashes, project_folder, stage_inputs
from stream_store.project.template import enable_git_in_dvc, run_dvc
from stream_store.store.layout import feature_set_path, network_path
from stream_store.store.staging import clear_staging, exclusive_build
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


def run(stage: Callable[..., None]) -> None:
    """Calls a `stage` with the script's arguments. A user's mistake prints no traceback."""
    # The project's own train.py or report.py must not be hidden by the scripts of those names.
    add_import_folder(Path.cwd())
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
    update_plan(root, Params.read(PARAMS))
    (root / "features").mkdir(parents=True, exist_ok=True)
    enable_git_in_dvc(Path())


def catch_up(root: Path) -> None:
    """Runs the stages that `plan` has just added, and records their names under `root`."""
    if added := read_plan()["added"]:
        # Their upstream stages are not run, because this stage holds a lock on those.
        run_dvc(Path(), "repro", "--single-item", *added)
    write_json(root / ".caught-up", added)


def download(root: Path, dataset: str) -> None:
    """Fetches a `dataset`, and writes a receipt under `root`. The files stay out of DVC."""
    _write_receipt(root, dataset, _stage_settings("download", dataset))


def scan(root: Path, dataset: str) -> None:
    """Writes a checksum of the user's own `dataset` under `root`.

    If its files are absent, as in a co-author's clone, the recorded checksum is kept. The features
    that were made from it then stay up to date.
    """
    planned, output = read_plan(), receipt_path(root, dataset)
    if dataset not in planned["each"]["scan"]:
        if not output.exists():
            _write_receipt(root, dataset, _stage_settings("scan", dataset))
        return
    settings = DatasetSettings.parse(planned["scan"][dataset]["dataset"], str(PLAN))
    location = str(settings.path)
    if scanning.has_files(location):
        scanning.warn_if_written_by_stage(dataset, location)
        write_json(output, scanning.current_receipt(root, dataset, settings))
    elif DvcLock().has_output(output):
        summary = f"{dataset}: no files are at {location}, so its stored features are used."
        warn("files-absent", summary, "If you moved the files, correct `path` in params.yaml.")
    else:
        advice = "Put the files there, or get the features with `dvc pull`."
        raise scanning.missing_files_error(dataset, location, advice)


def hash_code(root: Path, name: str) -> None:
    """Hashes the user's code behind the feature set `name`, so that an edit rebuilds it.

    The output under `root` replaces the receipt as the next stage's input, so it has its hash too.
    """
    planned = read_plan()
    if name in planned["each"]["hash-code"]:
        write_json(code_path(root, name), code_hashes(root, planned["hash-code"][name]))
    elif not code_path(root, name).exists():
        write_json(code_path(root, name), None)


def train(root: Path, name: str) -> None:
    """Trains the network behind the feature set `name`, in the store at `root`."""
    from stream_store.project.preflight import check_before_extraction

    if settings := _stage_settings("train", name):
        check_before_extraction(root, name, read_plan(), Params.read(PARAMS).execution())
        extraction.train_network(name, *stage_inputs(root, settings))
    else:
        write_bytes(network_path(root, name), b"")


def extract(root: Path, name: str) -> None:
    """Builds the feature set `name` in the store at `root`."""
    from stream_store.project.preflight import check_before_extraction

    metrics = {}
    if settings := _stage_settings("extract", name):
        execution = Params.read(PARAMS).execution()
        check_before_extraction(root, name, read_plan(), execution)
        started = time.perf_counter()
        with cached_output(feature_set_path(root, name)) as previous:
            request, encoder = stage_inputs(root, settings)
            # The shards are kept, because DVC deletes the set if it is killed while hashing it.
            features = extraction.extract(
                name, request, encoder, execution, keep_shards=True, replaces=previous
            )
        seconds = round(time.perf_counter() - started, 2)
        metrics = {"rows": len(features.train) + len(features.test), "seconds": seconds}
    else:
        feature_set_path(root, name).mkdir()
    write_json(root / "metrics" / f"{name}.json", metrics)


def concepts(root: Path) -> None:
    """Builds the chosen streams' concept tables in the store at `root`."""
    (root / "concepts").mkdir(exist_ok=True)
    write_bytes(root / "concepts" / ".keep", b"")  # DVC warns if an output is empty.
    for name, entry in read_plan()["concepts"].items():
        settings = ConceptSettings.parse(entry, str(PLAN))
        feature_sets = [Store(root)[set_name] for set_name in settings.features]
        table = build_concepts(root, name, settings, feature_sets, Params.read(PARAMS).device)
        logger.info(f"{name}: {len(table.concepts)} classes, hash {table.hash[:12]}")


def sequences(root: Path) -> None:
    """Writes a lock file under `root` for each chosen stream and seed."""
    planned = read_plan()
    _remove_placeholders(root, planned)
    for name in planned["each"]["extract"]:
        path = feature_set_path(root, name)
        with suppress(StreamStoreError), exclusive_build(path):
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
            tasks = "endless" if stream.endless else len(stream)
            logger.info(f"{name}, seed {seed}: {tasks} tasks")


def experiments(root: Path) -> None:
    """Compares the listed experiments, and writes their scores, curves and table under `root`."""
    from stream_store.analysis.comparison import compare
    from stream_store.analysis.comparison.metric_files import write_metric_files
    from stream_store.experiments.comparison import describe_failure
    from stream_store.experiments.executors import ExecutorSettings
    from stream_store.experiments.planning import MethodError

    planned = read_plan()
    params = Params.read(PARAMS)
    folder = root / "experiments"
    streams = _load_streams(root, planned["sequences"]["seeds"])
    methods = []
    # The plan's keys are sorted, so the user's order has to come from params.yaml.
    positions = {title: position for position, title in enumerate(params.experiments)}
    for title in sorted(planned["experiments"], key=lambda title: positions.get(title, 0)):
        method = planned["experiments"][title]
        wanted = method.get("streams") or list(streams)
        for name in sorted(set(wanted) - set(planned["sequences"]["recipes"])):
            summary = f"experiments.{title} skips {name}, which is not among the chosen `streams`."
            warn("stream-skipped", summary)
        if built := [name for name in wanted if name in streams]:
            methods.append(method | {"title": title, "streams": built})
    shutil.rmtree(folder / "paper", ignore_errors=True)
    write_bytes(folder / "paper" / ".keep", b"")
    if not methods:
        write_metric_files(folder, None)
        return
    executor = {key: getattr(params, key) for key in ExecutorSettings.model_fields}
    try:
        comparison = compare(streams, methods, folder=root, **executor)
    except MethodError as error:
        raise StreamStoreError(f"experiments.{error}") from None
    write_metric_files(folder, comparison)
    comparison.save(folder / "paper")
    logger.info(f"Wrote the table to {folder / 'paper'}")
    if failures := comparison["failures"]:
        raise StreamStoreError(f"experiments.{describe_failure(failures[0])}")


def report(root: Path) -> None:
    """Writes the HTML report on the chosen streams under `root`."""
    from stream_store.analysis.report import write_report

    planned = read_plan()
    write_bytes(root / "report" / ".keep", b"")
    if planned["report"] and (built := _load_streams(root, planned["sequences"]["seeds"][:1])):
        streams = [by_seed[0] for by_seed in built.values()]
        page = write_report(Store(root), root / "report" / "index.html", streams)[0]
        logger.info(f"Wrote {page}")


def _load_streams(root: Path, seeds: list[int]) -> dict[str, list[Stream]]:
    """Loads each chosen stream from its lock files, once for each distinct seed."""
    return {
        name: [Store(root).load(_lock_path(root, name, seed)) for seed in dict.fromkeys(seeds)]
        for name in read_plan()["sequences"]["recipes"]
        if seeds
    }


def _lock_path(root: Path, name: str, seed: int) -> Path:
    return root / "streams" / name / f"seed-{seed}.json"


def _stage_settings(group: str, key: str) -> dict[str, Any] | None:
    """Returns a stage's settings from the plan, or None if the stage is no longer needed.

    DVC requires outputs even from such a stage, so it has to write empty placeholders.
    """
    settings = read_plan()[group][key]
    if settings is None:
        logger.info(f"{key}: no chosen stream needs this any more; nothing to do.")
    return settings


def _write_receipt(root: Path, dataset: str, settings: dict[str, Any] | None) -> None:
    content = None
    if settings:
        dataset_settings = DatasetSettings.parse(settings["dataset"], str(PLAN))
        mirror = resolve_mirror(None, settings.get("mirror"), project_folder())
        if built_in_source(dataset_settings.source_name(dataset)):
            content = fetch(project_folder() / root, dataset, dataset_settings, mirror).receipt
        else:
            content = receipt(dataset_settings) if dataset_settings.path else {}
    write_json(receipt_path(root, dataset), content)


def _remove_placeholders(root: Path, planned: dict[str, Any]) -> None:
    """Removes the empty outputs of the stages that are no longer needed."""

    def dropped(group: str) -> list[str]:
        return [key for key, settings in planned.get(group, {}).items() if settings is None]

    for name in dropped("extract"):
        with suppress(OSError):  # Only an empty folder can be removed.
            feature_set_path(root, name).rmdir()
            (root / "metrics" / f"{name}.json").unlink()
    placeholders = [network_path(root, name) for name in dropped("train")]
    placeholders += [code_path(root, name) for name in dropped("hash-code")]
    placeholders += [receipt_path(root, name) for name in dropped("download") + dropped("scan")]
    for path in placeholders:
        if path.exists() and path.read_bytes() in (b"", b"null\n"):
            path.unlink()
