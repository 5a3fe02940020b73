"""A seeded sequence of tasks."""

import itertools
import operator
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, overload

from stream_store._util import seeding
from stream_store._util.errors import StreamStoreError, whole_number
from stream_store.store.reader import FeatureSet
from stream_store.streams import lock
from stream_store.streams.calibration import angles_for, wanted_transfers
from stream_store.streams.groups import LabelMap, parts_of
from stream_store.streams.ranks import Batching
from stream_store.streams.schedule import Schedule, TurnSchedule
from stream_store.streams.task import Gap, Task, TaskSplit
from stream_store.streams.task_free import TaskFreeBatches
from stream_store.streams.transforms import Transform, gather_for

if TYPE_CHECKING:
    from stream_store.streams.recipe import Recipe


class Stream(Sequence[Task]):
    """Each part of each feature set under each transform. It copies nothing and has no cursor."""

    def __init__(
        self,
        name: str,
        recipe: "Recipe",
        seed: int,
        sets: list[FeatureSet],
        concepts: dict[str, LabelMap],
        angles: Sequence[float] | None = None,
    ) -> None:
        self.name = name
        self.seed = seed = whole_number("seed", seed)
        self.shape = _common_shape(sets)
        self._recipe = recipe = recipe.resolved()
        self._sets = sets
        self._concepts = concepts
        self._parts = [p for s in sets for p in parts_of(s, recipe, seed, concepts.get(s.name))]
        self.angles: tuple[float, ...] | None = None
        self.transfers = wanted_transfers(recipe, seed)
        self._schedule: Schedule
        if recipe.turns:
            part = self._parts[0]
            self.angles = tuple(map(float, angles or angles_for(part, recipe, seed)))
            self._schedule = TurnSchedule(part, recipe, seed, self.angles)
        else:
            self._schedule = Schedule(self._parts, recipe, seed, self.shape)
        self.endless = self._schedule.length is None
        self.num_classes = max(part.num_classes for part in self._parts)
        self.fingerprint = seeding.digest(self._description())

    def __repr__(self) -> str:
        return f"<Stream {self.name}: seed {self.seed}, {self._schedule.length or 'endless'} tasks>"

    def __len__(self) -> int:
        if self._schedule.length is None:
            raise TypeError("an endless stream has no length; slice it, or ask for tasks=N")
        return self._schedule.length

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Task]:
        return map(self._task, itertools.count() if self.endless else range(len(self)))

    @overload
    def __getitem__(self, index: int) -> Task: ...
    @overload
    def __getitem__(self, index: slice) -> list[Task]: ...
    def __getitem__(self, index: int | slice) -> Task | list[Task]:
        if self.endless:
            ends = (index.start or 0, index.stop) if isinstance(index, slice) else (index,)
            if any(end is None or operator.index(end) < 0 for end in ends):
                raise IndexError("an endless stream has no last task")
        try:
            chosen = range(max(ends) + 1 if self.endless else len(self))[index]
        except IndexError:
            raise IndexError(f"task {index} is outside a stream of {len(self)} tasks") from None
        return self._task(chosen) if isinstance(chosen, int) else [self._task(i) for i in chosen]

    def batches(
        self, batch_size: int, *, rank: int = 0, world_size: int = 1, device: Any = None
    ) -> TaskFreeBatches:
        """Training batches of every task in turn, as in the Stream paper's appendix F.

        A task lasts the recipe's `epochs`; from then on each batch is its last with
        `switch_probability`. `batch_size` is global: ranks get equal, adjacent slices.
        """
        return TaskFreeBatches(self, Batching(batch_size, rank, world_size), device)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the lock file that `Store.load` opens."""
        lock.write(Path(path), self._lock())

    def to_avalanche(self) -> Any:
        """An Avalanche benchmark with an experience a task, in `train_stream` and `test_stream`."""
        from stream_store.interop.avalanche import benchmark

        return benchmark(self)

    def with_seed(self, seed: int) -> "Stream":
        """The same recipe, features and concepts under another seed."""
        return self._varied(seed)

    def _varied(self, seed: int, **changes: Any) -> "Stream":
        recipe = self._recipe.parse(self._recipe.as_json() | changes, f"stream {self.name!r}")
        return Stream(self.name, recipe, seed, self._sets, self._concepts)

    def _finite(self, purpose: str) -> Self:
        if self.endless:
            raise StreamStoreError(
                f"{purpose} needs a stream that ends. Ask for a number of tasks."
            )
        return self

    def _task(self, index: int, transform: Transform | None = None) -> Task:
        part, transform = self._schedule.part(index), transform or self._schedule.transform(index)
        features, gather = part.features, gather_for(transform, self.shape)
        return Task(
            index=index,
            name=f"{part.title}/{transform}".removesuffix("/identity"),
            dataset=features.name,
            modality=features.modality,
            transform=transform,
            gap=_gap(self._schedule.part(index - 1).features, features) if index else None,
            visit=self._schedule.visit(index),
            train=TaskSplit(part.train, gather, (self.seed, "rows", index)),
            test=TaskSplit(part.test, gather, None),
            validation=None
            if part.validation is None
            else TaskSplit(part.validation, gather, None),
        )

    def _description(self) -> dict[str, Any]:
        """All that the batches depend on."""
        concepts = {
            name: {str(label): concept for label, concept in mapping.items()}
            for name, mapping in self._concepts.items()
        }
        return {
            "order_version": seeding.ORDER_VERSION,
            "seed": self.seed,
            "recipe": self._recipe.as_json(),
            "features": {features.name: features.fingerprint for features in self._sets},
            **({"concepts": concepts} if concepts else {}),
            **({"angles": list(self.angles)} if self.angles else {}),
        }

    def _lock(self, most_tasks: int = lock.TASKS_LISTED) -> dict[str, Any]:
        tasks = [
            {
                "index": task.index,
                "name": task.name,
                "dataset": task.dataset,
                "modality": task.modality,
                "transform": str(task.transform),
                "gap": task.gap,
                "train_rows": len(task.train),
                "test_rows": len(task.test),
            }
            for task in self[
                : min(self._schedule.length or self._schedule.round_length, most_tasks)
            ]
        ]
        heading = {"format": lock.FORMAT, "name": self.name, "fingerprint": self.fingerprint}
        return heading | self._description() | {"length": self._schedule.length, "tasks": tasks}


def _common_shape(sets: list[FeatureSet]) -> tuple[int, ...]:
    if len({features.shape for features in sets}) > 1:
        shapes = ", ".join(f"{s.name} is {'x'.join(map(str, s.shape))}" for s in sets)
        raise StreamStoreError(
            f"a stream's feature sets must have one shape, but {shapes}. "
            "Choose encoders of the same width."
        )
    return sets[0].shape


def _gap(before: FeatureSet, after: FeatureSet) -> Gap:
    """The three kinds of the Stream paper's Figure 2."""
    if before.modality != after.modality:
        return "cross-modal"
    return "distribution" if before.name == after.name else "in-modal"
