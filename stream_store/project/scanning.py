"""Notices changes to the user's own files, which a co-author may not have.

The `scan` stage runs every time, and does not depend on the files' path. DVC would otherwise stop
at a path that is missing, even when the features have been pulled or the dataset has been moved.
"""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from stream_store._util.errors import StreamStoreError
from stream_store._util.files import parse_json, write_json
from stream_store._util.messages import warn
from stream_store._util.seeding import digest
from stream_store._util.validation import read_yaml
from stream_store.prepare.settings import DatasetSettings
from stream_store.prepare.user_data.files import File, folder_files
from stream_store.prepare.user_data.location import on_disk, receipt
from stream_store.project.dvc_lock import DvcLock

UPGRADE_ADVICE = (
    "Run `stream-store init` in an empty folder, and copy its dvc.yaml and the scripts in its "
    "pipeline/ over these."
)


def has_files(location: str) -> bool:
    """Returns whether a dataset's `path` names a file, or a folder that is not empty.

    A clone may have the folder without the data, for example with only a .gitignore in it.
    """
    path = on_disk(location)
    return path is not None and (path.is_file() or any(path.glob("[!.]*")))


def missing_files_error(dataset: str, location: str, advice: str) -> StreamStoreError:
    """Returns the error for a `dataset` whose files are needed, but are not at its `location`."""
    problem = (
        f"the folder {location} is empty"
        if on_disk(location)
        else f"there is no file or folder {location}"
    )
    return StreamStoreError(f"params.yaml: datasets.{dataset}.path: {problem}. {advice}")


def current_receipt(root: Path, dataset: str, settings: DatasetSettings) -> dict[str, Any]:
    """Returns the checksum of a dataset's files. It reads them only if a size or time changed."""
    path = on_disk(str(settings.path))
    assert path
    files = folder_files(path) if path.is_dir() else [File.at(path)]
    signature = digest([[file.where, _size_and_times(file)] for file in files])
    cache = root / ".scans" / f"{dataset}.json"
    with suppress(OSError, ValueError, KeyError, TypeError):
        return parse_json(cache.read_bytes())[signature]
    content = receipt(settings, files)
    write_json(cache, {signature: content})
    return content


def warn_of_missing_dependencies(paths: dict[str, str]) -> None:
    """Explains why DVC will stop, if dvc.yaml makes `scan` depend on a path that is missing.

    Args:
        paths: The path that DVC has for each dataset's `scan` stage.
    """
    if "${item}" not in _scan_dependencies():
        return
    for dataset, path in paths.items():
        if not Path(path).exists():
            warn(
                "scan-needs-path",
                f"In this dvc.yaml, scan@{dataset} depends on {path}, which is missing, so DVC "
                "may stop at that stage.",
                "If you moved the files, run `dvc repro` again. If you have only the features, "
                f"run `dvc repro --allow-missing`. To remove this dependency: {UPGRADE_ADVICE}",
            )


def warn_if_written_by_stage(dataset: str, location: str) -> None:
    """Gives a warning if a stage writes a dataset's files, and DVC may run it after `scan`."""
    if _scan_dependencies():
        return
    watched = (on_disk(location) or Path(location)).resolve()
    for output in DvcLock().outputs():
        if output.resolve().is_relative_to(watched) or watched.is_relative_to(output.resolve()):
            warn(
                "scan-may-run-first",
                f"A stage writes {output}, and DVC may run it after scan@{dataset}. The features "
                "would then be out of date until the next run.",
                f"In dvc.yaml, add `deps: [{output}]` to the `scan` stage.",
            )


def _scan_dependencies() -> list[str]:
    path = Path("dvc.yaml")
    stages = read_yaml(path).get("stages", {}) if path.is_file() else {}
    return stages.get("scan", {}).get("do", {}).get("deps") or []


def _size_and_times(file: File) -> list[int] | None:
    try:
        status = os.stat(file.where)  # noqa: PTH116 (making a Path for each file is slow)
    except OSError:  # It is a broken link.
        return None
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
