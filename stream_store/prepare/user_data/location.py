"""Where the user's data is, and a checksum of it."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from stream_store._util.errors import StreamStoreError, require_pipeline
from stream_store._util.seeding import digest
from stream_store.prepare.settings import DatasetSettings

_CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir"}


def hub_id(location: str) -> str | None:
    """The Hugging Face dataset that `location` names, or None if it is a file or folder."""
    path = Path(location).expanduser()
    if path.exists():
        return None
    if location.startswith("hf:"):
        return location.removeprefix("hf:")
    like_a_path = path.parent.exists() or re.search(r"\.[A-Za-z]\w*$", location)
    if re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", location) and not like_a_path:
        return location
    raise StreamStoreError(
        f"there is no file or folder {location}. For a Hugging Face dataset, write hf:OWNER/NAME."
    )


def visible(folder: Path) -> list[Path]:
    """A folder's entries, less what operating systems leave there."""
    names = (entry.name for entry in os.scandir(folder))
    kept = (name for name in names if not name.startswith(".") and name.lower() not in _CLUTTER)
    return [folder / name for name in sorted(kept, key=lambda name: (name.casefold(), name))]


def files_under(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    if (real := folder.resolve()) in above:
        return  # a link back to where we came from
    for entry in visible(folder):
        if entry.is_dir():
            yield from files_under(entry, above | {real})
        else:
            yield entry


def receipt(settings: DatasetSettings) -> dict[str, Any]:
    """Changes when the data does, but not when it moves."""
    require_pipeline("requests")
    from stream_store.prepare.download import sha256_of

    assert settings.path
    if repository := hub_id(settings.path):
        return {"origin": repository, "subset": settings.subset}
    path = Path(settings.path).expanduser()
    if path.is_file():
        return {"origin": "the user's file", "sha256": sha256_of(path)}
    files = [file for file in files_under(path) if file.is_file() and os.access(file, os.R_OK)]
    checksums = {file.relative_to(path).as_posix(): sha256_of(file) for file in files}
    return {"origin": "the user's folder", "sha256": digest(checksums)}
