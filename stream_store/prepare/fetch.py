"""Finds a dataset's files in the mirror or under `raw/`, or else downloads them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stream_store.errors import StreamStoreError
from stream_store.prepare.download import download, sha256_of
from stream_store.prepare.settings import DatasetSettings
from stream_store.prepare.sources import SOURCES
from stream_store.prepare.sources.base import RemoteFile


@dataclass(frozen=True)
class Fetched:
    paths: dict[str, Path]
    receipt: dict[str, Any]  # holds no path, so moving a mirror extracts nothing again


def fetch(root: Path, name: str, settings: DatasetSettings, mirror: Path | None) -> Fetched:
    source = SOURCES[settings.source or name]
    raw = root / "raw" / name
    if mirror and source.files and not mirror.is_dir():
        raise StreamStoreError(f"the mirror {mirror} is not a folder.")
    names = [settings.folder] if settings.folder else [name, source.folder or name]
    folders = [mirror / folder for folder in dict.fromkeys(names)] if mirror else []
    paths, checksums = {}, {}
    for file in source.files:
        places = [folder / file.name for folder in (*folders, raw)]
        path = next((place for place in places if place.is_file()), None)
        if path is None:
            if settings.folder or settings.source:
                # The host's file would be another dataset than the one this name stands for.
                raise StreamStoreError(
                    f"{name} needs {file.name}. Put it at {' or '.join(map(str, places))}"
                    f"{'' if mirror else ', or set the mirror'}."
                )
            download(file, path := raw / file.name)
        paths[file.name] = path
        checksums[file.name] = _checked(path, file, name, settings.unofficial)
    official = all(checksums[file.name] == file.sha256 for file in source.files)
    return Fetched(paths, {"unofficial": not official, "sha256": checksums})


def _checked(path: Path, file: RemoteFile, name: str, unofficial: bool) -> str:
    found = sha256_of(path)
    if found != file.sha256 and not unofficial:
        raise StreamStoreError(
            f"{path} fails the official checksum: its sha256 is {found}, not {file.sha256}. "
            "Replace it or, if it is a sample or a repacked copy, pass --unofficial "
            f"(in params.yaml, `unofficial: true` under datasets.{name})."
        )
    return found
