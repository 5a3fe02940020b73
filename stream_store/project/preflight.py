"""Finds the mistakes in params.yaml that would otherwise appear only after extraction.

It reads each dataset's labels and tries each encoder on a few rows. Then it makes the concept
tables, streams and experiments from placeholder features in a temporary folder. The checks are
therefore the ones that the later stages make, and are not written a second time here.
"""

import json
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from stream_store import detectors, learners
from stream_store._util.errors import StreamStoreError
from stream_store._util.files import write_text
from stream_store._util.messages import logger, redirect_warnings
from stream_store._util.processes import start_process_pool
from stream_store._util.seeding import digest
from stream_store.experiments.planning import MethodError, plan_entries
from stream_store.prepare.concepts import ConceptSettings, build_concepts
from stream_store.prepare.encoders import encoder_settings
from stream_store.prepare.settings import DatasetSettings, Execution
from stream_store.project.catch_up import STAGE_GROUPS, upstream_stages
from stream_store.project.dvc_lock import DvcLock
from stream_store.project.outlines import FeatureSetOutline
from stream_store.project.plan import PLAN, code_path, receipt_path
from stream_store.project.scanning import current_receipt, has_files, missing_files_error
from stream_store.project.stage_inputs import PARAMS, code_hashes, dataset_request
from stream_store.store.concepts import label_maps
from stream_store.store.layout import feature_set_path, has_feature_set
from stream_store.store.reader import FeatureSet, open_feature_set
from stream_store.streams.recipe import Recipe
from stream_store.streams.stream import Stream


def check_before_extraction(
    root: Path, name: str, plan: dict[str, Any], execution: Execution
) -> None:
    """Raises an error if a later stage would fail because of params.yaml.

    Every stage that trains or extracts calls this first. A plan that has passed is not checked
    again, so only the first of those stages does the work.

    Args:
        root: The project's store.
        name: The feature set of the stage that is running.
        plan: The content of pipeline/plan.yaml.
        execution: Where the encoders will run.
    """
    _require_files(plan, name)
    wanted = {group: [plan[group][key] for key in keys] for group, keys in plan["each"].items()}
    plan_hash = digest([wanted, plan["concepts"], plan["sequences"], plan["experiments"]])
    marker = root / ".checked"
    if marker.is_file() and marker.read_bytes() == plan_hash.encode():
        return
    if _names_user_code(plan):
        # Importing that code may change torch's settings, and with them this stage's features.
        process = start_process_pool(1, threads=1)
        try:
            process.submit(_check_plan, root, plan, execution, logger.level).result()
        finally:
            process.shutdown(kill_workers=True)
    else:
        _check_plan(root, plan, execution, logger.level)
    write_text(marker, plan_hash)


def _names_user_code(plan: dict[str, Any]) -> bool:
    """Returns whether the plan has a source, encoder, learner or detector that is not built in."""
    methods = plan["experiments"].values()
    names = {method[key] for method in methods for key in method.keys() & {"learner", "detector"}}
    in_options = re.search(r"\w:\w", json.dumps(plan["experiments"]))  # This finds module:Class.
    others = names - {*learners.BUILT_IN, *detectors.BUILT_IN}
    return bool(plan["each"]["hash-code"] or others or in_options)


def _check_plan(root: Path, plan: dict[str, Any], execution: Execution, log_level: int) -> None:
    logger.setLevel(log_level)  # Another process does not inherit it.
    with redirect_warnings(lambda warning: None):  # The later stages give the same warnings.
        outlines = _outlines(root, plan, execution)
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            if (root / "concepts").is_dir():  # A finished table is reused, without its model.
                shutil.copytree(root / "concepts", Path(folder, "concepts"))
            _check_later_stages(Path(folder), plan, outlines, execution.device)


def _outlines(
    root: Path, plan: dict[str, Any], execution: Execution
) -> dict[str, FeatureSetOutline]:
    """Returns each set of the chosen streams and concept tables, as it will be after extraction."""
    outdated = _outdated_sets(root, plan)
    for name in outdated:
        _require_files(plan, name)
    entries = [*plan["sequences"]["recipes"].values(), *plan["concepts"].values()]
    outlines = {}
    for name in dict.fromkeys(name for entry in entries for name in entry["features"]):
        if name in outdated:
            logger.info(f"{name}: checking its labels and its encoder before any extraction.")
            outlines[name] = _planned_outline(root, plan, name, execution)
        else:
            outlines[name] = FeatureSetOutline.of_stored(open_feature_set(root, name))
    return outlines


