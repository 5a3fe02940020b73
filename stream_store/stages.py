"""What the scripts in `pipeline/` call. Users' projects hold copies of those, so this is public."""

import json
import shutil
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from stream_store.api import Store
from stream_store.errors import StreamStoreError
from stream_store.files import write_bytes, write_json
from stream_store.prepare import extraction
from stream_store.prepare.concepts import ConceptSettings, build_concepts
from stream_store.prepare.fetch import fetch
from stream_store.prepare.networks import train_network
from stream_store.prepare.opening import Request
from stream_store.prepare.own.location import receipt
from stream_store.prepare.settings import DatasetSettings, EncoderSettings, mirror_folder
from stream_store.progress import note
from stream_store.project.params import Params
from stream_store.project.plan import PLAN, read_plan, receipt_path, update_plan
from stream_store.project.template import run_dvc
from stream_store.store.layout import feature_set_path, network_path
from stream_store.store.staging import clear_staging, sole_builder

__all__ = [
    "catch_up",
    "concepts",
    "download",
    "extract",
    "plan",
    "run",
    "scan",
    "sequences",
    "train",
]

_PARAMS = Path("params.yaml")


def run(stage: Callable[..., None]) -> None:
    """Calls a stage with the script's arguments. A user's mistake is one message."""
    try:
        stage(Path(sys.argv[1]), *sys.argv[2:])
    except (StreamStoreError, OSError) as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def plan(root: Path) -> None:
    update_plan(root, Params.read(_PARAMS))
    (root / "features").mkdir(parents=True, exist_ok=True)


def catch_up(root: Path) -> None:
    if added := read_plan()["added"]:
        # Alone, since this stage holds a lock on what lies upstream of them.
        run_dvc(Path(), "repro", "--single-item", *added)
    write_json(root / ".caught-up", added)


def download(root: Path, dataset: str) -> None:
    """The output is a receipt. The files stay out of DVC's cache and remotes."""
    _write_receipt(root, dataset, _settings("download", dataset))


def scan(root: Path, dataset: str) -> None:
    _write_receipt(root, dataset, _settings("scan", dataset))


def train(root: Path, name: str) -> None:
    if settings := _settings("train", name):
        train_network(name, *_job(root, settings))
    else:
        write_bytes(network_path(root, name), b"")


def extract(root: Path, name: str) -> None:
    metrics = {}
    if settings := _settings("extract", name):
        started, params = time.perf_counter(), Params.read(_PARAMS)
        # DVC deletes the set if it is killed while hashing it, so the shards outlive this stage.
        features = extraction.extract(name, *_job(root, settings), params, keep_shards=True)
        seconds = round(time.perf_counter() - started, 2)
        metrics = {"rows": len(features.train) + len(features.test), "seconds": seconds}
    else:
        feature_set_path(root, name).mkdir()
    write_json(root / "metrics" / f"{name}.json", metrics)


def concepts(root: Path) -> None:
    (root / "concepts").mkdir(exist_ok=True)
    write_bytes(root / "concepts" / ".keep", b"")  # DVC warns of an empty output
    for name, given in read_plan()["concepts"].items():
        settings = ConceptSettings.parse(given, str(PLAN))
        sets = [Store(root)[each] for each in settings.features]
        table = build_concepts(root, name, settings, sets, Params.read(_PARAMS).device)
        note(f"{name}: {len(table.concepts)} classes, hash {table.hash[:12]}")


def sequences(root: Path) -> None:
    planned = read_plan()
    _remove_placeholders(root, planned)
    for path in (feature_set_path(root, name) for name in planned["each"]["extract"]):
        with suppress(StreamStoreError), sole_builder(path):
            clear_staging(path)
    shutil.rmtree(root / "streams", ignore_errors=True)
    (root / "streams").mkdir()
    for name in planned["sequences"]["recipes"]:
        for seed in planned["sequences"]["seeds"]:
            stream = Store(root).stream(name, seed)
            stream.save(root / "streams" / name / f"seed-{seed}.json")
            note(f"{name}, seed {seed}: {len(stream)} tasks")


def _settings(group: str, key: str) -> dict[str, Any] | None:
    """None for a dropped stage. DVC insists on outputs, so it leaves empty placeholders."""
    settings = read_plan()[group][key]
    if settings is None:
        note(f"{key}: no chosen stream needs this any more; nothing to do.")
    return settings


def _write_receipt(root: Path, dataset: str, settings: dict[str, Any] | None) -> None:
    found = None
    if settings:
        files = DatasetSettings.parse(settings["dataset"], str(PLAN))
        mirror = mirror_folder(None, settings.get("mirror"), Path())
        found = receipt(files) if files.path else fetch(root, dataset, files, mirror).receipt
    write_json(receipt_path(root, dataset), found)


def _job(root: Path, settings: dict[str, Any]) -> tuple[Request, EncoderSettings]:
    received = json.loads(receipt_path(root, settings["name"]).read_bytes())
    accepted = {"unofficial": received.get("unofficial"), "use": received.get("copy")}
    dataset = DatasetSettings.parse(settings["dataset"] | accepted, str(PLAN))
    mirror = mirror_folder(None, Params.read(_PARAMS).mirror, Path())
    encoder = EncoderSettings.parse(settings["encoder"], str(PLAN))
    return Request(root, settings["name"], dataset, mirror), encoder


def _remove_placeholders(root: Path, planned: dict[str, Any]) -> None:
    def dropped(group: str) -> list[str]:
        return [key for key, settings in planned[group].items() if settings is None]

    for name in dropped("extract"):
        with suppress(OSError):  # only an empty folder can be removed
            feature_set_path(root, name).rmdir()
            (root / "metrics" / f"{name}.json").unlink()
    placeholders = [network_path(root, name) for name in dropped("train")]
    placeholders += [receipt_path(root, name) for name in dropped("download") + dropped("scan")]
    for path in placeholders:
        if path.exists() and path.read_bytes() in (b"", b"null\n"):
            path.unlink()
