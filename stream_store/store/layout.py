"""The names and paths of the files in a store."""

import re
from pathlib import Path
from typing import TypeVar, cast

from stream_store._util.errors import StreamStoreError
from stream_store.store.remote import Location, children

LocationT = TypeVar("LocationT", bound=Location)

METADATA = "zarr.json"
INPUT_HASHES = "input_hash"
SOURCES = "source"
NAME = r"\w[\w.-]{0,99}"

# Rows are shuffled in blocks and windows of these sizes, and shard sizes are chosen to match.
# Changing them would change the stream that every seed gives.
BLOCK_ROWS = 1024
WINDOW_ROWS = 128 * BLOCK_ROWS


def checked_name(name: str, description: str) -> str:
    """Returns `name`, or raises an error if it is not safe to use as a file name."""
    if not isinstance(name, str) or not re.fullmatch(NAME, name):
        raise StreamStoreError(
            f"{name!r} cannot name {description}. Use up to 100 letters, digits, '_', '-' and '.', "
            "starting with a letter or digit."
        )
    return name


def feature_set_path(root: LocationT, name: str) -> LocationT:
    """Returns the path of a feature set's Zarr group."""
    return cast(LocationT, root / "features" / f"{checked_name(name, 'a feature set')}.zarr")


def has_feature_set(root: Location, name: str) -> bool:
    """Returns whether a set exists. A damaged set counts, so opening it reports the damage."""
    path = feature_set_path(root, name)
    return path.is_dir() if isinstance(path, Path) else (path / METADATA).is_file()


def network_path(root: Path, name: str) -> Path:
    """Returns the path of the weights of the encoder that was trained for a feature set."""
    return root / "networks" / f"{checked_name(name, 'a feature set')}.safetensors"


def feature_set_names(root: Location) -> list[str]:
    """Returns the sorted names of a store's sets, or [] if it has no `features` folder."""
    entries = children(root / "features")
    return sorted(entry.stem for entry in entries if entry.name.endswith(".zarr"))


def shard_name(index: int, row_dimensions: int) -> str:
    """Returns the file name of a shard, which is Zarr's key for a chunk of whole rows."""
    return f"c.{index}" + ".0" * row_dimensions
