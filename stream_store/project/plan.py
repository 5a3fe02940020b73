"""Works out which DVC stages the chosen streams need.

DVC can loop over a list but cannot look a stream's name up in `recipes`, so the `plan` stage
writes the lists that `dvc.yaml` loops over, with each stage's settings. DVC reads them before it
runs anything, so the run that changes them still has the old stages:

- `added` lists the stages that this run lacks; the `catch-up` stage runs them.
- A stage that is no longer wanted keeps its settings if its output is there, so DVC skips it.
  Otherwise they become null, and it does nothing.
"""

import io
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from stream_store.errors import StreamStoreError, unknown
from stream_store.files import write_text
from stream_store.prepare.extraction import check_pairing
from stream_store.project.params import Params
from stream_store.store.layout import METADATA, feature_set_names, feature_set_path
from stream_store.validation import read_yaml

PLAN = Path("pipeline/plan.yaml")
_HEADER = "# Written from params.yaml by the `plan` stage. Commit it; do not edit it.\n"

Stages = dict[str, dict[str, Any]]  # stage group -> stage key -> its settings


def read_plan() -> dict[str, Any]:
    return read_yaml(PLAN)["plan"]


def update_plan(root: Path, params: Params) -> None:
    old = read_plan() if PLAN.exists() else {}
    wanted = _wanted(root, params)
    plan: dict[str, Any] = {"added": _added(wanted, old.get("each", {})), "each": {}}
    for group, stages in wanted.items():
        running = old.get("each", {}).get(group, {})
        plan["each"][group] = {key: stages[key]["name"] for key in stages}
        plan[group] = stages | {
            key: old[group][key] if _is_built(root, group, key, old) else None
            for key in running
            if key not in stages
        }
    plan["sequences"] = {
        "seeds": list(params.seeds),
        "recipes": {name: params.recipes[name].as_json() for name in params.streams},
    }
    writer, text = YAML(typ="safe", pure=True), io.StringIO()
    writer.default_flow_style = False
    writer.representer.ignore_aliases = lambda _: True
    writer.dump({"plan": plan}, text)
    write_text(PLAN, _HEADER + text.getvalue())


def _added(wanted: Stages, running: Stages) -> list[str]:
    """The new extractions, each after the stages that it needs."""
    new = {k: v for k, v in wanted["extract"].items() if k not in running.get("extract", {})}
    stages = [f"download@{settings['name']}" for settings in new.values()]
    return [*dict.fromkeys(stages), *(f"extract@{name}" for name in new)]


def _wanted(root: Path, params: Params) -> Stages:
    stages: Stages = {"download": {}, "extract": {}}
    for stream in params.streams:
        for name in params.recipes[stream].features:
            where = f"params.yaml: recipes.{stream}.features"
            parts = params.parts(name)
            if parts is None and name in feature_set_names(root):
                continue  # the user added it
            if parts is None:
                raise StreamStoreError(f"{where}: {_misnamed(name, params)}")
            dataset, encoder = params.dataset(parts[0]), params.encoder(parts[1])
            try:
                check_pairing(parts[0], dataset, encoder)
            except StreamStoreError as error:
                raise StreamStoreError(f"{where}: {error}") from None
            files = dataset.model_copy(update={"limit": None}).as_json()
            stages["download"][parts[0]] = {
                "name": parts[0],
                "dataset": files,
                "mirror": params.mirror,
            }
            # Whether files are official reaches `extract` through the download's receipt.
            rows = dataset.model_dump(mode="json", exclude_none=True, exclude={"unofficial"})
            model = {"model": encoder.model_id} if encoder.model_id else {}
            stages["extract"][name] = {
                "name": parts[0],
                "dataset": rows,
                "encoder": encoder.as_json() | model,
            }
    return stages


def _misnamed(name: str, params: Params) -> str:
    dataset, _, encoder = name.rpartition("-")
    if name in params.dataset_names:
        cause = f"{name!r} lacks its encoder. Valid choices: {', '.join(params.encoder_names)}."
    elif dataset in params.dataset_names:
        cause = unknown("encoder", encoder, params.encoder_names)
    else:
        cause = unknown("dataset", dataset or name, params.dataset_names)
    return f"{name!r} is neither a stored feature set nor <dataset>-<encoder>: {cause}"


def _is_built(root: Path, group: str, key: str, old: dict[str, Any]) -> bool:
    if group == "download":
        users = [name for name, dataset in old["each"]["extract"].items() if dataset == key]
        in_use = any(_is_built(root, "extract", name, old) for name in users)
        return in_use or (root / "raw" / f"{key}.json").exists()
    return (feature_set_path(root, key) / METADATA).exists()
