"""Finds a dataset's files in the mirror or under `raw/`, or else downloads them.

The mirror comes from `--mirror`, or else `mirror` in `params.yaml`, or else `$STREAM_STORE_MIRROR`.
A file's path in it is `<dataset>/<official file name>`. The folders `domainnet` and `cifar100` each
serve two datasets.

A download is retried and resumed, and gets its final name only when its checksum is right. A busy
host (429, or `Retry-After`) is waited for, up to five minutes in all. If every host fails, the
error says why, and where to put the file by hand.

CIFAR comes from its Parquet copy on the Hugging Face Hub first, because its own host is slow. SVHN
and CINIC-10 fall back to such copies. The order of the rows may differ between copies, so the
manifest records the copy, and `use: official` or `use: hub` chooses one. Parquet copies and most
Amazon files have no published checksum, so they are only checked for being complete. Archives are
never unpacked, and no code in CIFAR's pickles is run.

A file that fails its official checksum is refused without `--unofficial`, which the manifest
records. Other data in a known layout can have its own name under `datasets`. For example,
`pacs-photo: {source: domainnet-real, folder: pacs, unofficial: true}` reads `<mirror>/pacs/`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stream_store._util.errors import StreamStoreError
from stream_store.prepare.download import download, sha256_of
from stream_store.prepare.settings import DatasetSettings
from stream_store.prepare.sources import SOURCES
from stream_store.prepare.sources.base import Distribution, RemoteFile


@dataclass(frozen=True)
class FetchedFiles:
    """The distribution of a dataset that was found, and the paths of its files."""

    distribution: Distribution
    paths: dict[str, Path]
    receipt: dict[str, Any]  # It holds no paths, so moving a mirror causes no new extraction.


def fetch(
    root: Path, name: str, settings: DatasetSettings, mirror: Path | None, may_download: bool = True
) -> FetchedFiles:
    """Finds or downloads the files of a built-in dataset, and verifies their checksums."""
    source = SOURCES.load(settings.source or name)
    if mirror and source.copies[0].files and not mirror.is_dir():
        raise StreamStoreError(f"the mirror {mirror} is not a folder.")
    shared_folder = source.folder or settings.source or name
    names = [settings.folder] if settings.folder else [name, shared_folder]
    mirror_folders = [mirror / folder for folder in dict.fromkeys(names)] if mirror else []
    folders = [*mirror_folders, root / "raw" / (settings.folder or shared_folder)]

    offered: Sequence[Distribution] = source.copies
    if source.choose_distributions:
        offered = source.choose_distributions(settings, mirror_folders)
    allowed = [candidate for candidate in offered if settings.use in (None, candidate.name)]
    if on_disk := [candidate for candidate in allowed if not _missing_files(candidate, folders)]:
        distribution = _prefer_official(on_disk)
    elif settings.folder or not may_download:
        # A named folder stands for another dataset than the host's, so nothing is downloaded.
        missing = _missing_files(_prefer_official(allowed), folders)[0]
        raise StreamStoreError(
            f"{name} needs {missing.name}. Put it in {' or '.join(map(str, folders))}"
            f"{'' if mirror else ', or set the mirror'}."
        )
    else:
        distribution = _download_first_available(allowed, folders)

    files = distribution.files
    paths = {file.name: path for file in files if (path := _find_file(file, folders))}
    checksums = {file.name: (file.checksum or sha256_of)(paths[file.name]) for file in files}
    altered = [file for file in files if file.sha256 not in (None, checksums[file.name])]
    if altered and not settings.unofficial:
        file = altered[0]
        raise StreamStoreError(
            f"{paths[file.name]} fails the official checksum: its sha256 is "
            f"{checksums[file.name]}, not {file.sha256}. Replace it or, if it is a sample or a "
            "repacked copy, pass --unofficial (in params.yaml, `unofficial: true` under "
            f"datasets.{name})."
        )
    unchecked = [file.name for file in files if file.sha256 is None]
    receipt = {
        "copy": distribution.name,
        "unofficial": bool(altered or (unchecked and settings.unofficial)),
        "sha256": checksums,
        "no_published_checksum": unchecked,
    }
    return FetchedFiles(distribution, paths, receipt if files else {})


def _prefer_official(distributions: list[Distribution]) -> Distribution:
    return min(distributions, key=lambda distribution: distribution.name != "official")


def _missing_files(distribution: Distribution, folders: list[Path]) -> list[RemoteFile]:
    return [file for file in distribution.files if not _find_file(file, folders)]


def _find_file(file: RemoteFile, folders: list[Path]) -> Path | None:
    return next((folder / file.name for folder in folders if (folder / file.name).is_file()), None)


def _download_first_available(candidates: list[Distribution], folders: list[Path]) -> Distribution:
    failures = {}
    for distribution in candidates:
        try:
            for file in _missing_files(distribution, folders):
                download(file, folders[-1] / file.name)
        except StreamStoreError as error:
            failures[distribution.name] = str(error)
        else:
            return distribution
    # Sorting puts "official" last, so the message ends with the file to download by hand.
    raise StreamStoreError("\n".join(failures[name] for name in sorted(failures)))
