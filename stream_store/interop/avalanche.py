"""A stream as an Avalanche benchmark."""

import importlib.util
from typing import Any

from stream_store._util.errors import StreamStoreError
from stream_store.streams.task import Task
from stream_store.streams.task_split import TaskSplit


class _WithTargets:
    """A split as a dataset with the `targets` attribute that Avalanche needs."""

    def __init__(self, rows: TaskSplit) -> None:
        self._rows = rows
        self.targets = rows.labels().tolist()

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        import torch

        return torch.from_numpy(self._rows[index][0]), self.targets[index]


def benchmark(tasks: list[Task]) -> Any:
    """Returns an Avalanche benchmark with one experience for each task."""
    if importlib.util.find_spec("avalanche") is None:
        raise StreamStoreError("to_avalanche needs Avalanche: pip install avalanche-lib.")
    from avalanche.benchmarks import benchmark_from_datasets, with_classes_timeline
    from avalanche.benchmarks.utils import as_classification_dataset

    streams = {
        "train": [task.train for task in tasks],
        "test": [task.test for task in tasks],
        "valid": [task.validation for task in tasks if task.validation is not None],
    }
    datasets = {
        name: [as_classification_dataset(_WithTargets(rows)) for rows in splits]
        for name, splits in streams.items()
        if splits
    }
    return with_classes_timeline(benchmark_from_datasets(**datasets))
