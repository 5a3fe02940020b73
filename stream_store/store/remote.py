"""Stores at fsspec URLs, read through a bounded cache of shards."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from stream_store._util.errors import StreamStoreError, first_line
from stream_store._util.files import write_bytes

DEFAULT_CACHE_BYTES = 4 << 30


@dataclass(frozen=True)
class ShardCache:
    """Files named by their hash, so stores and processes can share it. The least used go first."""

    folder: Path
    max_bytes: int

    @staticmethod
    def default_folder() -> Path:
        return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "stream-store")

    def get(self, key: str) -> Any:
        """An open file, or None. It stays readable even if it is evicted."""
        path = self._path(key)
        try:
            file = path.open("rb")
        except FileNotFoundError:
            return None
        with suppress(OSError):
            os.utime(path)
        return file

    def put(self, key: str, content: bytes) -> Any:
        """Returns the content as an open file."""
        self.folder.mkdir(parents=True, exist_ok=True)
        if len(content) <= self.max_bytes:
            write_bytes(self._path(key), content)
        file = self.get(key)
        if file is None:  # too large to keep, or another process has evicted it already
            file = tempfile.TemporaryFile(dir=self.folder)  # noqa: SIM115
            file.write(content)
            file.seek(0)
        self._trim()
        return file

    def discard(self, key: str) -> None:
        self._path(key).unlink(missing_ok=True)

    def _path(self, key: str) -> Path:
        return self.folder / f"{int(key, 16):032x}.shard"  # a manifest cannot name a path

    def _trim(self) -> None:
        entries = []
        for entry in os.scandir(self.folder):
            if entry.name.endswith(".shard"):
                with suppress(FileNotFoundError):
                    entries.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
        excess = sum(size for _, size, _ in entries) - self.max_bytes
        for _, size, path in sorted(entries):
            if excess <= 0:
                break
            with suppress(OSError):
                Path(path).unlink()
            excess -= size


@dataclass(frozen=True)
class Remote:
    """A URL, with the few methods of `Path` that reading a store needs."""

    url: str
    cache: ShardCache

    def __str__(self) -> str:
        return self.url

    def __truediv__(self, name: str) -> "Remote":
        # In a chained URL such as zip://data::file:///a.zip, the path is the first part.
        inner, chain, outer = self.url.partition("::")
        return Remote(f"{inner.removesuffix('/')}/{name}{chain}{outer}", self.cache)

    @property
    def name(self) -> str:
        return PurePosixPath(self.url.partition("::")[0]).name

    @property
    def stem(self) -> str:
        return PurePosixPath(self.name).stem

    def read_bytes(self) -> bytes:
        with self._opened() as (filesystem, path):
            return filesystem.cat_file(path)

    def is_file(self) -> bool:
        try:
            self.read_bytes()  # only ever asked of small files, and HEAD requests are unreliable
        except FileNotFoundError:
            return False
        return True

    def iterdir(self) -> list["Remote"]:
        with self._opened() as (filesystem, path):
            listed = filesystem.ls(f"{path}/", detail=False)
        return [self / PurePosixPath(entry).name for entry in listed]

    @contextmanager
    def _opened(self) -> Iterator[tuple[Any, str]]:
        from fsspec.core import url_to_fs

        try:
            # Asked for each time: fsspec keeps one per process, which is what a fork needs.
            yield url_to_fs(self.url)
        except (FileNotFoundError, KeyError):
            raise FileNotFoundError(2, "No such file", self.url) from None
        except Exception as error:  # every backend has errors of its own
            raise StreamStoreError(f"cannot read {self.url}: {first_line(error)}") from error


Place = Path | Remote


def children(folder: Place) -> list[Place]:
    """A folder's visible entries, sorted; none if it is absent or cannot be listed."""
    try:
        entries: list[Place] = list(folder.iterdir())
    except (FileNotFoundError, NotADirectoryError):
        return []
    return sorted((e for e in entries if not e.name.startswith(".")), key=lambda e: e.name)
