"""The files under a folder or in an archive, which is read in place."""

import bz2
import fnmatch
import functools
import gzip
import io
import lzma
import os
import re
import shutil
import tarfile
import tempfile
import threading
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any

from stream_store._util.errors import StreamStoreError, first_line
from stream_store._util.text import MAX_NAMES_SHOWN, format_names
from stream_store.prepare.sources.file_references import (
    MAX_FILE_BYTES,
    UNPACKING_ERRORS,
    DiskFile,
    FileReference,
    ZipMember,
    read_whole,
)

_ARCHIVE = re.compile(r"(?i)\.(zip|tar|tgz|tbz2|txz|tar\.(gz|bz2|xz))$")
_DECOMPRESS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir"}


Opener = FileReference | Callable[[], IO[bytes]]


@dataclass(eq=False, slots=True)
class File:
    """A file on disk or in an archive.

    Attributes:
        parts: Its path below the dataset's top folder.
        where: What messages call it. For a file on disk, this is its path.
        source: A reference to the file, or else a function that opens it.
        stem: `train`, for train.csv.gz.
        suffix: `.csv`, for train.CSV.gz.
        compression: `.gz`, for train.csv.gz. It is empty for most files.
    """

    parts: tuple[str, ...]
    where: str
    source: Opener
    stem: str = field(init=False)
    suffix: str = field(init=False)
    compression: str = field(init=False, default="")

    def __post_init__(self) -> None:
        stem, ending = os.path.splitext(self.parts[-1])  # noqa: PTH122 (a tenth of Path's time)
        if ending.lower() in _DECOMPRESS:
            self.compression = ending.lower()
            stem, ending = Path(stem).stem, Path(stem).suffix
        self.stem, self.suffix = stem, ending.lower()

    @classmethod
    def at(cls, path: Path) -> "File":
        """Returns a file on disk."""
        return cls((path.name,), str(path), DiskFile(str(path)))

    def __str__(self) -> str:
        return "/".join(self.parts)

    def matches(self, pattern: str) -> bool:
        """Whether a pattern fits the end of its path, or of the path of a folder that holds it."""
        pattern = pattern.strip("/")
        return any(fnmatch.fnmatch(f"/{self}", each) for each in (f"*/{pattern}", f"*/{pattern}/*"))

    def open_raw(self) -> IO[bytes]:
        """Opens the file without decompressing it."""
        return self.source.open() if isinstance(self.source, FileReference) else self.source()

    def open(self) -> IO[bytes]:
        """Opens the file's content, decompressed."""
        if self.compression:
            return _DECOMPRESS[self.compression](io.BytesIO(read_whole(self.open_raw)))
        return self.open_raw()

    def read(self) -> bytes:
        """Returns the file's content, decompressed. Any failure is an `OSError`."""
        return read_whole(self.open)

    def reader(self) -> Callable[[], bytes]:
        """Returns a function like `read`, which a worker process can call if that is possible."""
        if isinstance(self.source, FileReference) and not self.compression:
            return self.source
        return self.read


def is_archive(name: str) -> bool:
    """By its ending."""
    return bool(_ARCHIVE.search(name))


def folder_files(folder: Path) -> list[File]:
    """In a fixed order, less what operating systems leave there."""
    return list(_files_under(folder, (), frozenset()))


def archive_files(archive: File, encoding: str | None) -> list[File]:
    """In the order that they would have if it were unpacked."""
    members: dict[tuple[str, ...], File] = {}
    try:
        is_zip = archive.suffix == ".zip"
        for name, opener in _zip_members(archive, encoding) if is_zip else _tar_members(archive):
            parts = tuple(part for part in re.split(r"[/\\]", name) if part not in ("", "."))
            if parts and all(map(_is_visible, parts)):
                members[parts] = File(parts, "/".join([archive.where, *parts]), opener)
    except UnicodeError:
        raise StreamStoreError(
            f"the names in {archive.where} are not {encoding or 'utf-8'}. Name their encoding "
            "with --encoding, such as cp437 or gbk."
        ) from None
    except UNPACKING_ERRORS as error:
        raise StreamStoreError(f"cannot read {archive.where}: {first_line(error)}") from None
    return sorted(members.values(), key=lambda file: list(map(_order, file.parts)))


