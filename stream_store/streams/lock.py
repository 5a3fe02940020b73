"""Lock files: a stream's description as JSON, pinned to the hashes of its features."""

import json
from pathlib import Path
from typing import Any

from stream_store.errors import StreamStoreError
from stream_store.files import write_json

FORMAT = 1
_FIELDS = {
    "format": int,
    "name": str,
    "fingerprint": str,
    "seed": int,
    "recipe": dict,
    "features": dict,
    "tasks": list,
}


def write(path: Path, lock: dict[str, Any]) -> None:
    try:
        write_json(path, lock)
    except OSError as error:
        raise StreamStoreError(f"cannot write the lock file {path}: {error.strerror}.") from None


def read(path: Path) -> dict[str, Any]:
    try:
        lock = json.loads(path.read_bytes())
    except OSError as error:
        raise StreamStoreError(f"cannot read the lock file {path}: {error.strerror}.") from None
    except ValueError as error:
        raise StreamStoreError(f"{path} is not a lock file: {error}.") from None
    if isinstance(lock, dict) and isinstance(lock.get("format"), int) and lock["format"] > FORMAT:
        raise StreamStoreError(
            f"{path} has format {lock['format']}, and this release reads up to {FORMAT}. "
            "Upgrade stream-store."
        )
    for key, kind in _FIELDS.items():
        if not isinstance(lock, dict) or not isinstance(lock.get(key), kind):
            raise StreamStoreError(f"{path} is not a lock file: it has no valid {key!r}.")
    return lock


def check(path: Path, saved: dict[str, Any], rebuilt: dict[str, Any]) -> None:
    """Refuses a stream that is not the saved one, and says what differs."""
    differences = [
        f"{name} has fingerprint {here[:12]} here, not {str(saved['features'].get(name))[:12]}"
        for name, here in rebuilt["features"].items()
        if saved["features"].get(name) != here
    ]
    if differences:
        raise StreamStoreError(
            f"{path} was saved from other features: {'; '.join(differences)}. "
            "Get the original sets (`dvc pull`), or make a new stream from these."
        )
    if saved["fingerprint"] != rebuilt["fingerprint"] or _names(saved) != _names(rebuilt):
        raise StreamStoreError(
            f"{path} has been edited: its seed, recipe, tasks and fingerprint disagree. "
            "Save the stream again."
        )


def _names(lock: dict[str, Any]) -> list[object]:
    return [isinstance(task, dict) and task.get("name") for task in lock["tasks"]]
