"""A size-limited cache on disk for the shards that were downloaded from a URL.

Sixteen threads fetch the current shuffling window and the next into memory, so one shuffled pass
fetches a set once, whatever the size of the cache. A window of over 1 GiB is kept in a temporary
file in the cache's folder, in addition to `cache_bytes`.

The cache drops the least recently used shards, and processes can share it. It should hold a whole
set if that is over 512 MB and is indexed at random, or if each task takes classes from every shard.
"""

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
ABANDONED_SECONDS = 3600  # A partial file of this age was left by a process that was killed.


class ShardCache:
    """A folder of shards, from which the least recently used are evicted first.

    Each file is named by its hash, so several stores and processes can share the folder.
    """

    def __init__(self, folder: Path, max_bytes: int) -> None:
        self.folder, self.max_bytes = folder, max_bytes
        self._lock = Lock()
        self._free_bytes = 0  # This much may be written before the folder is measured again.
        self._pending_bytes = 0

    def __reduce__(self) -> tuple[type, tuple[Path, int]]:
        return ShardCache, (self.folder, self.max_bytes)

    @staticmethod
    def default_folder() -> Path:
        """Returns the `stream-store` folder in the user's cache folder."""
        return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "stream-store")

    def has(self, key: str) -> bool:
        """Returns whether the shard with this hash is in the cache now."""
        return os.path.exists(self._path(key))  # noqa: PTH110 (never raises)

    def open(self, key: str) -> io.BufferedReader | None:
        """Opens a cached shard, or returns None. The file stays readable after an eviction."""
        path = self._path(key)
        try:
            file = path.open("rb")
        except OSError:
            return None
        with suppress(OSError):
            os.utime(path, ns=(time.time_ns(), os.fstat(file.fileno()).st_mtime_ns))
        return file

    def put(self, key: str, content: bytes) -> None:
        """Stores a shard if it fits. A failed write gives a warning, not an error."""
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
                self._pending_bytes -= len(content)

    def discard(self, key: str) -> None:
        """Deletes a shard that was found to be damaged."""
        with suppress(OSError):
            self._path(key).unlink()

    @contextmanager
    def download_lock(self, key: str, timeout: float) -> Iterator[None]:
        """Locks a shard across processes, so that one rank downloads it while the others wait."""
        from filelock import FileLock

        path = self._path(key).with_suffix(".lock")
        with ExitStack() as stack:
            # This includes a timeout. Without the lock, the shard is only downloaded twice.
            with suppress(OSError):
                self.folder.mkdir(parents=True, exist_ok=True)
                stack.enter_context(FileLock(path).acquire(timeout, poll_interval=0.01))
            yield
        with suppress(OSError):
            path.unlink()

    def _path(self, key: str) -> Path:
        # The key is parsed as a number, so that a manifest cannot make it point to another path.
        return self.folder / f"{int(key, 16):032x}.shard"

    def _reserve(self, size: int) -> bool:
        """Reserves `size` bytes, evicting shards if needed. Returns False if they cannot fit."""
        with self._lock:
            if size + self._pending_bytes > self.max_bytes:
                return False
            if size > self._free_bytes:
                # Measuring calls `stat` on each file, so space is freed for many shards at once.
                available = self.max_bytes - self._pending_bytes
                self._free_bytes = min(max(size, self.max_bytes // 32), available)
                self._trim(available - self._free_bytes)
            self._free_bytes -= size
            self._pending_bytes += size
        return True

    def _trim(self, max_bytes: int) -> None:
        """Deletes abandoned partial files, and evicts shards until at most `max_bytes` remain."""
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
        excess = sum(size for _, size, _ in shards) - max_bytes
        for _, size, path in sorted(shards):
            if excess <= 0:
                break
            with suppress(OSError):
                Path(path).unlink()
            excess -= size
