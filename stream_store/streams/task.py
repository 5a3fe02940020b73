"""A task, which is a feature set or a part of one under one transform."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from stream_store.streams.task_split import TaskSplit
from stream_store.streams.transforms.base import Transform

Gap = Literal["cross-modal", "in-modal", "distribution"]


@dataclass(frozen=True)
class Task:
    """One step of a stream. Two tasks are equal if they have the same index, transform and rows.

    Attributes:
        index: Its position in the stream, from 0.
        name: Its feature set, part and transform. A task that is repeated keeps its name.
        dataset: The name of its feature set. Sets that `concat` joins are named as in "a+b".
        modality: The modality of its feature set.
        transform: The transform of the stored rows. You can also call it on your own batch.
        gap: The type of change from the previous task. None for the first task.
        visit: How many times this task has occurred before.
        train: The training rows.
        test: The test rows.
        validation: The validation rows, if the recipe asks for some.
    """

    index: int
    name: str
    dataset: str
    modality: str
    transform: Transform
    gap: Gap | None
    visit: int
    train: TaskSplit = field(repr=False)
    test: TaskSplit = field(repr=False)
    validation: TaskSplit | None = field(repr=False)

    @property
    def classes(self) -> list[int]:
        """The labels of its training rows, sorted."""
        return np.unique(self.train.labels()).tolist()
