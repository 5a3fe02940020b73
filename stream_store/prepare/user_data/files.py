"""Lists and opens the files in a folder, or in an archive, which is read in place."""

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
from stream_store._util.messages import warn
from stream_store._util.text import MAX_NAMES_SHOWN, format_names
from stream_store.prepare.sources.audio import AUDIO_NAME
from stream_store.prepare.sources.file_references import (
    MAX_FILE_BYTES,
    UNPACKING_ERRORS,
    DiskFile,
    FileReference,
    ZipMember,
    read_whole,
)
from stream_store.prepare.sources.images import IMAGE_NAME

_ARCHIVE = re.compile(r"(?i)\.(zip|tar|tgz|tbz2|txz|tar\.(gz|bz2|xz))$")
_DECOMPRESS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir"}

MAX_TEXT_LENGTH = 20_000_000  # The limit on the characters in one text, or in one line of a file.
MEDIA_NAME = re.compile(
    "|".join(n.pattern.removeprefix("(?i)") for n in (IMAGE_NAME, AUDIO_NAME)), re.I
)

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
    _lines: list[str] | None = field(init=False, default=None)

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
        """Returns whether a pattern fits the end of its path, or of one of its folders."""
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

    def lines(self, encoding: str | None, max_length: int = MAX_TEXT_LENGTH) -> list[str]:
        """Returns the lines of a text file. It is read only once, however often this is called."""
        if self._lines is None:
            self._lines = list(self.iterate_lines(encoding, max_length))
        return self._lines

    def iterate_lines(self, encoding: str | None, max_length: int) -> Iterator[str]:
        """Yields the lines of a text file, which is UTF-8 unless `encoding` says otherwise."""
        try:
            codec = "utf-8-sig" if encoding in (None, "utf-8") else encoding
            with io.TextIOWrapper(self.open(), codec) as text:
                for number, line in enumerate(iter(lambda: text.readline(max_length + 1), ""), 1):
                    if len(line) > max_length:
                        where = f"{self.where}, line {number}"
                        raise StreamStoreError(
                            f"{where}: it is over {max_length:,} characters long."
                        )
                    yield line
        except UnicodeError:
            raise StreamStoreError(
                f"{self.where} is not {encoding or 'utf-8'} text. Save it as UTF-8, or name its "
                "encoding with --encoding, such as cp1252 or utf-16 (in params.yaml, `encoding`)."
            ) from None
        except UNPACKING_ERRORS as error:
            raise StreamStoreError(f"cannot read {self.where}: {first_line(error)}") from None

    def reader(self) -> Callable[[], bytes]:
        """Returns a function like `read`, which a worker process can call if that is possible."""
        if isinstance(self.source, FileReference) and not self.compression:
            return self.source
        return self.read


def is_archive(name: str) -> bool:
    """Returns whether a file's name is that of a zip or tar archive."""
    return bool(_ARCHIVE.search(name))


def folder_files(folder: Path) -> list[File]:
    """Returns a folder's files in a fixed order, without hidden and system files."""
    return list(_files_under(folder, (), frozenset()))


def empty_folders(parent: Path) -> list[str]:
    """Returns the names of the folders directly in `parent` that have no visible content."""
    folders = (each for each in parent.glob("*/") if _is_visible(each.name) and each.is_dir())
    return [f.name for f in folders if not any(_is_visible(each.name) for each in f.iterdir())]


def archive_files(archive: File, encoding: str | None) -> list[File]:
    """Returns an archive's files, in the order that they would have if it were unpacked."""
    members: dict[tuple[str, ...], File] = {}
    outside = []
    try:
        is_zip = archive.suffix == ".zip"
        for name, opener in _zip_members(archive, encoding) if is_zip else _tar_members(archive):
            parts = tuple(part for part in re.split(r"[/\\]", name) if part not in ("", "."))
            if ".." in parts:
                outside.append(name)
            elif parts and all(map(_is_visible, parts)):
                members[parts] = File(parts, "/".join([archive.where, *parts]), opener)
    except UnicodeError:
        raise StreamStoreError(
            f"the names in {archive.where} are not {encoding or 'utf-8'}. Name their encoding "
            "with --encoding, such as cp437 or gbk."
        ) from None
    except UNPACKING_ERRORS as error:
        raise StreamStoreError(
            f"cannot read {archive.where}: {first_line(error).rstrip('.')}. The archive may be "
            "cut short or damaged."
        ) from None
    if outside:
        summary = f"{archive.where}: paths with `..` are left out: {format_names(outside)}."
        warn(
            "archive-members-left-out", summary, "Pack the archive from the folder that holds them."
        )
    return sorted(members.values(), key=lambda file: list(map(_order, file.parts)))


def with_archives_opened(files: list[File], encoding: str | None) -> list[File]:
    """Replaces each archive by its files, as if it were a folder of the same name."""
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


def format_files(files: Sequence[File]) -> str:
    """Names a few files, or counts many by their folders."""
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
        return  # This is a link to a folder above.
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
    # An encoding such as UTF-16 is meant for the tables inside. No zip uses it for names.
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
    # tarfile stops without an error at a cut or a damaged header. A whole archive ends in zeros.
    raw: Any = opened.fileobj
    raw.seek(opened.offset)
    blocks = iter(lambda: raw.read(1 << 20), b"")
    if any(block.strip(b"\0") for block in blocks) or raw.tell() <= opened.offset:
        raise OSError(f"it is cut short or damaged after {len(files):,} files")
    return [(member.name, functools.partial(read, member)) for member in files]
