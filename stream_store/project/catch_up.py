"""Makes a `dvc repro` that changes the plan follow the new plan.

DVC lists its stages before it runs any, so such a run still has the stages of the old plan:

- It lacks the new stages. They are listed under "added", and the `catch-up` stage runs them.
- A stage that is no longer needed keeps its settings if its output exists, so DVC skips it.
  Otherwise its settings become null, and it does nothing.

`stream-store build` updates the plan before DVC starts, so it needs none of this.
"""

from pathlib import Path
from typing import Any

from stream_store.store.layout import METADATA, feature_set_path

STAGE_GROUPS = ("download", "scan", "hash-code", "train", "extract")  # Upstream comes first.
# Maps a group and then a key to a stage's settings, whose `input` is the file that it depends on.
Stages = dict[str, dict[str, Any]]


def added_stages(wanted: Stages, running: Stages) -> list[str]:
    """Returns the names of the stages of each feature set that is new or has a new input."""
    needed = {
        stage
        for name, settings in wanted["extract"].items()
        if running["extract"].get(name) != settings["input"]
        for stage in upstream_stages(name, settings)
    }
    return [
        f"{group}@{key}"
        for group in STAGE_GROUPS
        for key in wanted[group]
        if (group, key) in needed
    ]


def leftover_stages(root: Path, old_plan: dict[str, Any], running: Stages) -> Stages:
    """Returns each running stage's old settings if they led to a finished set, or else None."""
    kept = {
        stage
        for name in running["extract"]
        if (feature_set_path(root, name) / METADATA).exists()
        for stage in upstream_stages(name, old_plan["extract"][name])
    }
    return {
        group: {
            key: old_plan[group][key] if (group, key) in kept else None for key in running[group]
        }
        for group in STAGE_GROUPS
    }


def upstream_stages(name: str, settings: dict[str, Any]) -> list[tuple[str, str]]:
    """Returns the group and key of an extraction, and of every stage that it could depend on."""
    dataset = settings["name"]
    return [(group, dataset if group in ("download", "scan") else name) for group in STAGE_GROUPS]
