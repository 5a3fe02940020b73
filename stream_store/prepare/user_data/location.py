"""Finds the user's data on disk or on the Hub, and computes its checksum."""

import os
import re
from pathlib import Path
from typing import Any

from stream_store._util.errors import StreamStoreError, require_pipeline
from stream_store._util.seeding import digest
from stream_store.prepare.settings import DatasetSettings
from stream_store.prepare.user_data.files import File, folder_files, is_archive

_HUB_PREFIX = re.compile(r"hf://(datasets/)?|https://(huggingface|hf)\.co/datasets/|hf:")


def on_disk(location: str) -> Path | None:
    """Returns the file or folder that a location names, or the archive that contains it."""
    path = Path(location).expanduser()
    if path.exists():
        return path
    return next((each for each in path.parents if is_archive(each.name) and each.is_file()), None)


def is_hub_id(location: str) -> bool:
    """Returns whether a location that is not on disk has the form of a Hugging Face dataset."""
    if _HUB_PREFIX.match(location):
        return True
    repository = location.partition("@")[0]
    like_a_path = Path(repository).parent.exists() or re.search(r"\.[A-Za-z]\w*$", repository)
    return bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", repository)) and not like_a_path


def hub_id(location: str) -> str | None:
    """Returns the Hugging Face dataset that a location names, or None if it is on disk."""
    if on_disk(location):
        return None
    if prefix := _HUB_PREFIX.match(location):
        return location[prefix.end() :].removesuffix("/")
    if is_hub_id(location):
        return location
    raise StreamStoreError(
        f"there is no file or folder {location}. For a Hugging Face dataset, write hf:OWNER/NAME."
    )


def receipt(
    settings: DatasetSettings, files: list[File] | None = None, known: dict[str, str] | None = None
) -> dict[str, Any]:
    """Returns a record that changes when the data does, but not when it is moved.

    Args:
        settings: The dataset.
        files: The files in its folder, if they have been listed already.
        known: The checksums that have been computed already, by the files' paths.
    """
    require_pipeline("requests")
    from stream_store.prepare.download import sha256_of

    assert settings.path
    if not (path := on_disk(settings.path)):
        return {"origin": hub_id(settings.path), "subset": settings.subset}
    if path.is_file():
        return {"origin": "the user's file", "sha256": sha256_of(path)}
    known, checksums = known or {}, {}
    for file in files or folder_files(path):
        if file.where in known and not file.compression:
            checksums[str(file)] = known[file.where]
        elif os.access(file.where, os.R_OK):
            checksums[str(file)] = sha256_of(Path(file.where))
    return {"origin": "the user's folder", "sha256": digest(checksums)}
