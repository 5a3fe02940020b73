"""Lock files: a stream's description as JSON, pinned to the hashes of its features."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field

from stream_store._util.errors import StreamStoreError
from stream_store._util.files import parsed_json, write_json
from stream_store._util.validation import checked
from stream_store.store.reader import FeatureSet
from stream_store.store.remote import Location
from stream_store.streams.identity import StreamIdentity

FORMAT = 1
TASKS_LISTED = 1000  # the description fixes the rest


class _ListedTask(BaseModel, defer_build=True):
    name: str


class LockFile(BaseModel, defer_build=True):
    """What is read of a lock file. It holds its own concept maps, so it outlives their tables."""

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
        """Refuses sets other than the pinned ones."""
        differences = [
            f"{each.name} has fingerprint {each.fingerprint[:12]} here, not {str(pinned)[:12]}"
            for each in sets
            if (pinned := self.features.get(each.name)) != each.fingerprint
        ]
        if differences:
            raise StreamStoreError(
                f"{path} was saved from other features: {'; '.join(differences)}. "
                "Get the original sets (`dvc pull`), or make a new stream from these."
            )
        for each in sets:
            if self.concepts.get(each.name, each.class_names).keys() != each.class_names.keys():
                raise _edited(path)

    def check_unedited(
        self, path: Location, rebuilt: dict[str, Any], identity: StreamIdentity
    ) -> None:
        """Compares it with the description of the stream that was made from it."""
        same_tasks = [task.name for task in self.tasks] == [t["name"] for t in rebuilt["tasks"]]
        if not identity.matches(self.fingerprint, self.names) or not same_tasks:
            raise _edited(path)
        if self.standardisation != rebuilt.get("standardisation", {}):
            raise StreamStoreError(
                f"{path} pins other means and scales than `standardise` gives here. If it was not "
                "edited, this machine's arithmetic is not IEEE 754's."
            )


def write(path: Path, description: dict[str, Any]) -> None:
    """Saves what `Stream.describe` gave."""
    try:
        write_json(path, description)
    except OSError as error:
        raise StreamStoreError(f"cannot write the lock file {path}: {error.strerror}.") from None


def read(path: Location) -> LockFile:
    """Opens a lock file, and checks its form."""
    try:
        content = parsed_json(path.read_bytes())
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


def _edited(path: Location) -> StreamStoreError:
    return StreamStoreError(
        f"{path} has been edited, or its sets' classes renamed: its fingerprint disagrees with the "
        "rest. Save the stream again."
    )
