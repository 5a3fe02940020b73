"""Reads and writes lock files, which hold a stream's description and its features' hashes.

A lock file also holds the concept mapping and any calibrated angles. It lists up to 1,000 tasks, or
one round of an endless stream. Loading it with other features gives an error that names the sets
that differ.

If `class_order` or `domain_order` lists names, then lock files, saved states and runs record a hash
of the set's names in `names`. They are refused, or run again, if those names change. A file without
that hash opens without the check.
"""

from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field

from stream_store._util.errors import StreamStoreError
from stream_store._util.files import parse_json, write_json
from stream_store._util.validation import checked
from stream_store.store.reader import FeatureSet
from stream_store.store.remote import Location
from stream_store.streams.identity import StreamIdentity

FORMAT = 1
MAX_LISTED_TASKS = 1000  # the description determines the remaining tasks


class _ListedTask(BaseModel, defer_build=True):
    name: str


class LockFile(BaseModel, defer_build=True):
    """The fields read from a lock file. It includes the concept maps, so it needs no tables."""

    format: int
    name: str
    fingerprint: str
    seed: int
    recipe: dict[str, Any]
    features: dict[str, str]
    tasks: list[_ListedTask]
    concepts: dict[str, dict[int, Annotated[int, Field(ge=0)]]] = {}
    angles: tuple[Annotated[float, Field(strict=True, ge=-360, le=360)], ...] = ()
    standardisation: dict[str, str] = {}
    names: str | None = None

    def check_features(self, path: Location, sets: list[FeatureSet]) -> None:
        """Raises an error unless `sets` are the feature sets that the file was saved from."""
        differences = [
            f"{features.name} has fingerprint {features.fingerprint[:12]} here, "
            f"not {str(pinned)[:12]}"
            for features in sets
            if (pinned := self.features.get(features.name)) != features.fingerprint
        ]
        if differences:
            raise StreamStoreError(
                f"{path} was saved from other features: {'; '.join(differences)}. "
                "Get the original sets (`dvc pull`), or make a new stream from these."
            )
        for features in sets:
            concept_map = self.concepts.get(features.name)
            if concept_map is not None and concept_map.keys() != features.class_names.keys():
                raise _edited_file_error(path)

    def check_unedited(
        self, path: Location, rebuilt: dict[str, Any], identity: StreamIdentity
    ) -> None:
        """Raises an error unless the file matches `rebuilt`, which describes the loaded stream."""
        same_tasks = [task.name for task in self.tasks] == [t["name"] for t in rebuilt["tasks"]]
        if not identity.matches(self.fingerprint, self.names) or not same_tasks:
            raise _edited_file_error(path)
        if self.standardisation != rebuilt.get("standardisation", {}):
            raise StreamStoreError(
                f"{path} pins other means and scales than `standardise` gives here. If it was not "
                "edited, this machine's arithmetic does not follow IEEE 754."
            )


def write(path: Path, description: dict[str, Any]) -> None:
    """Writes the result of `Stream.describe` as a lock file."""
    try:
        write_json(path, description)
    except OSError as error:
        raise StreamStoreError(f"cannot write the lock file {path}: {error.strerror}.") from None


def read(path: Location) -> LockFile:
    """Reads a lock file, and validates its format and fields."""
    try:
        content = parse_json(path.read_bytes())
    except OSError as error:
        raise StreamStoreError(f"cannot read the lock file {path}: {error.strerror}.") from None
    except ValueError as error:
        raise StreamStoreError(f"{path} is not a lock file: {error}.") from None
    match content:
        case {"format": int(version)} if version > FORMAT:
            raise StreamStoreError(
                f"{path} has format {version}, and this release reads up to {FORMAT}. "
                "Upgrade stream-store."
            )
    return checked(content, LockFile, f"{path} is not a lock file, or has been edited")


def _edited_file_error(path: Location) -> StreamStoreError:
    return StreamStoreError(
        f"{path} has been edited, or its sets' classes renamed: its fingerprint disagrees with the "
        "rest. Save the stream again."
    )
