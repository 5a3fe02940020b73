"""Reads files on disk and in archives. A worker process can open a `FileReference` by itself."""

import functools
import io
import lzma
import re
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from stream_store._util.errors import first_line

MAX_FILE_BYTES = 4 << 30  # The limit for one file that is read whole.
# These are raised by damaged or truncated archives, encrypted zips and unsupported compression.
UNPACKING_ERRORS = (
    *(OSError, EOFError, zlib.error, lzma.LZMAError),
    *(zipfile.BadZipFile, tarfile.TarError, RuntimeError),
)


class FileReference:
    """A callable that returns a file's content. Its pickle holds only the file's location."""

    __slots__ = ()

    def open(self) -> IO[bytes]:
        """Opens the file for reading."""
        raise NotImplementedError

    def __call__(self) -> bytes:
        return read_whole(self.open)


class DiskFile(FileReference):
    """A file on disk."""

    __slots__ = ("path",)

    def __init__(self, path: str) -> None:
        self.path = path

    def open(self) -> IO[bytes]:
        return open(self.path, "rb")  # noqa: PTH123 (making a Path takes longer than opening it)

    def __reduce__(self) -> tuple[Any, ...]:
        return DiskFile, (self.path,)


class ZipMember(FileReference):
    """A file in a zip archive that was opened from a path."""

    __slots__ = ("_archive", "_name")

    def __init__(self, archive: zipfile.ZipFile, name: str) -> None:
        self._archive, self._name = archive, name

    def open(self) -> IO[bytes]:
        return self._archive.open(self._name)

    def __reduce__(self) -> tuple[Any, ...]:
        archive: Any = self._archive  # Its type stub lacks `metadata_encoding`.
        return _member_in_worker, (archive.filename, archive.metadata_encoding, self._name)


def read_whole(opener: Callable[[], IO[bytes]]) -> bytes:
    """Returns all the content of the file that `opener` opens. Any failure is an `OSError`."""
    content = _BoundedBuffer()
    try:
        with opener() as file:
            shutil.copyfileobj(file, content)
    except UNPACKING_ERRORS as error:
        raise error if isinstance(error, OSError) else OSError(first_line(error)) from None
    return content.getvalue()


def tar_members(path: Path, pattern: re.Pattern[str]) -> Iterator[tuple[re.Match[str], IO[bytes]]]:
    """Yields the match and the open file for each file of a tar archive whose name matches."""
    with tarfile.open(path) as archive:
        for member in archive:
            match = pattern.fullmatch(member.name)
            if match and member.isfile() and (file := archive.extractfile(member)):
                yield match, file


class _BoundedBuffer(io.BytesIO):
    def write(self, content: Any) -> int:
        if self.tell() > MAX_FILE_BYTES:
            raise OSError(f"it is over {MAX_FILE_BYTES >> 30} GB")
        return super().write(content)


def _member_in_worker(path: str, name_encoding: str | None, name: str) -> ZipMember:
    return ZipMember(_open_archive(path, name_encoding), name)


@functools.lru_cache(maxsize=16)
def _open_archive(path: str, name_encoding: str | None) -> zipfile.ZipFile:
    """Opens a zip once in each worker. A worker lives for one build, so this cannot get stale."""
    return zipfile.ZipFile(path, metadata_encoding=name_encoding)
