"""Passes numpy arrays from a worker process to its parent through memory-mapped files.

A result is pickled with protocol 5, which leaves the arrays' data out of the pickle. The worker
writes that data to a file, and the parent's arrays are views of the same memory pages. The files
are in the temporary folder, because containers often limit `/dev/shm` to 64 MB.
"""

import itertools
import mmap
import pickle
import queue
import weakref
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from stream_store._util.errors import StreamStoreError

# Each mapping keeps a file open. Further files are read, which costs one copy.
MAX_MAPPED_FILES = 64
_ALIGNMENT = 64


class PackedResult(NamedTuple):
    """A pickle without its arrays' data, and where each array's data starts and stops."""

    pickled: bytes
    spans: list[tuple[int, int]]


def pack(result: Any, path: str) -> PackedResult:
    """Writes the arrays of a result to the file that the parent has reserved for it."""
    buffers: list[pickle.PickleBuffer] = []
    pickled = pickle.dumps(result, protocol=5, buffer_callback=buffers.append)
    spans, stop = [], 0
    try:
        with Path(path).open("r+b") as file:  # The parent may have it mapped, so it never shrinks.
            for buffer in buffers:
                start = stop + file.write(bytes(-stop % _ALIGNMENT))
                stop = start + file.write(buffer.raw())
                spans.append((start, stop))
    except OSError as error:
        raise StreamStoreError(
            f"a worker cannot write to the temporary folder {Path(path).parent}: "
            f"{error.strerror}. Set TMPDIR to a folder with more room, or use fewer workers."
        ) from None
    return PackedResult(pickled, spans)


class ResultFiles:
    """Manages the parent's result files. A file is reused once all of its arrays are freed."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._numbers = itertools.count()
        self._free: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._mappings: dict[str, mmap.mmap] = {}

    def reserve(self) -> str:
        """Returns the path of a file for one result."""
        if not self._free.empty():
            return self._free.get()
        path = self._folder / str(next(self._numbers))
        path.touch()
        return str(path)

    def unpack(self, packed: PackedResult, path: str) -> Any:
        """Returns the result that a worker has written to a reserved file."""
        size = packed.spans[-1][1] if packed.spans else 0
        if size and (path in self._mappings or len(self._mappings) < MAX_MAPPED_FILES):
            data = np.frombuffer(self._mapping(path, size), np.uint8)
            weakref.finalize(data, self._free.put, path)
        else:
            data = np.fromfile(path, np.uint8, size) if size else np.empty(0, np.uint8)
            self._free.put(path)
        view = data.data
        buffers = [view[start:stop] for start, stop in packed.spans]
        return pickle.loads(packed.pickled, buffers=buffers)

    def close(self) -> None:
        """Unmaps the files, except those that arrays still refer to."""
        self._mappings.clear()

    def _mapping(self, path: str, size: int) -> mmap.mmap:
        if len(self._mappings.get(path, b"")) < size:
            with Path(path).open("r+b") as file:
                self._mappings[path] = mmap.mmap(file.fileno(), 0)
        return self._mappings[path]
