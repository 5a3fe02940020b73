"""Works out which DVC stages the chosen streams need.

DVC can loop over a list but cannot look a stream's name up in `recipes`, so the `plan` stage
writes the lists that `dvc.yaml` loops over, with each stage's settings.
"""

import io
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from stream_store._util.errors import StreamStoreError, require_pipeline, unknown_choice
from stream_store._util.files import write_text
from stream_store._util.registry import add_import_folder
from stream_store._util.validation import read_yaml
from stream_store.prepare.settings import READING_OPTIONS, DatasetSettings
from stream_store.prepare.sources import built_in_source
from stream_store.prepare.user_data.files import File
from stream_store.prepare.user_data.infer.sources import lists_media
from stream_store.prepare.user_data.location import is_hub_id, on_disk
from stream_store.project import catch_up
from stream_store.project.catch_up import STAGE_GROUPS, Stages
from stream_store.project.dvc_lock import DvcLock
from stream_store.project.params import Params
from stream_store.project.scanning import (
    UPGRADE_ADVICE,
    has_files,
    missing_files_error,
    warn_of_missing_dependencies,
)
from stream_store.project.template import enable_git_in_dvc, run_dvc
from stream_store.store.caveats import is_user_dataset
from stream_store.store.layout import feature_set_names, network_path
from stream_store.store.reader import open_feature_set

PLAN = Path("pipeline/plan.yaml")
_HEADER = "# Written from params.yaml by the `plan` stage. Commit it; do not edit it.\n"


def read_plan() -> dict[str, Any]:
    """Returns the plan that the `plan` stage last wrote."""
    return read_yaml(PLAN)["plan"]


def receipt_path(root: Path, dataset: str) -> Path:
    """Returns the path of the output of a dataset's `download` or `scan` stage."""
    return root / "raw" / f"{dataset}.json"


def code_path(root: Path, name: str) -> Path:
    """Returns the path of the output of a feature set's `hash-code` stage."""
    return root / "raw" / "code" / f"{name}.json"


def update_plan(root: Path, params: Params, within_dvc: bool = True) -> None:
    """Writes the plan for the chosen streams.

    `within_dvc` means that DVC is already running, with the stages of the old plan.
    """
    old_plan = read_plan() if PLAN.exists() else {}
    running = {group: old_plan.get("each", {}).get(group, {}) for group in STAGE_GROUPS}
    wanted = _wanted_stages(root, params)
    dvc = Path("dvc.yaml")
    if wanted["hash-code"] and dvc.is_file() and "hash-code:" not in dvc.read_text("utf-8"):
        raise StreamStoreError(
            "a source or encoder of your own needs the `hash-code` stage, which this dvc.yaml "
            f"lacks. {UPGRADE_ADVICE}"
        )
    plan: dict[str, Any] = {"added": [], "each": {}, **wanted}
    for group, stages in wanted.items():
        plan["each"][group] = {key: stages[key]["input"] for key in stages}
    if within_dvc:
        plan["added"] = catch_up.added_stages(wanted, running)
        for group, stages in catch_up.leftover_stages(root, old_plan, running).items():
            plan[group] = stages | wanted[group]
    plan["concepts"] = _wanted_concept_tables(root, params, wanted)
    plan["sequences"] = {
        "seeds": list(params.seeds),
        "recipes": {name: params.recipes[name].planned() for name in params.streams},
    }
    plan["experiments"] = {name: entry.as_json() for name, entry in params.experiments.items()}
    plan["report"] = params.report
    text = io.StringIO()
    writer = YAML(typ="safe", pure=True)
    writer.default_flow_style = False
    writer.representer.ignore_aliases = lambda _: True
    writer.dump({"plan": plan}, text)
    write_text(PLAN, _HEADER + text.getvalue())
    warn_of_missing_dependencies(running["scan"] if within_dvc else plan["each"]["scan"])


def plan_and_run(arguments: list[str]) -> None:
    """Updates the plan and then runs `dvc repro`, whose `arguments` may even name a new stage."""
    require_pipeline("dvc")
    if not PLAN.parent.is_dir() or not Path("dvc.yaml").is_file():
        raise StreamStoreError("this folder is not a project. `stream-store init` starts one.")
    variables = read_yaml(Path("dvc.yaml")).get("vars", ())
    roots = (entry["root"] for entry in variables if isinstance(entry, dict) and "root" in entry)
    root = Path(next(roots, "data"))
    add_import_folder(Path.cwd())
    update_plan(root, Params.read(Path("params.yaml")), within_dvc=False)
    enable_git_in_dvc(Path())
    run_dvc(Path(), "repro", *arguments)


def _wanted_stages(root: Path, params: Params) -> Stages:
    stages: Stages = {group: {} for group in STAGE_GROUPS}
    lock = DvcLock()
    for stream in params.streams:
        for name in params.recipes[stream].features:
            where = f"params.yaml: recipes.{stream}.features"
            parts = params.dataset_and_encoder(name)
            if parts and not _is_user_added(root, name, parts[0], params):
                try:
                    _add_encoder_stages(stages, name, *parts, params)
                except StreamStoreError as error:
                    raise StreamStoreError(f"{where}: {error}") from None
                _add_dataset_stage(stages, name, params, lock)
            elif name not in feature_set_names(root):  # The user may have added it.
                raise StreamStoreError(f"{where}: {_describe_unknown_name(name, params)}")
    return stages


