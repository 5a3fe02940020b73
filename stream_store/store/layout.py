"""Where things lie under a store's root."""

import re
from pathlib import Path
from typing import TypeVar, cast

from stream_store._util.errors import StreamStoreError
from stream_store.store.remote import Location, children

P = TypeVar("P", bound=Location)

METADATA = "zarr.json"
INPUTS = "input_hash"
NAME = r"\w[\w.-]{0,99}"

# The shuffle's units. They are part of every seed's meaning; shard sizes follow them.
BLOCK_ROWS = 1024
WINDOW_ROWS = 128 * BLOCK_ROWS


def checked_name(name: str, of: str) -> str:
    """Refuses a name that is not safe as a file's."""
    if not isinstance(name, str) or not re.fullmatch(NAME, name):
        raise StreamStoreError(
            f"{name!r} cannot name {of}. Use up to 100 letters, digits, '_', '-' and '.', "
            "starting with a letter or digit."
        )
    return name


def feature_set_path(root: P, name: str) -> P:
    """A set's Zarr group."""
    return cast(P, root / "features" / f"{checked_name(name, 'a feature set')}.zarr")


def has_feature_set(root: Location, name: str) -> bool:
    """True of a damaged one too, so that opening it says what is wrong."""
    path = feature_set_path(root, name)
    return path.is_dir() if isinstance(path, Path) else (path / METADATA).is_file()


def network_path(root: Path, name: str) -> Path:
    """The weights of the encoder that was trained for a set."""
    return root / "networks" / f"{checked_name(name, 'a feature set')}.safetensors"


def feature_set_names(root: Location) -> list[str]:
    """Sorted. A server that lists nothing gives none."""
    return sorted(each.stem for each in children(root / "features") if each.name.endswith(".zarr"))


def shard_name(index: int, row_dimensions: int) -> str:
    """Zarr's key for a chunk that spans whole rows."""
    return f"c.{index}" + ".0" * row_dimensions
