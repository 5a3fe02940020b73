"""Si-Blurry streams: Moon et al., "Online Class Incremental Learning on Stochastic Blurry Task
Boundary via Mask and Visual Prompt Tuning", 2023.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, ClassVar

import numpy as np

from stream_store._util import seeding
from stream_store._util.errors import StreamStoreError
from stream_store._util.seeding import Indices, Key
from stream_store._util.validation import Numbers, Share, option
from stream_store.streams.parts import Part
from stream_store.streams.scenarios.classes import Classes
from stream_store.streams.scenarios.groups import positions_by_task
from stream_store.streams.scenarios.protocols import InOrder

TASKS = 5
MAX_DRAWS = 200


class SiBlurry(InOrder, Classes):
    """Every class has a home task. Some training rows of the blurry classes go to other tasks.

    Test and validation rows stay at home, so that each is in one task.
    """

    needs: ClassVar[str] = "`si_blurry`"

    si_blurry: Annotated[tuple[Share, ...], Numbers] | None = option(
        "The share of classes that stay in one task, and the share of the others' rows that move."
    )

    @classmethod
    def asked_for_by(cls, options: Mapping[str, Any]) -> str | None:
        return "si_blurry" if "si_blurry" in options else None

    def check(self) -> None:
        if len(self.si_blurry or ()) != 2:
            raise ValueError("`si_blurry` is two shares, such as [0.5, 0.1].")
        if self.relabel:
            raise ValueError("a blurry class is in several tasks, so `relabel` cannot number it.")

    def defaults(self) -> dict[str, Any]:
        return super().defaults() | {"experiences": TASKS}

    def divide(self, whole: Part, seed: int) -> list[Part]:
        labels = {split: rows.labels() for split, rows in whole.splits.items()}
        count = self.experiences or TASKS
        draws = MAX_DRAWS if count <= len(whole.train) else 0
        for draw in range(draws):  # random cuts may leave a task with no rows
            homes, trained_in = self._draw(labels["train"], whole, (seed, "si-blurry", draw))
            if len(np.unique(trained_in)) == count:
                break
        else:
            raise StreamStoreError(
                f"{whole.title} has too few classes or moved rows to fill {count} tasks at random "
                "cuts. Ask for fewer `experiences`."
            )
        tasks = {split: homes[y] for split, y in labels.items()} | {"train": trained_in}
        positions = {split: positions_by_task(tasks[split], count) for split in tasks}
        parts = []
        for index in range(count):
            splits = {s: rows.narrowed(positions[s][index]) for s, rows in whole.splits.items()}
            parts.append(replace(whole, title=f"{whole.title}/part-{index}", splits=splits))
        return parts

    def _draw(self, labels: Indices, whole: Part, key: Key) -> tuple[Indices, Indices]:
        """Each label's home task, and each training row's task."""
        assert self.si_blurry
        (disjoint_share, moved_share), count = self.si_blurry, self.experiences or TASKS
        classes = np.unique(labels)
        classes = classes[seeding.permutation((*key, "classes"), len(classes))]
        disjoint, blurry = np.split(classes, [_share_of(disjoint_share, len(classes))])
        homes = np.full(whole.num_classes, count)  # a class with no training rows has none
        homes[disjoint] = _cut(len(disjoint), count, (*key, "disjoint"))
        homes[blurry] = _cut(len(blurry), count, (*key, "blurry"))
        movable = np.flatnonzero(np.isin(labels, blurry))
        movable = movable[seeding.permutation((*key, "rows"), len(movable))]
        moved = movable[: _share_of(moved_share, len(movable))]
        tasks = homes[labels]
        tasks[moved] = _cut(len(moved), count, (*key, "moved"))
        return homes, tasks


def _share_of(share: float, size: int) -> int:
    return int(round(share * size, 6))  # 0.29 * 100 is just under 29


def _cut(size: int, tasks: int, key: Key) -> Indices:
    """The task of each of `size` things in a row, when they are cut at uniform places."""
    cuts = np.sort((seeding.uniforms(key, np.arange(tasks - 1)) * size).astype(np.int64))
    return np.searchsorted(cuts, np.arange(size), side="right")