def _is_user_added(root: Path, name: str, dataset: str, params: Params) -> bool:
    """Returns whether the user added a set under a built-in name. It must never be replaced."""
    if dataset in params.datasets or not built_in_source(dataset):
        return False
    try:
        return is_user_dataset(open_feature_set(root, name))
    except StreamStoreError:
        return False


def _add_encoder_stages(
    stages: Stages, name: str, dataset_name: str, encoder_name: str, params: Params
) -> None:
    """Adds the stages that encode the feature set `name` to `stages`."""
    dataset, encoder = params.dataset(dataset_name), params.encoder(encoder_name)
    options = dataset.as_json()
    source = dataset.source_name(dataset_name)
    if built_in := built_in_source(source):
        encoder.check_content(built_in.content, dataset_name)
    options.pop("unofficial", None)  # Later stages read it from the receipt.
    settings = {
        "name": dataset_name,
        "dataset": options,
        "encoder": encoder.planned(),
        "input": receipt_path(Path(), dataset_name).as_posix(),
    }
    if encoder.code() or (source and not built_in):
        stages["hash-code"][name] = settings
        settings = settings | {"input": code_path(Path(), name).as_posix()}
    if encoder.is_trained:
        stages["train"][name] = settings
        settings = settings | {"input": network_path(Path(), name).as_posix()}
    stages["extract"][name] = settings


def _add_dataset_stage(stages: Stages, name: str, params: Params, lock: DvcLock) -> None:
    """Adds the stage that downloads or scans the files of the feature set `name` to `stages`."""
    dataset_name = stages["extract"][name]["name"]
    dataset = params.dataset(dataset_name)
    options = dataset.as_json()
    files = {"dataset": {key: options[key] for key in options.keys() - READING_OPTIONS}}
    scanned = lock.settings("scan", dataset_name)
    path = dataset.path
    # This comes first, because a missing path such as photos/birds looks like a Hub ID.
    if path and scanned and scanned["dataset"] == files["dataset"] and not has_files(path):
        for group in ("train", "extract"):
            if name in stages[group] and lock.settings(group, name) != stages[group][name]:
                advice = f"The files are needed, because {name} is new or has new settings."
                raise missing_files_error(dataset_name, path, advice)
        stages["scan"][dataset_name] = scanned
    elif path and (watched := on_disk(path)):
        _check_path_covers_inputs(dataset_name, dataset, watched)
        stages["scan"][dataset_name] = files | {"input": str(watched)}
    elif path and not is_hub_id(path):
        advice = "Correct the path, or put the files there."
        raise missing_files_error(dataset_name, path, advice)
    else:
        stages["download"][dataset_name] = files | {"input": "", "mirror": params.mirror}


def _check_path_covers_inputs(name: str, dataset: DatasetSettings, watched: Path) -> None:
    """Raises an error if images or labels are outside the `path`, which is all that is scanned."""
    outside = [
        file
        for file in map(Path, dataset.label_files or ())
        if file.is_file() and not file.resolve().is_relative_to(watched.resolve())
    ]
    is_table = watched.is_file() and not dataset.source
    if outside or (is_table and lists_media(File.at(watched), dataset)):
        raise StreamStoreError(
            f"params.yaml: datasets.{name}.path: DVC would watch only {watched}, and miss other "
            "changes. Give as the `path` one folder that holds both the data and their label files."
        )


def _wanted_concept_tables(root: Path, params: Params, wanted: Stages) -> dict[str, Any]:
    tables = {}
    for stream in params.streams:
        if not (name := params.recipes[stream].concepts):
            continue
        if name not in params.concepts:
            choices = unknown_choice("concept table", name, params.concepts)
            raise StreamStoreError(f"params.yaml: recipes.{stream}.concepts: {choices}")
        available = sorted({*wanted["extract"], *feature_set_names(root)})
        for features in params.concepts[name].features:
            if features not in available:
                raise StreamStoreError(
                    f"params.yaml: concepts.{name}.features: {features!r} is neither stored nor "
                    f"in a chosen stream. Valid choices: {', '.join(available)}."
                )
        tables[name] = params.concepts[name].as_json()
    return tables


def _describe_unknown_name(name: str, params: Params) -> str:
    dataset, _, encoder = name.rpartition("-")
    if name in params.dataset_names:
        cause = f"{name!r} lacks its encoder. Valid choices: {', '.join(params.encoder_names)}."
    elif dataset in params.dataset_names:
        cause = unknown_choice("encoder", encoder, params.encoder_names)
    else:
        cause = unknown_choice("dataset", dataset or name, params.dataset_names)
    return f"{name!r} is neither a stored feature set nor <dataset>-<encoder>: {cause}"
