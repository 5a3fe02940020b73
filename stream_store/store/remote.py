"""Stores at fsspec URLs, read through a bounded cache of shards."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

from stream_store._util.errors import StreamStoreError, first_line
from stream_store._util.files import write_bytes

if TYPE_CHECKING:
    from upath import UPath

DEFAULT_CACHE_BYTES = 4 << 30


@dataclass(frozen=True)
class ShardCache:
    """Files named by their hash, so stores and processes can share it. The least used go first."""

    folder: Path
    max_bytes: int

    @staticmethod
    def default_folder() -> Path:
        """In the user's cache folder."""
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
        """Drops a shard that turned out to be damaged."""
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
    """A URL and its cache, with the few methods of `Path` that reading a store needs."""

    url: "UPath"
    cache: ShardCache

    @classmethod
    def at(cls, url: str, cache: ShardCache) -> "Remote":
        """Any fsspec URL, chained ones too."""
        from upath import UPath  # a store in a folder does not pay for importing it

        try:
            return cls(UPath(url), cache)
        except (ValueError, ImportError) as error:
            raise StreamStoreError(f"cannot read {url}: {first_line(error)}") from None

    def __str__(self) -> str:
        return str(self.url)

    def __truediv__(self, name: str) -> "Remote":
        return Remote(self.url / name, self.cache)

    @property
    def name(self) -> str:
        return self.url.name

    @property
    def stem(self) -> str:
        return self.url.stem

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
            yield url_to_fs(str(self))
        except (FileNotFoundError, KeyError):
            raise FileNotFoundError(2, "No such file", str(self)) from None
        except Exception as error:  # every backend has errors of its own
            raise StreamStoreError(f"cannot read {self.url}: {first_line(error)}") from error


Place = Path | Remote


def writable(root: Place) -> Path:
    """A store's folder. A URL is refused."""
    if isinstance(root, Remote):
        raise StreamStoreError(
            f"{root} is a URL, which is only read. Build in a folder, then copy it there."
        )
    return root


def children(folder: Place) -> list[Place]:
    """A folder's visible entries, sorted; none if it is absent or cannot be listed."""
    try:
        entries: list[Place] = list(folder.iterdir())
    except (FileNotFoundError, NotADirectoryError):
        return []
    return sorted((e for e in entries if not e.name.startswith(".")), key=lambda e: e.name)
