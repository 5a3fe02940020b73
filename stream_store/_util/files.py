"""Writes files atomically, and checks that there is room and permission to write them."""

import csv
import glob
import io
import json
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from stream_store._util.errors import StreamStoreError


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yields a temporary path, which replaces `path` if the `with` block succeeds."""
    # Renaming does not modify the old file, which may be a hard link into DVC's cache.
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name[:100]}.{uuid.uuid4().hex[:12]}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def exclusive_write(path: Path) -> Iterator[Path]:
    """Acts like `atomic_path`, but holds a lock and first removes what a killed writer left."""
    from filelock import FileLock, Timeout

    path.parent.mkdir(parents=True, exist_ok=True)
    stem = f".{path.name[:100]}."
    lock = FileLock(path.with_name(f"{stem}lock"))
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise StreamStoreError(f"another process is writing {path}.") from None
    try:
        for leftover in path.parent.glob(f"{glob.escape(stem)}{'?' * 12}.partial"):
            leftover.unlink()
        with atomic_path(path) as partial:
            yield partial
    finally:
        lock.release()
        Path(lock.lock_file).unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes | memoryview) -> None:
    """Writes a file atomically, so that it is either complete or unchanged."""
    with atomic_path(path) as partial:
        partial.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    """Writes a UTF-8 text file atomically."""
    write_bytes(path, text.encode())


def write_json(path: Path, value: object) -> None:
    """Writes an indented JSON file atomically."""
    write_text(path, json.dumps(value, indent=2) + "\n")


def parse_json(content: str | bytes) -> Any:
    """Parses JSON. Unlike `json.loads`, it raises ValueError for very deep nesting too."""
    try:
        return json.loads(content)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """Returns CSV, with a quote before any text that a spreadsheet would run as a formula."""
    text, risky = io.StringIO(), ("=", "+", "-", "@", "'", "\t", "\r")
    csv.writer(text, lineterminator="\n").writerows(
        [f"'{cell}" if isinstance(cell, str) and cell.startswith(risky) else cell for cell in row]
        for row in rows
    )
    return text.getvalue()


def check_same_kind_of_table(path: Path, columns: Sequence[str]) -> None:
    """Raises an error if writing a CSV file with these columns would replace something else."""
    if path.is_dir():
        raise StreamStoreError(f"{path} is a folder. Name a CSV file.")
    if path.is_file():
        with path.open("rb") as file:
            header = ",".join(columns).encode()
            start = (
                file.readline(len(header) + 2).rstrip(b"\r\n") if path.stat().st_size else header
            )
        if start != header:
            raise StreamStoreError(f"{path} exists and holds something else. Choose another file.")


def file_name(text: str) -> str:
    """Converts any text to a short, safe file name."""
    return re.sub(r"[^\w+,-]+", "_", text, flags=re.ASCII)[:60] or "_"


def check_writable(folder: Path, advice: str) -> None:
    """Tries to write in a folder, or its nearest existing parent, before long work starts."""
    try:
        with tempfile.TemporaryFile(dir=_nearest_existing(folder)) as probe:
            probe.write(bytes(1 << 18))
    except OSError as error:
        raise StreamStoreError(f"cannot write in {folder}: {error.strerror}. {advice}") from None


def _nearest_existing(folder: Path) -> Path:
    return next(each for each in (folder.absolute(), *folder.absolute().parents) if each.exists())


def check_free_space(folder: Path, needed: int, what: str) -> None:
    """Raises an error if the folder's disk has fewer than `needed` free bytes for `what`."""
    existing = _nearest_existing(folder)
    free = shutil.disk_usage(existing).free
    if needed > free:
        raise StreamStoreError(
            f"{what} needs {needed / 1e6:,.0f} MB, but {existing} has only {free / 1e6:,.0f} MB "
            "free. Nothing was changed. Make room, or use another disk."
        )
