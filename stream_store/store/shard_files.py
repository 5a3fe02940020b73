"""An array's shard files, in a folder or at a URL. Each is checked before its rows are used."""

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

FETCHES = 3  # of a shard that arrives damaged, as when a reply with no stated length is cut


class ShardFiles:
    """Those of a folder."""

    def __init__(self, folder: Location, record: ArrayRecord) -> None:
        self.folder, self.record = folder, record
        self.hashed: dict[int, tuple[int, ...]] = {}  # the version of each file known to be good

    def open(self, shard: int) -> io.BufferedReader:
        """A file of the right size. Its content still has to pass `check`."""
        self._stat(shard)
        return Path(self._path(shard)).open("rb")

    def check(self, shard: int, file: io.BufferedReader, content: Any) -> None:
        """Hashes what was mapped from a file, unless that version of it has passed already."""
        version = self._version(os.fstat(file.fileno()))
        if self.hashed.get(shard) != version:
            self._check_hash(shard, content)
            self.hashed[shard] = version

    def content(self, shard: int) -> Any:
        """A shard's bytes, checked."""
        with self.open(shard) as file:
            return self._mapped(shard, file)

    def is_cached(self, shard: int) -> bool:
        """Whether a shard can be had without a request."""
        return True

    def rewritten(self) -> list[int]:
        """Finds missing and cut shards, and gives those that have changed since their check."""
        versions = [self._version(self._stat(n)) for n in range(len(self.record.shard_hashes))]
        changed = [n for n, known in self.hashed.copy().items() if versions[n] != known]
        for shard in changed:
            self.hashed.pop(shard, None)
        return changed

    def confirm(self) -> None:
        """Raises if a file that was read has since been written over, which a mapping shows."""
        for shard, known in self.hashed.copy().items():
            with suppress(FileNotFoundError):  # a mapping outlives its file's name
                now = self._version(os.stat(self._path(shard)))  # noqa: PTH116
                if now != known and now[0] == known[0]:
                    self._read(shard)

    def problems(self) -> Iterator[str]:
        """Reads every file afresh and describes each that differs from the manifest."""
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
        # Joined as text: a large set has thousands of shards, and `Path` costs more than `stat`.
        return f"{self.folder}/{self._name(shard)}"

    def _stat(self, shard: int) -> os.stat_result:
        try:
            status = os.stat(self._path(shard))  # noqa: PTH116
        except FileNotFoundError:
            raise self._error(shard, "is missing") from None
        self._check_size(shard, status.st_size)
        return status

    def _version(self, status: os.stat_result) -> tuple[int, ...]:
        return status.st_ino, status.st_mtime_ns, status.st_ctime_ns

    def _mapped(self, shard: int, file: io.BufferedReader) -> mmap.mmap:
        content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self.check(shard, file, content)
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

    def _error(self, shard: int, fault: str) -> CorruptStoreError:
        return CorruptStoreError(f"shard {self.folder / self._name(shard)} {fault}", REMEDY)


class FetchedShards(ShardFiles):
    """Those at a URL, through its cache."""

    folder: Remote

    def content(self, shard: int) -> Any:
        cache, key = self.folder.cache, self.record.shard_hashes[shard]
        if self.record.shard_bytes > cache.max_bytes:
            return self._read(shard)
        if content := self._cached(shard):
            return content
        with cache.sole_fetcher(key, self.folder.connection.timeout):
            if not (content := self._cached(shard)):
                cache.put(key, content := self._read(shard))
        return content

    def is_cached(self, shard: int) -> bool:
        return self.folder.cache.has(self.record.shard_hashes[shard])

    def rewritten(self) -> list[int]:
        return []  # a request for each shard would be a download up front

    def confirm(self) -> None:
        """Nothing to do: fetched rows are copies."""

    def _version(self, status: os.stat_result) -> tuple[int, ...]:
        return status.st_ino, status.st_mtime_ns  # the cache marks each use, which moves ctime

    def _cached(self, shard: int) -> Any:
        key = self.record.shard_hashes[shard]
        if file := self.folder.cache.get(key):
            with file, suppress(CorruptStoreError):
                self._check_size(shard, os.fstat(file.fileno()).st_size)
                return self._mapped(shard, file)
            self.folder.cache.discard(key)
        return None

    def _read(self, shard: int) -> bytes:
        for _ in range(FETCHES - 1):
            with suppress(CorruptStoreError):
                return super()._read(shard)
        return super()._read(shard)
