"""Finds the feature set that DVC has just deleted, to rebuild it from, in DVC's own cache."""

import json
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from stream_store._util.validation import read_yaml
from stream_store.project.template import DVC


@contextmanager
def last_recorded(output: Path) -> Iterator[Path]:
    """Yields a folder with the files of an output as `dvc.lock` records it, or an empty folder.

    The lock changes only once a stage has succeeded, so a killed one finds the same files again.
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
    lock = Path("dvc.lock")
    stages = read_yaml(lock).get("stages", {}) if lock.is_file() else {}
    outputs = (each for stage in stages.values() for each in stage.get("outs", ()))
    if not (
        md5 := next((each.get("md5") for each in outputs if Path(each["path"]) == output), None)
    ):
        return {}
    asked = subprocess.run([*DVC, "cache", "dir"], capture_output=True, text=True, check=False)
    cache = Path(asked.stdout.strip(), "files", "md5").absolute()
    listing = cache / md5[:2] / md5[2:]
    files = json.loads(listing.read_bytes()) if listing.is_file() else []
    inside = (each for each in files if ".." not in Path(each["relpath"]).parts)
    return {
        each["relpath"].lstrip("/"): cache / each["md5"][:2] / each["md5"][2:] for each in inside
    }