def with_archives_opened(files: list[File], encoding: str | None) -> list[File]:
    """Each archive becomes a folder of its own name."""
    opened = []
    for file in files:
        if not is_archive(file.parts[-1]):
            opened.append(file)
            continue
        members, name = archive_files(file, encoding), _ARCHIVE.sub("", file.parts[-1])
        wrapped = all(member.parts[0] == name for member in members)
        above = file.parts[:-1] if wrapped else (*file.parts[:-1], name)
        opened += [replace(member, parts=above + member.parts) for member in members]
    return opened


def named(files: Sequence[File]) -> str:
    """A few files by name, or many by their folders."""
    if len(files) <= MAX_NAMES_SHOWN:
        return format_names(files)
    for depth in (3, 2, 1):
        counts = Counter("/".join(file.parts[:-1][:depth]) or "." for file in files)
        if len(counts) <= MAX_NAMES_SHOWN:
            break
    return format_names([f"{count:,} in {folder}/" for folder, count in counts.items()])


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in _CLUTTER


def _order(name: str) -> tuple[str, str]:
    return name.casefold(), name


def _files_under(folder: Path, parts: tuple[str, ...], above: frozenset[Path]) -> Iterator[File]:
    if (real := folder.resolve()) in above:
        return  # a link back to where we came from
    prefix = str(folder / "x")[:-1]  # Joining strings is much faster than making a Path.
    for entry in sorted(os.scandir(folder), key=lambda entry: _order(entry.name)):
        if not _is_visible(name := entry.name):
            continue
        if entry.is_dir():
            yield from _files_under(folder / name, (*parts, name), above | {real})
        elif entry.is_file() or entry.is_symlink():
            path = prefix + name
            yield File((*parts, name), path, DiskFile(path))


Members = Iterable[tuple[str, Opener]]


def _zip_members(archive: File, encoding: str | None) -> Members:
    # UTF-16 is meant for the tables inside: no zip spells its names so.
    names = encoding if encoding and not encoding.startswith("utf") else "utf-8"
    opened = zipfile.ZipFile(archive.open_raw(), metadata_encoding=names)
    files = [name for name in opened.namelist() if not name.endswith(("/", "\\"))]
    if isinstance(archive.source, DiskFile):
        return [(name, ZipMember(opened, name)) for name in files]
    return [(name, functools.partial(opened.open, name)) for name in files]


def _tar_members(archive: File) -> Members:
    opened = tarfile.open(fileobj=archive.open_raw())  # noqa: SIM115 (rows are read later)
    if isinstance(opened.fileobj, gzip.GzipFile | bz2.BZ2File | lzma.LZMAFile):
        # Going backwards in a compressed stream starts it again, so it is decompressed just once.
        plain = tempfile.TemporaryFile()  # noqa: SIM115
        opened.fileobj.seek(0)
        shutil.copyfileobj(opened.fileobj, plain)
        plain.seek(0)
        opened = tarfile.open(fileobj=plain)  # noqa: SIM115
    one_at_a_time = threading.Lock()

    def read(member: tarfile.TarInfo) -> IO[bytes]:
        if member.size > MAX_FILE_BYTES:
            raise OSError(f"it is over {MAX_FILE_BYTES >> 30} GB")
        with one_at_a_time:
            try:
                content = opened.extractfile(member)
            except KeyError:
                raise OSError("it is a link to something outside the archive") from None
            return io.BytesIO(content.read() if content else b"")

    files = [member for member in opened.getmembers() if not member.isdir()]
    return [(member.name, functools.partial(read, member)) for member in files]
