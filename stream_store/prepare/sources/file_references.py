"""References to files on disk and in zip archives, which a worker process can read by itself."""

import functools
import io
import lzma
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable
from typing import IO, Any

from stream_store._util.errors import first_line

MAX_FILE_BYTES = 4 << 30  # The limit for one file that is read whole.
# What a damaged or cut compressed file raises, and an encrypted or oddly compressed zip.
UNPACKING_ERRORS = (
    *(OSError, EOFError, zlib.error, lzma.LZMAError),
    *(zipfile.BadZipFile, tarfile.TarError, RuntimeError),
)


class FileReference:
    """Calling it returns the file's content. Its pickle holds only the file's location."""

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


class _BoundedBuffer(io.BytesIO):
    def write(self, content: Any) -> int:
        if self.tell() > MAX_FILE_BYTES:
            raise OSError(f"it is over {MAX_FILE_BYTES >> 30} GB")
        return super().write(content)


def _member_in_worker(path: str, name_encoding: str | None, name: str) -> ZipMember:
    return ZipMember(_open_archive(path, name_encoding), name)


@functools.lru_cache(maxsize=16)
def _open_archive(path: str, name_encoding: str | None) -> zipfile.ZipFile:
    """A worker lives for only one build, so the archive that it keeps open cannot be outdated."""
    return zipfile.ZipFile(path, metadata_encoding=name_encoding)
