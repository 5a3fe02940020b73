"""Writes a stream's tasks, transformed, to one HDF5 file that h5py alone can read."""

import json
import math
from pathlib import Path
from typing import Any

from stream_store._util.errors import StreamStoreError, require_pipeline
from stream_store._util.files import check_free_space, replacing
from stream_store._util.progress import progress
from stream_store.streams.stream import Stream, require_end
from stream_store.streams.task import Task
from stream_store.streams.task_split import TaskSplit

FORMAT = 1


def export(stream: Stream, path: Path) -> None:
    """Writes the file whole, or not at all, in bounded memory."""
    require_pipeline("h5py")
    import h5py

    if path.is_dir():
        raise StreamStoreError(f"{path} is a folder. Name the file to write.")
    require_end(stream, "export")
    rows = sum(len(split) for task in stream for split in _splits(task).values())
    check_free_space(path.parent, rows * (4 * math.prod(stream.shape) + 24), str(path))
    with (
        replacing(path) as partial,
        h5py.File(partial, "w") as file,
        progress(path.name, rows, "row") as advance,
    ):
        file.attrs.update(format=FORMAT, name=stream.name, fingerprint=stream.fingerprint)
        file.attrs.update(seed=str(stream.seed), num_classes=stream.num_classes)
        file["lock"] = json.dumps(stream.describe())
        digits = max(len(str(len(stream) - 1)), 3)  # so that names sort in task order
        for task in stream:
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
