"""Si-Blurry streams: Moon et al., "Online Class Incremental Learning on Stochastic Blurry Task
Boundary via Mask and Visual Prompt Tuning", 2023.

In Si-Blurry (Moon et al., 2023), the first number is the fraction of classes that are disjoint, and
the second is the fraction of the other, blurry classes' rows that move to another task. The seed
chooses which classes are disjoint and which are blurry, and which rows move. Uniform random cuts
then divide the disjoint classes, the blurry classes and the moved rows among the `experiences`
tasks, so tasks differ in size. A class's test and validation rows stay in its own task.

The authors' code differs in three ways. It gives each task back as many rows as it took from it. It
drops classes until both counts are multiples of the number of tasks, whereas we keep every class
and draw again if a task is empty. And its random numbers are not ours, so equal seeds give
different tasks.
"""

from typing import Annotated, Any

import numpy as np

from stream_store._util import seeding
from stream_store._util.errors import StreamStoreError
from stream_store._util.seeding import Indices, Key
from stream_store._util.validation import Numbers, Share, option
from stream_store.streams.parts import Part
from stream_store.streams.scenarios.classes import Classes
from stream_store.streams.scenarios.groups import divide_by_task
from stream_store.streams.scenarios.protocols import InOrder

DEFAULT_TASKS = 5
MAX_DRAWS = 200


class SiBlurry(InOrder, Classes):
    """Every class has a home task. Some training rows of the blurry classes move to other tasks.

    Test and validation rows stay in the home task of their class, so each is in exactly one task.
    """

    selected_by = ("si_blurry",)

    si_blurry: Annotated[tuple[Share, ...], Numbers] | None = option(
        "The share of classes that stay in one task, and the share of the other classes' rows that "
        "move to a random task."
    )

    def check(self) -> None:
        if len(self.si_blurry or ()) != 2:
            raise ValueError("`si_blurry` must be two shares, such as [0.5, 0.1].")
        if self.relabel:
            raise ValueError("a blurry class is in several tasks, so `relabel` cannot number it.")

    def defaults(self) -> dict[str, Any]:
        return super().defaults() | {"experiences": DEFAULT_TASKS}

    def divide(self, whole: Part, seed: int) -> list[Part]:
        labels = {split: rows.labels() for split, rows in whole.splits.items()}
        count = self.experiences or DEFAULT_TASKS
        draws = MAX_DRAWS if count <= len(whole.train) else 0
        for draw in range(draws):  # A draw is repeated if it leaves a task without rows.
            key = (seed, "si-blurry", draw)
            home_tasks, row_tasks = self._draw_tasks(labels["train"], whole.num_classes, count, key)
            if len(np.unique(row_tasks)) == count:
                tasks = {split: home_tasks[y] for split, y in labels.items()} | {"train": row_tasks}
                return divide_by_task(whole, tasks, count)
        raise StreamStoreError(
            f"{whole.title} has too few classes or moved rows to fill {count} tasks of random "
            "sizes. Ask for fewer `experiences`."
        )

    def _draw_tasks(
        self, labels: Indices, num_classes: int, count: int, key: Key
    ) -> tuple[Indices, Indices]:
        """Returns the home task of each class, and the task of each training row."""
        assert self.si_blurry
        disjoint_share, moved_share = self.si_blurry
        classes = np.unique(labels)
        classes = classes[seeding.permutation((*key, "classes"), len(classes))]
        disjoint, blurry = np.split(classes, [_floor_share(disjoint_share, len(classes))])
        home_tasks = np.full(num_classes, count)  # a class without training rows is in no task
        home_tasks[disjoint] = _random_partition(len(disjoint), count, (*key, "disjoint"))
        home_tasks[blurry] = _random_partition(len(blurry), count, (*key, "blurry"))
        movable = np.flatnonzero(np.isin(labels, blurry))
        movable = movable[seeding.permutation((*key, "rows"), len(movable))]
        moved = movable[: _floor_share(moved_share, len(movable))]
        row_tasks = home_tasks[labels]
        row_tasks[moved] = _random_partition(len(moved), count, (*key, "moved"))
        return home_tasks, row_tasks


def _floor_share(share: float, size: int) -> int:
    return int(round(share * size, 6))  # without rounding, 0.29 * 100 is just under 29


def _random_partition(size: int, tasks: int, key: Key) -> Indices:
    """Cuts a list of `size` items at uniformly random points, and returns each item's task."""
    cuts = np.sort((seeding.uniforms(key, np.arange(tasks - 1)) * size).astype(np.int64))
    return np.searchsorted(cuts, np.arange(size), side="right")
