"""Finds a dataset's files in the mirror or under `raw/`, or else downloads them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stream_store._util.errors import StreamStoreError
from stream_store.prepare.download import download, sha256_of
from stream_store.prepare.settings import DatasetSettings
from stream_store.prepare.sources import SOURCES
from stream_store.prepare.sources.base import Distribution, RemoteFile


@dataclass(frozen=True)
class Fetched:
    """The copy of a dataset that was found, and where its files are."""

    copy: Distribution
    paths: dict[str, Path]
    receipt: dict[str, Any]  # holds no path, so moving a mirror extracts nothing again


def fetch(root: Path, name: str, settings: DatasetSettings, mirror: Path | None) -> Fetched:
    """A built-in dataset's files, checked."""
    source = SOURCES.load(settings.source or name)
    if mirror and source.copies[0].files and not mirror.is_dir():
        raise StreamStoreError(f"the mirror {mirror} is not a folder.")
    shared = source.folder or settings.source or name
    names = [settings.folder] if settings.folder else [name, shared]
    mirrored = [mirror / folder for folder in dict.fromkeys(names)] if mirror else []
    folders = [*mirrored, root / "raw" / (settings.folder or shared)]

    offered = source.choose_copies(settings, mirrored) if source.choose_copies else source.copies
    copies = [copy for copy in offered if settings.use in (None, copy.name)]
    at_hand = [copy for copy in copies if all(_find(file, folders) for file in copy.files)]
    if at_hand:
        copy = min(at_hand, key=lambda each: each.name != "official")
    elif settings.folder:
        # A host's files would be another dataset than the one that this folder stands for.
        wanted = min(copies, key=lambda each: each.name != "official").files
        absent = next(file.name for file in wanted if not _find(file, folders))
        raise StreamStoreError(
            f"{name} needs {absent}. Put it in {' or '.join(map(str, folders))}"
            f"{'' if mirror else ', or set the mirror'}."
        )
    else:
        copy = _download_one_of(copies, folders)

    paths = {file.name: path for file in copy.files if (path := _find(file, folders))}
    found = {file.name: (file.checksum or sha256_of)(paths[file.name]) for file in copy.files}
    altered = [file for file in copy.files if file.sha256 not in (None, found[file.name])]
    if altered and not settings.unofficial:
        file = altered[0]
        raise StreamStoreError(
            f"{paths[file.name]} fails the official checksum: its sha256 is {found[file.name]}, "
            f"not {file.sha256}. Replace it or, if it is a sample or a repacked copy, pass "
            f"--unofficial (in params.yaml, `unofficial: true` under datasets.{name})."
        )
    unchecked = [file.name for file in copy.files if file.sha256 is None]
    receipt = {
        "copy": copy.name,
        "unofficial": bool(altered or (unchecked and settings.unofficial)),
        "sha256": found,
        "no_published_checksum": unchecked,
    }
    return Fetched(copy, paths, receipt if copy.files else {})


def _find(file: RemoteFile, folders: list[Path]) -> Path | None:
    return next((folder / file.name for folder in folders if (folder / file.name).is_file()), None)


def _download_one_of(copies: list[Distribution], folders: list[Path]) -> Distribution:
    failures = {}
    for copy in copies:
        try:
            for file in copy.files:
                if not _find(file, folders):
                    download(file, folders[-1] / file.name)
        except StreamStoreError as error:
            failures[copy.name] = str(error)
        else:
            return copy
    # The official file is the one to fetch by hand, so its advice comes last.
    raise StreamStoreError("\n".join(failures[name] for name in sorted(failures)))
