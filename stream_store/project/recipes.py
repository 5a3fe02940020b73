"""Finds the recipe that a stream's name stands for."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from stream_store.errors import StreamStoreError, unknown
from stream_store.project.template import TEMPLATE
from stream_store.store.layout import feature_set_names
from stream_store.streams import lock
from stream_store.streams.recipe import Recipe
from stream_store.validation import read_yaml


def find_recipe(root: Path, name: str) -> Recipe:
    """The project's recipes come first, then stored feature sets, then the built-in recipes."""
    known = []
    for candidate, given, where in _candidates(root):
        if candidate == name:
            return Recipe.parse(given, where)
        known.append(candidate)
    if "," in name:
        return Recipe.parse({"features": name}, f"stream {name!r}")
    raise StreamStoreError(unknown("stream", name, dict.fromkeys(known)))


def _candidates(root: Path) -> Iterator[tuple[str, Any, str]]:
    yield from _recipes_in(root.parent / "params.yaml")
    # These travel with a data folder that is copied away from its project.
    for folder in sorted((root / "streams").glob("*/")):
        for path in sorted(folder.glob("seed-*.json"))[:1]:
            yield folder.name, lock.read(path)["recipe"], str(path)
    for name in feature_set_names(root):
        yield name, {"features": [name]}, f"stream {name!r}"
    yield from _recipes_in(TEMPLATE / "params.yaml")


def _recipes_in(path: Path) -> Iterator[tuple[str, Any, str]]:
    recipes = read_yaml(path).get("recipes") if path.is_file() else None
    if isinstance(recipes, dict):
        for name, given in recipes.items():
            yield str(name), given, f"{path}: recipes.{name}"
