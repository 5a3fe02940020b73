"""Finds the recipe that a stream's name stands for."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from stream_store._util.errors import StreamStoreError, unknown
from stream_store._util.validation import read_yaml
from stream_store.project.template import TEMPLATE
from stream_store.store.layout import METADATA, feature_set_names, feature_set_path
from stream_store.store.remote import Place, Remote, children
from stream_store.streams import lock
from stream_store.streams.recipe import Recipe


def find_recipe(root: Place, name: str) -> Recipe:
    """The project's recipes come first, then stored feature sets, then the built-in recipes."""
    known = []
    for candidate, given, where in _candidates(root, name):
        if candidate == name:
            return Recipe.parse(given, where)
        known.append(candidate)
    if "," in name:
        return Recipe.parse({"features": name}, f"stream {name!r}")
    hint = " `Store.load` opens lock files." if name.endswith(".json") else ""
    if not _listed(root):
        hint += f" No feature set was found in {root}."
    raise StreamStoreError(unknown("stream", name, dict.fromkeys(known)) + hint)


def _listed(root: Place) -> list[str]:
    with suppress(StreamStoreError):
        return feature_set_names(root)
    return []


def _candidates(root: Place, wanted: str) -> Iterator[tuple[str, Any, str]]:
    if isinstance(root, Path):
        yield from _recipes_in(root.parent / "params.yaml")
    elif re.fullmatch(r"\w[\w.-]*", wanted):  # a web server may list nothing, so ask by name
        if (path := root / "streams" / wanted / "seed-0.json").is_file():
            yield wanted, lock.read(path)["recipe"], str(path)
        if (feature_set_path(root, wanted) / METADATA).is_file():
            yield wanted, {"features": [wanted]}, f"stream {wanted!r}"
    with suppress(*([StreamStoreError] if isinstance(root, Remote) else [])):
        yield from _stored(root)
    yield from _recipes_in(TEMPLATE / "params.yaml")


def _stored(root: Place) -> Iterator[tuple[str, Any, str]]:
    # Lock files travel with a data folder that is copied away from its project.
    for folder in children(root / "streams"):
        for path in [each for each in children(folder) if each.name.startswith("seed-")][:1]:
            yield folder.name, lock.read(path)["recipe"], str(path)
    for name in feature_set_names(root):
        yield name, {"features": [name]}, f"stream {name!r}"


def _recipes_in(path: Path) -> Iterator[tuple[str, Any, str]]:
    recipes = read_yaml(path).get("recipes") if path.is_file() else None
    if isinstance(recipes, dict):
        for name, given in recipes.items():
            yield str(name), given, f"{path}: recipes.{name}"
