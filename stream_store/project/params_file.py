"""Tells a project's `params.yaml` from another tool's."""

import re
from pathlib import Path
from typing import Any

from stream_store._util.errors import StreamStoreError
from stream_store._util.validation import read_yaml


def params_beside(root: Path) -> dict[str, Any]:
    """What the `params.yaml` beside a store holds. Nothing, if it is absent or not ours."""
    path = root.parent / "params.yaml"
    if not path.is_file():
        return {}
    try:
        given = read_yaml(path)
    except StreamStoreError:
        # Passing over our own for a typing slip would give a stream its built-in options.
        if re.search(rb"(?ms)^recipes\s*:.*features\s*:", path.read_bytes()):
            raise
        return {}
    recipes = given.get("recipes", False)
    if isinstance(recipes, dict) and recipes:
        ours = any(isinstance(each, dict) and "features" in each for each in recipes.values())
    else:
        ours = recipes in (None, {}) or isinstance(given.get("streams"), list | str)
    return given if ours or (root.parent / "pipeline/plan.yaml").is_file() else {}
