"""Reads `dvc.lock`, where DVC records the last successful run of each stage."""

import hashlib
from pathlib import Path
from typing import Any

from stream_store._util.validation import read_yaml


class DvcLock:
    """The content of `dvc.lock` in the working folder. It is empty before the first run."""

    def __init__(self) -> None:
        path = Path("dvc.lock")
        self._stages: dict[str, Any] = read_yaml(path).get("stages", {}) if path.is_file() else {}

    def settings(self, group: str, key: str) -> dict[str, Any] | None:
        """Returns the plan's settings with which the stage `group@key` last ran, or None."""
        tracked = self._stages.get(f"{group}@{key}", {}).get("params", {})
        return tracked.get("pipeline/plan.yaml", {}).get(f"plan.{group}.{key}")

    def outputs(self) -> dict[Path, str | None]:
        """Returns the MD5 checksum of every stage's outputs, by their paths."""
        entries = (entry for stage in self._stages.values() for entry in stage.get("outs", ()))
        return {Path(entry["path"]): entry.get("md5") for entry in entries}

    def has_output(self, path: Path) -> bool:
        """Returns whether a file exists, and has the content that its stage last wrote."""
        return path.is_file() and _md5(path) == self.outputs().get(path)

    def has_input(self, group: str, key: str, path: Path) -> bool:
        """Returns whether a file exists, and has the content that `group@key` last read."""
        entries = self._stages.get(f"{group}@{key}", {}).get("deps", ())
        recorded = {Path(entry["path"]): entry.get("md5") for entry in entries}
        return path.is_file() and _md5(path) == recorded.get(path)


def _md5(path: Path) -> str:
    return hashlib.md5(path.read_bytes(), usedforsecurity=False).hexdigest()
