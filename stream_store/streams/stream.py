"""A seeded sequence of tasks."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

from stream_store import seeding
from stream_store.errors import StreamStoreError, whole_number
from stream_store.store.reader import FeatureSet
from stream_store.streams import lock
from stream_store.streams.groups import LabelMap, parts_of
from stream_store.streams.task import Gap, Task, TaskSplit
from stream_store.streams.task_free import TaskFreeBatches
from stream_store.streams.transforms import draw_transforms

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
    ) -> None:
        self.name = name
        self.seed = seed = whole_number("seed", seed)
        self.shape = _common_shape(sets)
        self._recipe = recipe = recipe.resolved()
        self._sets = sets
        self._concepts = concepts
        parts = [part for s in sets for part in parts_of(s, recipe, seed, concepts.get(s.name))]
        self.num_classes = max(part.num_classes for part in parts)
        counts = recipe.permutations or 0, recipe.rotations or 0
        transforms = draw_transforms(seed, *counts, self.shape)
        self._pairs = [(part, transform) for part in parts for transform in transforms]
        if recipe.shuffle is not False:
            order = seeding.permutation((seed, "tasks"), len(self._pairs))
            self._pairs = [self._pairs[index] for index in order]
        self.fingerprint = seeding.digest(self._description())

    def __repr__(self) -> str:
        return f"<Stream {self.name}: seed {self.seed}, {len(self)} tasks>"

    def __len__(self) -> int:
        return len(self._pairs)

    def __iter__(self) -> Iterator[Task]:
        return map(self._task, range(len(self)))

    @overload
    def __getitem__(self, index: int) -> Task: ...
    @overload
    def __getitem__(self, index: slice) -> list[Task]: ...
    def __getitem__(self, index: int | slice) -> Task | list[Task]:
        try:
            chosen = range(len(self))[index]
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
        size, recipe = whole_number("batch_size", batch_size, 1), self._recipe
        lengths = [
            -(-recipe.epochs * len(part.train) // size)
            + seeding.failures_before_success((self.seed, "switch", i), recipe.switch_probability)
            for i, (part, _) in enumerate(self._pairs)
        ]
        return TaskFreeBatches(self, lengths, self.fingerprint, size, rank, world_size, device)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the lock file that `Store.load` opens."""
        lock.write(Path(path), self._lock())

    def _task(self, index: int) -> Task:
        part, transform = self._pairs[index]
        features = part.features
        return Task(
            index=index,
            name=part.title if transform.kind == "identity" else f"{part.title}/{transform}",
            dataset=features.name,
            modality=features.modality,
            transform=transform,
            gap=_gap(self._pairs[index - 1][0].features, features) if index else None,
            train=TaskSplit(part.train, transform, (self.seed, "rows", index)),
            test=TaskSplit(part.test, transform, None),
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
        }

    def _lock(self) -> dict[str, Any]:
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
            for task in self
        ]
        heading = {"format": lock.FORMAT, "name": self.name, "fingerprint": self.fingerprint}
        return heading | self._description() | {"tasks": tasks}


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
