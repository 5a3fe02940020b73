"""Makes the `dvc repro` that changes the plan do as the new plan says.

DVC lists its stages before it runs any, so that run still has the old ones:

- It lacks the `added` stages, and the `catch-up` stage runs those.
- A stage that is no longer wanted keeps its settings if its output is there, so DVC skips it.
  Otherwise they become null, and it does nothing.
- A `scan` stage still depends on its old path. If that is gone, a stand-in lies there meanwhile.

`stream-store build` plans before DVC starts, and needs none of this.
"""

from contextlib import suppress
from pathlib import Path
from typing import Any

from stream_store.store.layout import METADATA, feature_set_path

GROUPS = ("download", "scan", "hash-code", "train", "extract")  # upstream first
STAND_IN = "stream-store put this here for one run of `dvc repro`. It is safe to delete.\n"
# Stage group -> stage key -> its settings, whose `input` is the file that the stage depends on.
Stages = dict[str, dict[str, Any]]


def added(wanted: Stages, running: Stages) -> list[str]:
    """The stages of each feature set that is new, or has a new input."""
    needed = {
        stage
        for name, settings in wanted["extract"].items()
        if running["extract"].get(name) != settings["input"]
        for stage in _upstream(name, settings)
    }
    return [f"{group}@{key}" for group in GROUPS for key in wanted[group] if (group, key) in needed]


def left_over(root: Path, old: dict[str, Any], running: Stages) -> Stages:
    """The running stages' settings: the old ones if they led to a finished set, or else None."""
    kept = {
        stage
        for name in running["extract"]
        if (feature_set_path(root, name) / METADATA).exists()
        for stage in _upstream(name, old["extract"][name])
    }
    return {
        group: {key: old[group][key] if (group, key) in kept else None for key in running[group]}
        for group in GROUPS
    }


def make_stand_ins(wanted: Stages, running: Stages) -> list[str]:
    """Gives all that it made: the files, each followed by its new folders from the inside out."""
    made: list[str] = []
    for path in map(
        Path, set(running["scan"].values()) - {s["input"] for s in wanted["scan"].values()}
    ):
        if absent := [each for each in (path, *path.parents) if not each.exists()]:
            with suppress(OSError):  # then this run fails on the old path, and the next does not
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(STAND_IN)
                made += map(str, absent)
    return made


def remove_stand_ins(made: list[str]) -> None:
    """Whatever the user has put there since is left alone."""
    for path in sorted(map(Path, made), reverse=True):
        with suppress(OSError):
            if not path.is_file():
                path.rmdir()
            elif path.stat().st_size == len(STAND_IN) and path.read_bytes() == STAND_IN.encode():
                path.unlink()


def _upstream(name: str, settings: dict[str, Any]) -> list[tuple[str, str]]:
    """An extraction, and every stage that it could need."""
    dataset = settings["name"]
    return [(group, dataset if group in ("download", "scan") else name) for group in GROUPS]
