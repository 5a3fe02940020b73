"""The folder that keeps fetched shards, within a bound."""

import io
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from stream_store._util.files import write_bytes
from stream_store._util.locks import Lock
from stream_store._util.messages import warn

DEFAULT_CACHE_BYTES = 4 << 30
ABANDONED_SECONDS = 3600  # a half-written shard of this age is from a process that was killed


class ShardCache:
    """Files named by their hash, so stores and processes can share it. The least used go first."""

    def __init__(self, folder: Path, max_bytes: int) -> None:
        self.folder, self.max_bytes = folder, max_bytes
        self._lock = Lock()
        self._room = 0  # what may be written before the folder is measured again
        self._writing = 0

    def __reduce__(self) -> tuple[type, tuple[Path, int]]:
        return ShardCache, (self.folder, self.max_bytes)

    @staticmethod
    def default_folder() -> Path:
        """In the user's cache folder."""
        return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "stream-store")

    def has(self, key: str) -> bool:
        """Whether that shard is here now."""
        return os.path.exists(self._path(key))  # noqa: PTH110 (never raises)

    def get(self, key: str) -> io.BufferedReader | None:
        """An open file, or None. It stays readable even if it is evicted."""
        path = self._path(key)
        try:
            file = path.open("rb")
        except OSError:
            return None
        with suppress(OSError):
            os.utime(path, ns=(time.time_ns(), os.fstat(file.fileno()).st_mtime_ns))
        return file

    def put(self, key: str, content: bytes) -> None:
        """Keeps a shard if there is room. A disk that refuses it does not stop the reading."""
        if not self._reserve(len(content)):
            return
        try:
            write_bytes(self._path(key), content)
        except OSError as error:
            warn(
                "cache-not-writable",
                f"The cache {self.folder} cannot be written: {error.strerror}. Shards will be "
                "fetched again when they are needed.",
                "Choose another folder with `cache`.",
            )
        finally:
            with self._lock:
                self._writing -= len(content)

    def discard(self, key: str) -> None:
        """Drops a shard that turned out to be damaged."""
        with suppress(OSError):
            self._path(key).unlink()

    @contextmanager
    def sole_fetcher(self, key: str, seconds: float) -> Iterator[None]:
        """Ranks want the same shard at the same moment. One fetches it, and the others wait."""
        from filelock import FileLock

        path = self._path(key).with_suffix(".lock")
        with ExitStack() as stack:
            with suppress(OSError):  # a timeout too: without the lock, a shard is fetched twice
                self.folder.mkdir(parents=True, exist_ok=True)
                stack.enter_context(FileLock(path).acquire(seconds, poll_interval=0.01))
            yield
        with suppress(OSError):
            path.unlink()

    def _path(self, key: str) -> Path:
        return self.folder / f"{int(key, 16):032x}.shard"  # a manifest cannot name a path

    def _reserve(self, size: int) -> bool:
        with self._lock:
            if size + self._writing > self.max_bytes:
                return False
            if size > self._room:
                # Measuring takes a `stat` a file, so room is made for several shards at a time.
                self._room = min(max(size, self.max_bytes // 32), self.max_bytes - self._writing)
                self._trim(self.max_bytes - self._writing - self._room)
            self._room -= size
            self._writing += size
        return True

    def _trim(self, most: int) -> None:
        shards = []
        with suppress(OSError):
            for entry in os.scandir(self.folder):
                with suppress(FileNotFoundError):
                    status = entry.stat()
                    if entry.name.endswith(".shard"):
                        shards.append((status.st_atime_ns, status.st_size, entry.path))
                    elif ".shard." in entry.name and (
                        status.st_mtime < time.time() - ABANDONED_SECONDS
                    ):
                        Path(entry.path).unlink()
        excess = sum(size for _, size, _ in shards) - most
        for _, size, path in sorted(shards):
            if excess <= 0:
                break
            with suppress(OSError):
                Path(path).unlink()
            excess -= size
