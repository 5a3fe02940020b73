"""Saves a `Model`, and loads it without importing any module that only the folder names."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from stream_store import learners
from stream_store._util.errors import StreamStoreError
from stream_store.classifier import state_files
from stream_store.classifier.extractor import FeatureExtractor, LoadedEncoder
from stream_store.classifier.growing_learner import GrowingLearner, LearnerRecipe
from stream_store.classifier.model import Model
from stream_store.prepare.encoders import encoder_settings
from stream_store.prepare.encoders.base import EncoderSettings
from stream_store.prepare.encoders.registry import BUILT_IN as BUILT_IN_ENCODERS
from stream_store.project.building import importable_name
from stream_store.streams.transforms.standardising import Standardise, Whiten

Standardising = Literal["columns", "whiten"]
STANDARDISERS: dict[Standardising, type[Standardise]] = {"columns": Standardise, "whiten": Whiten}
_GIVEN_ON_LOADING = ("shape", "num_classes", "seed", "device")
MAX_CHECKED_ROWS = 100


def save_model(model: Model, folder: Path) -> None:
    """Writes a model to a folder, atomically."""
    extractor, learner = model.extractor, model.learner
    learner.recipe.require_state_methods(learner.learner)
    description = {
        "classes": model.labels,
        "content": extractor.content,
        "input_shape": extractor.input_shape,
        "encoders": [
            {"settings": each.settings.as_json(), "metadata": each.encoder.metadata}
            for each in extractor.encoders
        ],
        "standardise": standardising_method(extractor),
        "learner": {
            "name": learner.recipe.name,
            "options": learner_options(learner),
            "shape": learner.shape,
            "outputs": learner.outputs,
            "seed": learner.seed,
        },
        "novelty": {"distance": model.distance, "threshold": model.threshold},
        "columns": model.columns,
        "reading": model.reading,
    }
    state = {
        "learner": learner.learner.state_dict(),
        "means": model.means.state_dict(),
        "standardiser": vars(extractor.standardiser) if extractor.standardiser else None,
        "probes": [each.probe for each in extractor.encoders],
    }
    if not learner.recipe.is_built_in:
        _check_state_is_complete(model, state_files.copied(state["learner"]))
    state_files.write(folder, description, state)


def load_model(
    folder: Path, learner: Any, encoder: Any, model_location: str | None, device: str
) -> Model:
    """Reads a model. `Classifier.load` documents the arguments."""
    saved, state = state_files.read(folder)
    described = saved["learner"]
    recipe = _trusted_recipe(described["name"], described["options"], learner, folder)
    growing = GrowingLearner(
        recipe, tuple(described["shape"]), described["outputs"], described["seed"]
    )
    recipe.require_state_methods(growing.learner)
    growing.learner.load_state_dict(state["learner"])

    extractor = FeatureExtractor(saved["content"], tuple(saved["input_shape"]), [])
    specs = [each["settings"] for each in saved["encoders"]]
    if model_location:
        if len(specs) != 1:
            raise StreamStoreError("another model can be named only if there is one encoder.")
        specs = [specs[0] | {"model": model_location, "revision": None}]
    all_settings = trusted_settings(specs, encoder, str(folder))
    for settings, each, probe in zip(all_settings, saved["encoders"], state["probes"], strict=True):
        loaded = LoadedEncoder.load(settings, extractor.content, extractor.input_shape, device)
        loaded.require_same(each["metadata"], loaded.probe, probe, f"{folder} was trained with")
        # The first probe is kept, so that small changes cannot add up over many updates.
        extractor.encoders.append(replace(loaded, probe=probe))
    if saved["standardise"]:
        extractor.standardiser = object.__new__(STANDARDISERS[saved["standardise"]])
        vars(extractor.standardiser).update(state["standardiser"])

    distance, threshold = saved["novelty"]["distance"], saved["novelty"]["threshold"]
    model = Model(
        extractor,
        growing,
        distance,
        saved["classes"],
        threshold,
        saved["columns"],
        saved["reading"],
    )
    model.means.load_state_dict(state["means"])
    return model


def learner_options(learner: GrowingLearner) -> dict[str, Any]:
    """Returns a learner's options. A built-in one's defaults are included, in case they change."""
    recipe = learner.recipe
    options = learner.learner.get_options() if recipe.is_built_in else recipe.options
    return {name: value for name, value in options.items() if name not in _GIVEN_ON_LOADING}


def standardising_method(extractor: FeatureExtractor) -> Standardising | None:
    """Returns the value of the option `standardise` that an extractor was made with."""
    if extractor.standardiser is None:
        return None
    return "whiten" if isinstance(extractor.standardiser, Whiten) else "columns"


def trusted_settings(
    specs: Sequence[Mapping[str, Any]], named: Any, where: str
) -> list[EncoderSettings]:
    """Parses stored encoder settings. The user must have named each encoder that is not built in.

    Args:
        specs: The stored settings.
        named: The user's own encoder as a name or a class, a list of those, or None.
        where: What holds the settings, for messages.
    """
    listed = [] if named is None else named if isinstance(named, list | tuple) else [named]
    names, settings = [importable_name(each, "encoder") for each in listed], []
    for spec in specs:
        if (kind := spec["kind"]) not in BUILT_IN_ENCODERS:
            if not names:
                raise StreamStoreError(_must_be_named(where, "encoder", kind))
            kind = names.pop(0)
        settings.append(encoder_settings({**spec, "kind": kind}, where))
    if names:
        raise StreamStoreError(f"{where} uses no encoder of your own, so leave {names[0]} out.")
    return settings


def _trusted_recipe(
    name: str, options: Mapping[str, Any], named: Any, folder: Path
) -> LearnerRecipe:
    if named is None and name not in learners.BUILT_IN:
        raise StreamStoreError(_must_be_named(str(folder), "learner", name))
    recipe = LearnerRecipe.of(name if named is None else named, options)
    if recipe.name != name and (recipe.is_built_in or name in learners.BUILT_IN):
        raise StreamStoreError(f"{folder} was trained with {name}, not with {recipe.name}.")
    return recipe


def _must_be_named(where: str, role: str, name: str) -> str:
    return (
        f"{where} needs the {role} {name!r}, which is not built in. Code is never imported only "
        f"because a file names it. If you trust it, name it with --{role} (in Python, `{role}=`)."
    )


def _check_state_is_complete(model: Model, state: Any) -> None:
    """Raises an error if a user's learner would predict something else after it is loaded."""
    own = model.learner
    restored = GrowingLearner(own.recipe, own.shape, own.outputs, own.seed)
    restored.learner.load_state_dict(state)
    x = model.means.means()[:MAX_CHECKED_ROWS].astype(np.float32).reshape(-1, *own.shape)
    if not np.allclose(restored.logits(x), own.logits(x), rtol=1e-3, atol=1e-4):
        raise StreamStoreError(
            f"{own.recipe.name} predicts differently after `load_state_dict`, so it was not saved. "
            "Its `state_dict` must return everything that it has learnt."
        )
