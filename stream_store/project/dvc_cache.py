"""Finds a feature set in DVC's cache after DVC has deleted it, so that its rows can be reused."""

import json
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from stream_store.project.dvc_lock import DvcLock
from stream_store.project.template import DVC


@contextmanager
def cached_output(output: Path) -> Iterator[Path]:
    """Yields a folder with the files of an output as `dvc.lock` records it, or an empty folder.

    The lock changes only after a stage succeeds, so the same files are found again after a kill.
    """
    folder = Path(tempfile.mkdtemp(prefix="stream-store-"))
    try:
        for name, cached in _cached_files(output).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            _link_or_copy(cached, folder / name)
        yield folder
    finally:
        shutil.rmtree(folder)


def _link_or_copy(cached: Path, path: Path) -> None:
    """Makes a symbolic link, or a copy for a Windows user who has no right to make links.

    A hard link would share the cached file's read-only flag, and Windows could not delete it.
    """
    try:
        path.symlink_to(cached)
    except OSError:
        with suppress(FileNotFoundError):  # An incomplete cache only prevents the reuse of rows.
            shutil.copyfile(cached, path)


def _cached_files(output: Path) -> dict[str, Path]:
    """Maps the relative path of each file of a DVC output to its path in DVC's cache."""
    md5 = DvcLock().outputs().get(output)
    if not md5:
        return {}
    result = subprocess.run([*DVC, "cache", "dir"], capture_output=True, text=True, check=False)
    cache = Path(result.stdout.strip(), "files", "md5").absolute()
    listing = cache / md5[:2] / md5[2:]
    files = json.loads(listing.read_bytes()) if listing.is_file() else []
    return {
        file["relpath"].lstrip("/"): cache / file["md5"][:2] / file["md5"][2:]
        for file in files
        if ".." not in Path(file["relpath"]).parts
    }
