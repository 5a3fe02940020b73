"""What the scripts in `pipeline/` call. Users' projects hold copies of those, so this is public."""

import shutil
import sys
import time
from collections.abc import Callable
from pathlib import Path

from stream_store.api import Store
from stream_store.errors import StreamStoreError
from stream_store.files import write_json
from stream_store.prepare import extraction
from stream_store.prepare.fetch import fetch
from stream_store.prepare.settings import DatasetSettings, EncoderSettings, mirror_folder
from stream_store.progress import note
from stream_store.project.params import Params
from stream_store.project.plan import PLAN, read_plan, update_plan
from stream_store.project.template import run_dvc
from stream_store.store.layout import feature_set_path

__all__ = ["catch_up", "download", "extract", "plan", "run", "sequences"]

_PARAMS = Path("params.yaml")
_DROPPED = "no chosen stream needs this any more; nothing to do."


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
    receipt = {}
    if settings := read_plan()["download"][dataset]:
        files = DatasetSettings.parse(settings["dataset"], str(PLAN))
        receipt = fetch(
            root, dataset, files, mirror_folder(None, settings["mirror"], Path())
        ).receipt
    else:
        note(f"{dataset}: {_DROPPED}")
    write_json(root / "raw" / f"{dataset}.json", receipt)


def extract(root: Path, name: str) -> None:
    metrics = {}
    if settings := read_plan()["extract"][name]:
        params, started = Params.read(_PARAMS), time.perf_counter()
        unofficial = read_plan()["download"][settings["name"]]["dataset"]["unofficial"]
        features = extraction.extract(
            root,
            name,
            settings["name"],
            DatasetSettings.parse(settings["dataset"] | {"unofficial": unofficial}, str(PLAN)),
            EncoderSettings.parse(settings["encoder"], str(PLAN)),
            mirror=mirror_folder(None, params.mirror, Path()),
            device=params.device,
        )
        seconds = round(time.perf_counter() - started, 2)
        metrics = {"rows": len(features.train) + len(features.test), "seconds": seconds}
    else:
        note(f"{name}: {_DROPPED}")
        feature_set_path(root, name).mkdir()  # DVC insists on an output; `sequences` removes it
    write_json(root / "metrics" / f"{name}.json", metrics)


def sequences(root: Path) -> None:
    settings = read_plan()
    for name in [name for name, stage in settings["extract"].items() if stage is None]:
        folder = feature_set_path(root, name)
        if folder.is_dir() and not any(folder.iterdir()):
            folder.rmdir()
            (root / "metrics" / f"{name}.json").unlink(missing_ok=True)
    for dataset in [name for name, stage in settings["download"].items() if stage is None]:
        (root / "raw" / f"{dataset}.json").unlink(missing_ok=True)

    shutil.rmtree(root / "streams", ignore_errors=True)
    (root / "streams").mkdir()
    for name in settings["sequences"]["recipes"]:
        for seed in settings["sequences"]["seeds"]:
            stream = Store(root).stream(name, seed)
            stream.save(root / "streams" / name / f"seed-{seed}.json")
            note(f"{name}, seed {seed}: {len(stream)} tasks")
