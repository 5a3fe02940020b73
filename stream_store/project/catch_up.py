"""Makes a `dvc repro` that changes the plan follow the new plan.

DVC lists its stages before it runs any, so such a run still has the stages of the old plan:

- It lacks the new stages. They are listed under "added", and the `catch-up` stage runs them.
- A stage that is no longer needed keeps its settings if its output exists, so DVC skips it.
  Otherwise its settings become null, and it does nothing.
- A `scan` stage still depends on its old path. If that path is gone, a temporary stand-in file
  is created there.

`stream-store build` updates the plan before DVC starts, so it needs none of this.
"""

from contextlib import suppress
from pathlib import Path
from typing import Any

from stream_store.store.layout import METADATA, feature_set_path

STAGE_GROUPS = ("download", "scan", "hash-code", "train", "extract")  # Upstream comes first.
STAND_IN_TEXT = "stream-store put this here for one run of `dvc repro`. It is safe to delete.\n"
# Maps a group and then a key to a stage's settings, whose `input` is the file that it depends on.
Stages = dict[str, dict[str, Any]]


def added_stages(wanted: Stages, running: Stages) -> list[str]:
    """Returns the names of the stages of each feature set that is new or has a new input."""
    needed = {
        stage
        for name, settings in wanted["extract"].items()
        if running["extract"].get(name) != settings["input"]
        for stage in _upstream_stages(name, settings)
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
        for stage in _upstream_stages(name, old_plan["extract"][name])
    }
    return {
        group: {
            key: old_plan[group][key] if (group, key) in kept else None for key in running[group]
        }
        for group in STAGE_GROUPS
    }


def create_stand_ins(wanted: Stages, running: Stages) -> list[str]:
    """Creates a file at each missing path that only an old `scan` stage depends on.

    Returns the new paths: each file, followed by its new folders from the innermost outwards.
    """
    created: list[str] = []
    wanted_inputs = {settings["input"] for settings in wanted["scan"].values()}
    for path in map(Path, set(running["scan"].values()) - wanted_inputs):
        if missing := [part for part in (path, *path.parents) if not part.exists()]:
            with suppress(OSError):  # This run then fails on the old path, but the next one works.
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(STAND_IN_TEXT)
                created += map(str, missing)
    return created


def remove_stand_ins(created: list[str]) -> None:
    """Removes the stand-in files and their folders, but nothing that the user has put there."""
    content = STAND_IN_TEXT.encode()
    for path in sorted(map(Path, created), reverse=True):
        with suppress(OSError):
            if not path.is_file():
                path.rmdir()
            elif path.stat().st_size == len(content) and path.read_bytes() == content:
                path.unlink()


def _upstream_stages(name: str, settings: dict[str, Any]) -> list[tuple[str, str]]:
    """Returns the group and key of an extraction, and of every stage that it could depend on."""
    dataset = settings["name"]
    return [(group, dataset if group in ("download", "scan") else name) for group in STAGE_GROUPS]
