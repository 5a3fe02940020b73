"""Finds the recipe that a stream's name stands for, and makes the stream."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from stream_store._util.errors import StreamStoreError, unknown
from stream_store._util.validation import read_yaml
from stream_store.project.params_file import params_beside
from stream_store.project.template import TEMPLATE
from stream_store.store.concepts import label_maps
from stream_store.store.layout import NAME, has_feature_set
from stream_store.store.reader import open_feature_set
from stream_store.store.remote import Location, children_if_allowed, refusal_hint
from stream_store.streams import lock
from stream_store.streams.recipe import Recipe
from stream_store.streams.stream import Stream


def make_stream(
    root: Location, features: str | Sequence[str], seed: int, overrides: dict[str, Any]
) -> Stream:
    """`Store.stream`, which explains the arguments."""
    if isinstance(features, str):
        name, recipe = features, find_recipe(root, features)
    elif isinstance(features, Sequence):
        recipe = Recipe.parse({"features": list(features)}, "stream")
        name = ",".join(recipe.features)
    else:
        raise StreamStoreError(f"a stream takes a name or a list of names; got {features!r}.")
    recipe = recipe.overridden(f"stream {name!r}", overrides)
    sets = [open_feature_set(root, each) for each in recipe.features]
    concepts = label_maps(root, recipe.concepts, sets) if recipe.concepts else {}
    return Stream(name, recipe, seed, sets, concepts)


def find_recipe(root: Location, name: str) -> Recipe:
    """The project's recipes come first, then lock files, feature sets and the built-in recipes.

    Only the files of this name are read, so a damaged one blocks no other stream.
    """
    own = (params_beside(root).get("recipes") or {}) if isinstance(root, Path) else {}
    own = {str(key): given for key, given in own.items()}
    if name in own:
        return Recipe.parse(
            own[name], f"{Path(str(root)).with_name('params.yaml')}: recipes.{name}"
        )
    if re.fullmatch(NAME, name):
        if locked := _locked_recipe(root / "streams" / name):
            return locked
        if has_feature_set(root, name):
            return Recipe.parse({"features": [name]}, f"stream {name!r}")
    built_in = read_yaml(TEMPLATE / "params.yaml")["recipes"]
    if name in built_in:
        return Recipe.parse(built_in[name], f"the built-in recipe {name}")
    if "," in name:
        return Recipe.parse({"features": name}, f"stream {name!r}")
    sets, locked_streams = (children_if_allowed(root / each) for each in ("features", "streams"))
    stored = [each.stem for each in sets if each.name.endswith(".zarr")]
    if name in stored:  # listed, yet not to be read: opening it says why
        return Recipe.parse({"features": [name]}, f"stream {name!r}")
    known = [*own, *(each.name for each in locked_streams), *stored, *built_in]
    hint = " `Store.load` opens lock files." if name.endswith(".json") else ""
    if not stored:
        hint += f" No feature set was found in {root}, if that exists."
    raise StreamStoreError(
        unknown("stream", name, dict.fromkeys(known)) + hint + refusal_hint(root)
    )


def _locked_recipe(folder: Location) -> Recipe | None:
    """Lock files travel with a data folder that is copied away from its project."""
    first = folder / "seed-0.json"  # a web server may list nothing, so ask by name
    paths = [first] if first.is_file() else []
    paths += [path for path in children_if_allowed(folder) if path.name.startswith("seed-")]
    failures = []
    for path in paths:
        try:
            return Recipe.parse(lock.read(path).recipe, str(path))
        except StreamStoreError as error:
            failures.append(error)
    if failures:
        raise failures[0]
    return None
