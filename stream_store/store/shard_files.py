"""An array's shard files, local or at a URL. Each is verified before its rows are used.

At the start of every pass, and of every task in task-free batches, the loader looks for missing and
truncated shards, and hashes rewritten ones again.

`cp` changes a file in place, and a memory-mapped shard shows that change at once. The loader then
raises an error only when the pass or task ends. If it reads a shard while that is truncated, the
system kills the process with SIGBUS, which cannot be caught.
"""

import io
import mmap
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from xxhash import xxh3_128_hexdigest

from stream_store._util.errors import CorruptStoreError
from stream_store.store.layout import METADATA, shard_name
from stream_store.store.manifest import REMEDY, ArrayRecord
from stream_store.store.remote import Location, Remote

# A shard can arrive damaged, for example if a response without Content-Length is cut short.
MAX_DOWNLOAD_ATTEMPTS = 3


class ShardFiles:
    """Reads the shard files of one array from a local folder, and verifies them."""

    def __init__(self, folder: Location, record: ArrayRecord) -> None:
        self.folder, self.record = folder, record
        self.verified_versions: dict[int, tuple[int, ...]] = {}  # by shard

    def open(self, shard: int) -> io.BufferedReader:
        """Opens a shard and checks its size. The caller must still pass its content to `verify`."""
        self._stat(shard)
        return Path(self._path(shard)).open("rb")

    def verify(self, shard: int, file: io.BufferedReader, content: Any) -> None:
        """Checks the hash of a file's mapped content, unless this version was already verified."""
        version = self._version(os.fstat(file.fileno()))
        if self.verified_versions.get(shard) != version:
            self._check_hash(shard, content)
            self.verified_versions[shard] = version

    def load(self, shard: int) -> Any:
        """Returns the verified bytes of a shard."""
        with self.open(shard) as file:
            return self._map_and_verify(shard, file)

    def is_cached(self, shard: int) -> bool:
        """Returns whether a shard can be read without a network request."""
        return True

    def invalidate_changed(self) -> list[int]:
        """Marks the shards that changed since their verification as unverified, and returns them.

        Raises an error if any shard is missing or has the wrong size.
        """
        shards = range(len(self.record.shard_hashes))
        versions = [self._version(self._stat(shard)) for shard in shards]
        verified = self.verified_versions.copy()
        changed = [shard for shard in verified if versions[shard] != verified[shard]]
        for shard in changed:
            self.verified_versions.pop(shard, None)
        return changed

    def check_after_reading(self) -> None:
        """Raises an error if a verified file was overwritten in place, which alters mapped rows."""
        for shard, verified_version in self.verified_versions.copy().items():
            with suppress(FileNotFoundError):  # A mapping stays valid after its file is deleted.
                version = self._version(os.stat(self._path(shard)))  # noqa: PTH116
                if version != verified_version and version[0] == verified_version[0]:
                    self._read(shard)

    def problems(self) -> Iterator[str]:
        """Reads every file again, and describes each one that differs from the manifest."""
        metadata = self.folder / METADATA
        if not metadata.is_file():
            yield f"{metadata} is missing"
        elif xxh3_128_hexdigest(metadata.read_bytes()) != self.record.metadata_hash:
            yield f"{metadata} has been altered"
        for shard in range(len(self.record.shard_hashes)):
            try:
                self._read(shard)
            except CorruptStoreError as error:
                yield error.problem

    def _name(self, shard: int) -> str:
        return shard_name(shard, len(self.record.shape) - 1)

    def _path(self, shard: int) -> str:
        # A large set has thousands of shards, and building a `Path` costs more than a `stat`.
        return f"{self.folder}/{self._name(shard)}"

    def _stat(self, shard: int) -> os.stat_result:
        try:
            status = os.stat(self._path(shard))  # noqa: PTH116
        except FileNotFoundError:
            raise self._error(shard, "is missing") from None
        self._check_size(shard, status.st_size)
        return status

    def _version(self, status: os.stat_result) -> tuple[int, ...]:
        """Returns values that change when the file changes. The first is its inode."""
        return status.st_ino, status.st_mtime_ns, status.st_ctime_ns

    def _map_and_verify(self, shard: int, file: io.BufferedReader) -> mmap.mmap:
        content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self.verify(shard, file, content)
        return content

    def _read(self, shard: int) -> bytes:
        try:
            content = (self.folder / self._name(shard)).read_bytes()
        except FileNotFoundError:
            raise self._error(shard, "is missing") from None
        self._check_size(shard, len(content))
        self._check_hash(shard, content)
        return content

    def _check_size(self, shard: int, size: int) -> None:
        if size != self.record.shard_bytes:
            raise self._error(shard, f"has {size} bytes, not {self.record.shard_bytes}")

    def _check_hash(self, shard: int, content: Any) -> None:
        if xxh3_128_hexdigest(content) != self.record.shard_hashes[shard]:
            raise self._error(shard, "fails its hash: it was altered, or rebuilt while open")

    def _error(self, shard: int, problem: str) -> CorruptStoreError:
        return CorruptStoreError(f"shard {self.folder / self._name(shard)} {problem}", REMEDY)


class RemoteShardFiles(ShardFiles):
    """Reads the shard files of one array from a URL, through the cache on disk."""

    folder: Remote

    def load(self, shard: int) -> Any:
        cache = self.folder.cache
        key = self.record.shard_hashes[shard]
        if self.record.shard_bytes > cache.max_bytes:
            return self._read(shard)
        if content := self._read_cached(shard):
            return content
        with cache.download_lock(key, self.folder.connection.timeout):
            content = self._read_cached(shard)  # Another process may have downloaded it by now.
            if not content:
                content = self._read(shard)
                cache.put(key, content)
        return content

    def is_cached(self, shard: int) -> bool:
        return self.folder.cache.has(self.record.shard_hashes[shard])

    def invalidate_changed(self) -> list[int]:
        return []  # Checking would need a request for every shard before the first batch.

    def check_after_reading(self) -> None:
        """Does nothing, because downloaded rows are copies that cannot be overwritten."""

    def _version(self, status: os.stat_result) -> tuple[int, ...]:
        return status.st_ino, status.st_mtime_ns  # Each use of the cache changes ctime.

    def _read_cached(self, shard: int) -> Any:
        """Returns a shard's verified bytes from the cache, or None. Deletes a damaged file."""
        key = self.record.shard_hashes[shard]
        if file := self.folder.cache.open(key):
            with file, suppress(CorruptStoreError):
                self._check_size(shard, os.fstat(file.fileno()).st_size)
                return self._map_and_verify(shard, file)
            self.folder.cache.discard(key)
        return None

    def _read(self, shard: int) -> bytes:
        for _ in range(MAX_DOWNLOAD_ATTEMPTS - 1):
            with suppress(CorruptStoreError):
                return super()._read(shard)
        return super()._read(shard)
