"""Files that are either whole or absent."""

import csv
import glob
import io
import json
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from stream_store._util.errors import StreamStoreError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch path that takes the place of `path` if all goes well."""
    # Renaming also leaves alone the DVC cache entry that the old file may be hard-linked to.
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name[:100]}.{uuid.uuid4().hex[:12]}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def sole_writer(path: Path) -> Iterator[Path]:
    """`replacing`, for a large file: it first clears away what a killed writer left."""
    from filelock import FileLock, Timeout

    path.parent.mkdir(parents=True, exist_ok=True)
    stem = f".{path.name[:100]}."
    lock = FileLock(path.with_name(f"{stem}lock"))
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise StreamStoreError(f"another process is writing {path}.") from None
    try:
        for left in path.parent.glob(f"{glob.escape(stem)}{'?' * 12}.partial"):
            left.unlink()
        with replacing(path) as partial:
            yield partial
    finally:
        lock.release()
        Path(lock.lock_file).unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes | memoryview) -> None:
    """Writes a file whole, or not at all."""
    with replacing(path) as partial:
        partial.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    """The same, as UTF-8."""
    write_bytes(path, text.encode())


def write_json(path: Path, value: object) -> None:
    """The same, as indented JSON."""
    write_text(path, json.dumps(value, indent=2) + "\n")


def parsed_json(content: str | bytes) -> Any:
    """`json.loads`, whose every complaint is a ValueError."""
    try:
        return json.loads(content)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """A leading quote keeps a spreadsheet from taking a name for a formula."""
    text, risky = io.StringIO(), ("=", "+", "-", "@", "'", "\t", "\r")
    csv.writer(text, lineterminator="\n").writerows(
        [f"'{cell}" if isinstance(cell, str) and cell.startswith(risky) else cell for cell in row]
        for row in rows
    )
    return text.getvalue()


def file_name(text: str) -> str:
    """Any text as a short, plain name."""
    return re.sub(r"[^\w+,-]+", "_", text, flags=re.ASCII)[:60] or "_"


def check_writable(folder: Path, advice: str) -> None:
    """Tries a write where the folder is or will be, so that long work is not done in vain."""
    try:
        with tempfile.TemporaryFile(dir=_existing(folder)) as trial:
            trial.write(bytes(1 << 18))
    except OSError as error:
        raise StreamStoreError(f"cannot write in {folder}: {error.strerror}. {advice}") from None


def _existing(folder: Path) -> Path:
    return next(each for each in (folder.absolute(), *folder.absolute().parents) if each.exists())


def check_free_space(folder: Path, needed: int, what: str) -> None:
    """Refuses to start on something that the folder's disk cannot hold."""
    existing = _existing(folder)
    free = shutil.disk_usage(existing).free
    if needed > free:
        raise StreamStoreError(
            f"{what} needs {needed / 1e6:,.0f} MB, but {existing} has only {free / 1e6:,.0f} MB "
            "free. Nothing was changed. Make room, or use another disk."
        )
