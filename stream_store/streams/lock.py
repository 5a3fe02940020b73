"""Lock files: a stream's description as JSON, pinned to the hashes of its features."""

import json
from pathlib import Path
from typing import Any

from stream_store._util.errors import StreamStoreError
from stream_store._util.files import write_json
from stream_store.store.reader import FeatureSet
from stream_store.store.remote import Place
from stream_store.streams.groups import LabelMap

FORMAT = 1
TASKS_LISTED = 1000  # the description fixes the rest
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


def read(path: Place) -> dict[str, Any]:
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


def check_features(path: Place, saved: dict[str, Any], sets: list[FeatureSet]) -> None:
    differences = [
        f"{each.name} has fingerprint {each.fingerprint[:12]} here, not {str(pinned)[:12]}"
        for each in sets
        if (pinned := saved["features"].get(each.name)) != each.fingerprint
    ]
    if differences:
        raise StreamStoreError(
            f"{path} was saved from other features: {'; '.join(differences)}. "
            "Get the original sets (`dvc pull`), or make a new stream from these."
        )


def check_unedited(path: Place, saved: dict[str, Any], rebuilt: dict[str, Any]) -> None:
    if saved["fingerprint"] != rebuilt["fingerprint"] or _names(saved) != _names(rebuilt):
        raise _edited(path)


def concept_maps(path: Place, saved: dict[str, Any], sets: list[FeatureSet]) -> dict[str, LabelMap]:
    """The file holds its own maps, so it outlives the tables that they came from."""
    try:
        maps = {
            each.name: {label: int(pinned[str(label)]) for label in each.class_names}
            for each in sets
            if (pinned := saved.get("concepts", {}).get(each.name))
        }
    except (AttributeError, KeyError, TypeError, ValueError):
        raise _edited(path) from None
    return maps


def angles(path: Place, saved: dict[str, Any]) -> list[float]:
    found = saved.get("angles")
    if not isinstance(found, list) or not all(
        isinstance(each, int | float) and abs(each) <= 360 for each in found
    ):
        raise _edited(path)
    return found


def _edited(path: Place) -> StreamStoreError:
    return StreamStoreError(
        f"{path} has been edited: its fingerprint disagrees with the rest. Save the stream again."
    )


def _names(lock: dict[str, Any]) -> list[object]:
    return [isinstance(task, dict) and task.get("name") for task in lock["tasks"]]
