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
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

from stream_store._util.errors import StreamStoreError, first_line
from stream_store.store.label_checks import NAMES_SHOWN, first_names

MAX_MEMBER_BYTES = 4 << 30  # of one file that is read whole
# What a damaged or cut compressed file raises, and an encrypted or oddly compressed zip.
UNPACKING_ERRORS = (
    *(OSError, EOFError, zlib.error, lzma.LZMAError),
    *(zipfile.BadZipFile, tarfile.TarError, RuntimeError),
)
_ARCHIVE = re.compile(r"(?i)\.(zip|tar|tgz|tbz2|txz|tar\.(gz|bz2|xz))$")
_DECOMPRESS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir"}


@dataclass(frozen=True, eq=False)
class File:
    """A file on disk or in an archive."""

    parts: tuple[str, ...]  # its path below the dataset's top
    where: str  # for messages
    opener: Callable[[], IO[bytes]]

    @classmethod
    def at(cls, path: Path, parts: tuple[str, ...] | None = None) -> "File":
        """One on disk."""
        return cls(parts or (path.name,), str(path), lambda: path.open("rb"))

    def __str__(self) -> str:
        return "/".join(self.parts)

    @functools.cached_property
    def _endings(self) -> tuple[str, str, str]:
        stem, ending = os.path.splitext(self.parts[-1])  # noqa: PTH122 (a tenth of Path's time)
        if ending.lower() not in _DECOMPRESS:
            return stem, ending.lower(), ""
        return Path(stem).stem, Path(stem).suffix.lower(), ending.lower()

    @property
    def stem(self) -> str:
        """`train`, for train.csv.gz."""
        return self._endings[0]

    @property
    def suffix(self) -> str:
        """`.csv`, for train.CSV.gz."""
        return self._endings[1]

    def matches(self, pattern: str) -> bool:
        """Whether a pattern fits the end of its path, or of the path of a folder that holds it."""
        pattern = pattern.strip("/")
        return any(fnmatch.fnmatch(f"/{self}", each) for each in (f"*/{pattern}", f"*/{pattern}/*"))

    def open(self) -> IO[bytes]:
        """Its content, decompressed."""
        if compression := self._endings[2]:
            return _DECOMPRESS[compression](io.BytesIO(self._read(self.opener)))
        return self.opener()

    def read(self) -> bytes:
        """All of that. Any failure is an `OSError`."""
        return self._read(self.open)

    def _read(self, opener: Callable[[], IO[bytes]]) -> bytes:
        try:
            with opener() as file:
                shutil.copyfileobj(file, content := _Bounded())
        except UNPACKING_ERRORS as error:
            raise error if isinstance(error, OSError) else OSError(first_line(error)) from None
        return content.getvalue()


class _Bounded(io.BytesIO):
    def write(self, content: Any) -> int:
        if self.tell() > MAX_MEMBER_BYTES:
            raise OSError(f"it is over {MAX_MEMBER_BYTES >> 30} GB")
        return super().write(content)


def is_archive(name: str) -> bool:
    """By its ending."""
    return bool(_ARCHIVE.search(name))


def folder_files(folder: Path) -> list[File]:
    """In a fixed order, less what operating systems leave there."""
    start = len(folder.parts)
    return [File.at(path, path.parts[start:]) for path in _paths_under(folder, frozenset())]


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
    if len(files) <= NAMES_SHOWN:
        return first_names(files)
    for depth in (3, 2, 1):
        counts = Counter("/".join(file.parts[:-1][:depth]) or "." for file in files)
        if len(counts) <= NAMES_SHOWN:
            break
    return first_names([f"{count:,} in {folder}/" for folder, count in counts.items()])


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in _CLUTTER


def _order(name: str) -> tuple[str, str]:
    return name.casefold(), name


def _paths_under(folder: Path, above: frozenset[Path]) -> Iterator[Path]:
    if (real := folder.resolve()) in above:
        return  # a link back to where we came from
    for entry in sorted(os.scandir(folder), key=lambda entry: _order(entry.name)):
        if _is_visible(entry.name) and entry.is_dir():
            yield from _paths_under(folder / entry.name, above | {real})
        elif _is_visible(entry.name) and (entry.is_file() or entry.is_symlink()):
            yield folder / entry.name


Members = Iterable[tuple[str, Callable[[], IO[bytes]]]]


def _zip_members(archive: File, encoding: str | None) -> Members:
    # UTF-16 is meant for the tables inside: no zip spells its names so.
    names = encoding if encoding and not encoding.startswith("utf") else "utf-8"
    opened = zipfile.ZipFile(archive.opener(), metadata_encoding=names)
    files = [member for member in opened.infolist() if not member.filename.endswith(("/", "\\"))]
    return [(member.filename, functools.partial(opened.open, member)) for member in files]


def _tar_members(archive: File) -> Members:
    opened = tarfile.open(fileobj=archive.opener())  # noqa: SIM115 (rows are read later)
    if isinstance(opened.fileobj, gzip.GzipFile | bz2.BZ2File | lzma.LZMAFile):
        # Going backwards in a compressed stream starts it again, so it is decompressed just once.
        plain = tempfile.TemporaryFile()  # noqa: SIM115
        opened.fileobj.seek(0)
        shutil.copyfileobj(opened.fileobj, plain)
        plain.seek(0)
        opened = tarfile.open(fileobj=plain)  # noqa: SIM115
    one_at_a_time = threading.Lock()

    def read(member: tarfile.TarInfo) -> IO[bytes]:
        if member.size > MAX_MEMBER_BYTES:
            raise OSError(f"it is over {MAX_MEMBER_BYTES >> 30} GB")
        with one_at_a_time:
            try:
                content = opened.extractfile(member)
            except KeyError:
                raise OSError("it is a link to something outside the archive") from None
            return io.BytesIO(content.read() if content else b"")

    files = [member for member in opened.getmembers() if not member.isdir()]
    return [(member.name, functools.partial(read, member)) for member in files]