def _outdated_sets(root: Path, plan: dict[str, Any]) -> list[str]:
    """Returns the feature sets that this run of DVC has still to extract."""
    lock = DvcLock()

    def is_up_to_date(group: str, key: str) -> bool:
        settings = plan[group][key]
        if group == "hash-code":
            output = code_path(root, key)
            return output.is_file() and _read_json(output) == code_hashes(root, settings)
        if group == "download":
            return lock.settings(group, key) == settings and receipt_path(root, key).is_file()
        if group == "scan":
            dataset = DatasetSettings.parse(settings["dataset"], str(PLAN))
            output = receipt_path(root, key)
            if not has_files(str(dataset.path)):
                return output.is_file()
            return output.is_file() and _read_json(output) == current_receipt(root, key, dataset)
        same_input = lock.has_input(group, key, root / settings["input"])
        return same_input and lock.settings(group, key) == settings

    running = {(group, key) for group in STAGE_GROUPS for key in plan["each"][group]}
    outdated = []
    for name in plan["each"]["extract"]:
        stages = [each for each in upstream_stages(name, plan["extract"][name]) if each in running]
        if not (has_feature_set(root, name) and all(is_up_to_date(*each) for each in stages)):
            outdated.append(name)
    return outdated


def _read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def _require_files(plan: dict[str, Any], name: str) -> None:
    """Raises an error if the feature set `name` is made from the user's files, which are absent."""
    settings = plan["extract"][name]
    dataset, location = settings["name"], settings["dataset"].get("path")
    if dataset in plan["each"]["scan"] and not has_files(location):
        advice = (
            f"The files are needed to extract {name}. If it has been extracted elsewhere, get it "
            "with `dvc pull`."
        )
        raise missing_files_error(dataset, location, advice)


def _planned_outline(
    root: Path, plan: dict[str, Any], name: str, execution: Execution
) -> FeatureSetOutline:
    settings = plan["extract"][name]
    dataset, options = settings["name"], settings["dataset"]
    if dataset in plan["each"]["download"]:  # Only that stage has the option `unofficial`.
        options = options | plan["download"][dataset]["dataset"]
    with _errors_about(name):
        request = dataset_request(root, dataset, options)
        encoder = encoder_settings(settings["encoder"], str(PARAMS))
        return FeatureSetOutline.of_planned(name, request, encoder, execution)


def _check_later_stages(
    folder: Path, plan: dict[str, Any], outlines: dict[str, FeatureSetOutline], device: str
) -> None:
    """Makes the concept tables, streams and experiments in a temporary store at `folder`."""
    narrow, one_row = {}, {}
    for name, outline in outlines.items():
        narrow[name] = outline.write_narrow(feature_set_path(folder, name))
        if outline.shape:
            one_row[name] = outline.write_one_row(feature_set_path(folder / "one-row", name))
    for name, entry in plan["concepts"].items():
        settings = ConceptSettings.parse(entry, str(PLAN))
        build_concepts(folder, name, settings, [narrow[each] for each in settings.features], device)
    streams = {}
    for name, entry in plan["sequences"]["recipes"].items():
        recipe = Recipe.parse(entry, str(PLAN))
        with _errors_about(f"recipes.{name}"):
            _check_columns(name, recipe, one_row)
            for seed in plan["sequences"]["seeds"][:1]:
                streams[name] = [_placeholder_stream(folder, name, recipe, seed, narrow)]
    for title, method in plan["experiments"].items():
        _check_experiment(title, method, streams)


def _check_columns(name: str, recipe: Recipe, sets: dict[str, FeatureSet]) -> None:
    """Raises an error if the shapes and layers of a stream's sets do not fit together."""
    if set(recipe.features) <= sets.keys():
        options = recipe.model_dump(include={"features", "layers", "concat", "pad"})
        plain = Recipe.parse(options | {"permutations": 0, "rotations": 0}, str(PLAN))
        Stream(name, plain, 0, [sets[each] for each in recipe.features], {})


def _placeholder_stream(
    folder: Path, name: str, recipe: Recipe, seed: int, sets: dict[str, FeatureSet]
) -> Stream:
    """Returns the stream of a recipe, without the options that need the real features."""
    recipe = recipe.model_copy(update={"layers": None})
    if recipe.in_effect().keys() & {"transfer", "transfer_range"}:
        recipe = recipe.with_overrides(str(PLAN), {"angles": [45]})
    chosen = [sets[each] for each in recipe.features]
    concepts = label_maps(folder, recipe.concepts, chosen) if recipe.concepts else {}
    return Stream(name, recipe, seed, chosen, concepts)


def _check_experiment(title: str, method: dict[str, Any], streams: dict[str, list[Stream]]) -> None:
    """Raises an error if a method's options are wrong, or do not suit one of its streams."""
    chosen = [name for name in method.get("streams") or streams if name in streams]
    # A stage of the user's own may write a detector's file later in this run.
    if not chosen or method.get("detector", "").endswith(".safetensors"):
        return
    try:
        plan_entries(streams, {title: method | {"streams": chosen}}, {}, [0], None, None)
    except MethodError as error:
        raise StreamStoreError(f"experiments.{error}") from None


@contextmanager
def _errors_about(subject: str) -> Iterator[None]:
    """Puts `subject` before the message of an error, because it may concern another stage."""
    try:
        yield
    except StreamStoreError as error:
        raise StreamStoreError(f"{subject}: {error}") from None
