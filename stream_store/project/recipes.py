"""Finds the recipe that a stream's name stands for, and makes the stream.

A name is looked up first in the `params.yaml` beside the store's folder, then among the lock files
in `data/streams/`, then among the feature sets, and then among the built-in recipes. A store at a
URL has no `params.yaml`.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from stream_store._util.errors import StreamStoreError, unknown_choice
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
    """Returns a stream. `Store.stream` documents the arguments."""
    if isinstance(features, str):
        name = features
        recipe = find_recipe(root, name)
    elif isinstance(features, Sequence):
        recipe = Recipe.parse({"features": list(features)}, "stream")
        name = ",".join(recipe.features)
    else:
        raise StreamStoreError(f"a stream takes a name or a list of names; got {features!r}.")
    recipe = recipe.with_overrides(f"stream {name!r}", overrides)
    feature_sets = [open_feature_set(root, set_name) for set_name in recipe.features]
    concepts = label_maps(root, recipe.concepts, feature_sets) if recipe.concepts else {}
    return Stream(name, recipe, seed, feature_sets, concepts)


def find_recipe(root: Location, name: str) -> Recipe:
    """Returns the recipe that a stream's name stands for.

    It looks in the project's recipes, the lock files, the feature sets and the built-in recipes, in
    that order. Only the files for this name are read, so a damaged file blocks no other stream.
    """
    project_recipes = (params_beside(root).get("recipes") or {}) if isinstance(root, Path) else {}
    project_recipes = {str(key): entry for key, entry in project_recipes.items()}
    if name in project_recipes:
        params_path = Path(str(root)).with_name("params.yaml")
        return Recipe.parse(project_recipes[name], f"{params_path}: recipes.{name}")
    if re.fullmatch(NAME, name):
        if locked := _recipe_from_lock_files(root / "streams" / name):
            return locked
        if has_feature_set(root, name):
            return Recipe.parse({"features": [name]}, f"stream {name!r}")
    built_in = read_yaml(TEMPLATE / "params.yaml")["recipes"]
    if name in built_in:
        return Recipe.parse(built_in[name], f"the built-in recipe {name}")
    if "," in name:
        return Recipe.parse({"features": name}, f"stream {name!r}")
    feature_sets = children_if_allowed(root / "features")
    locked_streams = children_if_allowed(root / "streams")
    stored = [path.stem for path in feature_sets if path.name.endswith(".zarr")]
    if name in stored:  # It is listed but cannot be read. Opening it will report the reason.
        return Recipe.parse({"features": [name]}, f"stream {name!r}")
    known = [*project_recipes, *(path.name for path in locked_streams), *stored, *built_in]
    hint = " `Store.load` opens lock files." if name.endswith(".json") else ""
    if not stored:
        hint += f" No feature set was found in {root}, if that exists."
    raise StreamStoreError(
        unknown_choice("stream", name, dict.fromkeys(known)) + hint + refusal_hint(root)
    )


def _recipe_from_lock_files(folder: Location) -> Recipe | None:
    """Returns the recipe of the first readable lock file in a folder, or None if it has none.

    Lock files keep streams usable when a data folder is copied away from its project.
    """
    first = folder / "seed-0.json"  # A web server may not list folders, so this is tried by name.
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
