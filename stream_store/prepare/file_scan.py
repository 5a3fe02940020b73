"""Reads many images or clips once, in parallel, to hash them and to find those that are damaged."""

import functools
import hashlib
from collections.abc import Generator, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from xxhash import xxh3_64_intdigest

from stream_store._util.progress import progress
from stream_store.prepare.parallel.pool import WorkerPool
from stream_store.prepare.sources.items import (
    MapOverItems,
    MediaFile,
    UnreadableFile,
    input_hash_of,
)


class FileHashes(NamedTuple):
    """The three hashes of a file's bytes that a feature set records.

    Attributes:
        content_hash: Finds copies of a row, which must stay on one side of a holdout.
        input_hash: Finds the row in a stored feature set, as `input_hash_of` does.
        sha256: Goes into the checksum of the user's folder.
    """

    content_hash: int
    input_hash: bytes
    sha256: str


@dataclass(frozen=True)
class FileScanner:
    """Scans files with a pool of workers. Without `decode`, it only reads and hashes them."""

    pool: WorkerPool
    decode: bool

    def scan(
        self, files: Iterable[MediaFile], count: int
    ) -> Generator[FileHashes | UnreadableFile, None, None]:
        """Yields the hashes of each of `count` files, or the error that makes it unreadable."""
        scan_chunk = MapOverItems(functools.partial(_scan, decode=self.decode))
        with progress("checking" if self.decode else "reading", count, "file") as advance:
            for result in self.pool.map_items(scan_chunk, files, count):
                advance(1)
                yield result


def _scan(file: MediaFile, decode: bool) -> FileHashes | UnreadableFile:
    try:
        content = file.read()
        in_memory = file.of(file.name, content)
        if decode:
            in_memory.check()
    except UnreadableFile as error:
        return error.with_traceback(None)
    sha256 = hashlib.sha256(content).hexdigest()
    return FileHashes(xxh3_64_intdigest(content), input_hash_of(in_memory), sha256)
