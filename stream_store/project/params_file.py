"""Distinguishes a stream-store project's `params.yaml` from another tool's."""

import re
from pathlib import Path
from typing import Any

from stream_store._util.errors import StreamStoreError
from stream_store._util.validation import read_yaml


def params_beside(root: Path) -> dict[str, Any]:
    """Returns the content of the `params.yaml` beside a store, or {} if it is not a project's."""
    path = root.parent / "params.yaml"
    if not path.is_file():
        return {}
    try:
        content = read_yaml(path)
    except StreamStoreError:
        # If our own file were ignored because of a typo, streams would get their built-in options.
        if re.search(rb"(?ms)^recipes\s*:.*features\s*:", path.read_bytes()):
            raise
        return {}
    recipes = content.get("recipes", False)
    if isinstance(recipes, dict) and recipes:
        entries = recipes.values()
        is_ours = any(isinstance(entry, dict) and "features" in entry for entry in entries)
    else:
        is_ours = recipes in (None, {}) or isinstance(content.get("streams"), list | str)
    return content if is_ours or (root.parent / "pipeline/plan.yaml").is_file() else {}
