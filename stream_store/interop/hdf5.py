"""Writes a stream's tasks, transformed, to one HDF5 file that h5py alone can read.

The file has `tasks/000/train/x`, `y`, `row_id` and, if the set has domains, `domain`. The groups
`test` and `validation` have the same arrays. Each task's name and gap are attributes, and `lock`
holds the lock file. Writing takes a bounded amount of memory.
"""

import io
import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from stream_store._util.errors import StreamStoreError, require_pipeline
from stream_store._util.files import check_free_space, exclusive_write
from stream_store._util.progress import progress
from stream_store.streams.stream import Stream, require_finite
from stream_store.streams.task import Task
from stream_store.streams.task_split import TaskSplit

FORMAT = 1
SPLIT_BYTES = 3500  # An estimate of HDF5's own metadata for each split.


def export(stream: Stream, path: Path) -> None:
    """Writes the file atomically, in bounded memory."""
    require_pipeline("h5py")
    if path.is_dir():
        raise StreamStoreError(f"{path} is a folder. Name the file to write.")
    require_finite(stream, "export")
    sizes = [len(split) for task in stream for split in _splits(task).values()]
    needed = sum(sizes) * (4 * math.prod(stream.shape) + 24) + len(sizes) * SPLIT_BYTES
    with exclusive_write(path) as partial:
        check_free_space(path.parent, needed, str(path))
        with _ErrorRecordingFile(partial, "w+") as output:
            try:
                _write(stream, output, path.name, sum(sizes))
            finally:
                if output.failure:
                    raise StreamStoreError(f"cannot write {path}: {output.failure.strerror}.")


class _ErrorRecordingFile(io.FileIO):
    """A file that records a failed write instead of raising it, because HDF5 may crash on one."""

    failure: OSError | None = None

    def write(self, content: Any) -> int:
        remaining = memoryview(content).cast("B")
        size = len(remaining)
        with self._recording_failure():
            while remaining:
                remaining = remaining[super().write(remaining) :]
        return size

    def truncate(self, size: int | None = None) -> int:
        with self._recording_failure():
            super().truncate(size)
        return size or 0

    @contextmanager
    def _recording_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.failure = error


def _write(stream: Stream, output: _ErrorRecordingFile, title: str, rows: int) -> None:
    import h5py

    with h5py.File(output, "w") as file, progress(title, rows, "row") as advance:
        file.attrs.update(format=FORMAT, name=stream.name, fingerprint=stream.fingerprint)
        file.attrs.update(seed=str(stream.seed), num_classes=stream.num_classes)
        file["lock"] = json.dumps(stream.describe())
        digits = max(len(str(len(stream) - 1)), 3)  # Leading zeros keep names in task order.
        for task in stream:
            if output.failure:
                return
            group = file.create_group(f"tasks/{task.index:0{digits}}")
            group.attrs.update(name=task.name, dataset=task.dataset, modality=task.modality)
            group.attrs.update(index=task.index, transform=str(task.transform), gap=task.gap or "")
            for name, split in _splits(task).items():
                _write_split(group.create_group(name), split, stream.shape, advance)


def _splits(task: Task) -> dict[str, TaskSplit]:
    splits = {"train": task.train, "validation": task.validation, "test": task.test}
    return {name: split for name, split in splits.items() if split is not None}


def _write_split(group: Any, split: TaskSplit, shape: tuple[int, ...], advance: Any) -> None:
    x = group.create_dataset("x", (len(split), *shape), "f4")
    y = group.create_dataset("y", (len(split),), "i8")
    for rows, block in split.blocks():
        x[rows], y[rows] = block
        advance(rows.stop - rows.start)
    group["row_id"] = split.row_ids()
    if (domains := split.domains()) is not None:
        group["domain"] = domains
