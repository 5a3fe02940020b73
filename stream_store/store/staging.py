"""Builds a feature set in a staging folder, under a lock, and then swaps it into place.

Unfinished work is in `data/features/.staging/`, which is safe to delete when nothing is being
built. On Linux and macOS, a finished set replaces the old one atomically. A reader that has the old
set open then gets an error, and never a mixture of rows.

- On the same machine, a resumed build gives the same bytes as an uninterrupted one.
- Finished shards are discarded if the data, the weights, the precision, the type of device or the
  version of torch has changed, or if the self-check now gives other features.
- If a worker process dies, the workers are restarted and no row is lost. If the same rows kill a
  worker three times, the build stops and names their files.
- Too little disk space is refused before encoding starts. If the disk fills later, the finished
  shards are kept.
- A second build of the same set at the same time is refused.
- DVC deletes a stage's output before it runs the stage. After a failed `dvc repro`, undo your
  change and run it again to restore the old set from the cache. If you fix the cause instead, the
  old rows are still reused.
- If DVC says that a file "is busy" after a kill, wait for the killed processes to end, or delete
  `.dvc/tmp/rwlock`.
"""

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

_AT_FDCWD = -100
_RENAME_EXCHANGE = 2  # macOS calls the same flag RENAME_SWAP.


def staging_folder(path: Path) -> Path:
    """Returns the folder that holds the unfinished work for the set at `path`."""
    return path.parent / ".staging" / path.stem  # On another disk, a rename would be a copy.


@contextmanager
def exclusive_build(path: Path) -> Iterator[None]:
    """Locks a set against other builders, and cleans up after a build that was killed.

    Inside the block, a full disk is reported as a `StreamStoreError`.
    """
    folder = staging_folder(path)
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_name(f"{folder.name}.lock")).acquire(blocking=False):
            _recover(path)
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
    """Yields an empty folder, which replaces `path` if the block succeeds.

    The caller must hold the lock of `exclusive_build`.
    """
    new, old = staging_folder(path) / "new", staging_folder(path) / "old"
    new.mkdir(parents=True)
    try:
        yield new
        if not path.exists():
            new.rename(path)
            return
        _sync_files(new)  # Otherwise, a power cut could lose both the old set and the new one.
        if not _swap_atomically(new, path):
            path.rename(old)
            new.rename(path)
    finally:
        _recover(path)


def clear_staging(path: Path) -> None:
    """Deletes a set's unfinished work."""
    shutil.rmtree(staging_folder(path), ignore_errors=True)


def _recover(path: Path) -> None:
    """Restores the old set if a swap was interrupted, and deletes the temporary folders."""
    new, old = staging_folder(path) / "new", staging_folder(path) / "old"
    if old.exists() and not path.exists():
        old.rename(path)
    for leftover in (new, old):
        shutil.rmtree(leftover, ignore_errors=True)


def _sync_files(folder: Path) -> None:
    for path in folder.rglob("*"):
        if path.is_file():
            with path.open("rb" if os.name == "posix" else "r+b") as file:
                os.fsync(file.fileno())


def _swap_atomically(first: Path, second: Path) -> bool:
    """Swaps two folders atomically. Returns False if the system or file system cannot."""
    if os.name != "posix":
        return False
    libc = ctypes.CDLL(None)
    source, target = os.fsencode(first), os.fsencode(second)
    if sys.platform == "darwin":
        return bool(libc.renamex_np(source, target, _RENAME_EXCHANGE) == 0)
    swap = getattr(libc, "renameat2", None)
    return bool(swap and swap(_AT_FDCWD, source, _AT_FDCWD, target, _RENAME_EXCHANGE) == 0)
