"""Builds a feature set aside, one builder at a time, and swaps it in whole."""

import ctypes
import errno
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from stream_store._util.errors import StreamStoreError

_AT_FDCWD, _EXCHANGE = -100, 2  # macOS calls the same flag RENAME_SWAP


def staging_folder(path: Path) -> Path:
    """Where a set's unfinished work lies."""
    return path.parent / ".staging" / path.stem  # on the same disk, or a rename would be a copy


@contextmanager
def sole_builder(path: Path) -> Iterator[None]:
    """Holds the set's lock, and tidies up after a build that was killed."""
    folder = staging_folder(path)
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_name(f"{folder.name}.lock")).acquire(blocking=False):
            _settle(path)  # after a build that was killed
            yield
    except Timeout:
        raise StreamStoreError(
            f"another process is building {path}. Wait for it to finish."
        ) from None
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise StreamStoreError(
            f"the disk filled up while building {path} ({error.strerror}). Nothing stored was "
            "changed. Make room and run this again."
        ) from None


@contextmanager
def replacing_set(path: Path) -> Iterator[Path]:
    """An empty folder that takes the place of `path` if all goes well. Needs `sole_builder`."""
    new, old = staging_folder(path) / "new", staging_folder(path) / "old"
    new.mkdir(parents=True)
    try:
        yield new
        if not path.exists():
            new.rename(path)
            return
        _flush(new)  # or a power cut could lose both the old set and the new
        if not _exchanged(new, path):
            path.rename(old)
            new.rename(path)
    finally:
        _settle(path)


def clear_staging(path: Path) -> None:
    """Deletes a set's unfinished work."""
    shutil.rmtree(staging_folder(path), ignore_errors=True)


def _settle(path: Path) -> None:
    new, old = staging_folder(path) / "new", staging_folder(path) / "old"
    if old.exists() and not path.exists():
        old.rename(path)
    for leftover in (new, old):
        shutil.rmtree(leftover, ignore_errors=True)


def _flush(folder: Path) -> None:
    for path in folder.rglob("*"):
        if path.is_file():
            with path.open("rb" if os.name == "posix" else "r+b") as file:
                os.fsync(file.fileno())


def _exchanged(first: Path, second: Path) -> bool:
    """Swaps two folders in one step, where the system and the file system can."""
    if os.name != "posix":
        return False
    system, a, b = ctypes.CDLL(None), os.fsencode(first), os.fsencode(second)
    if sys.platform == "darwin":
        return bool(system.renamex_np(a, b, _EXCHANGE) == 0)
    swap = getattr(system, "renameat2", None)
    return bool(swap and swap(_AT_FDCWD, a, _AT_FDCWD, b, _EXCHANGE) == 0)
