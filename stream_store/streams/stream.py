"""A seeded sequence of tasks."""

import itertools
import operator
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, overload

from stream_store._util import seeding
from stream_store._util.errors import StreamStoreError, whole_number
from stream_store._util.messages import Notice, warn
from stream_store.store.caveats import is_users_own
from stream_store.store.layers import StoredLayers
from stream_store.store.reader import FeatureSet
from stream_store.store.row_hashes import count_copies
from stream_store.store.views import canonical_layers, views_of
from stream_store.streams import lock
from stream_store.streams.boundaries import Boundaries
from stream_store.streams.identity import StreamIdentity
from stream_store.streams.labels import (
    LabelMap,
    check_class_names,
    label_maps,
    shared_by_joined_sets,
)
from stream_store.streams.parts import whole_set
from stream_store.streams.ranks import Batching
from stream_store.streams.recipe import Recipe
from stream_store.streams.task import Task
from stream_store.streams.task_free import TaskFreeBatches


class Stream(Sequence[Task]):
    """A sequence of tasks that follows from a recipe and a seed. `Store.stream` makes one.

    Index it, slice it or iterate over it for its tasks, or call `batches` to train without them.
    It copies nothing and has no cursor, and it can be pickled for another process.

    Args:
        name: What results and lock files call it.
        recipe: Its options.
        seed: Fixes the tasks' order and transforms, and the order of their rows.
        sets: The feature sets that the recipe names.
        concepts: For each set that has concepts, the concept of each stored label.
        angles: The angles that a lock file pins, which saves calibrating them.

    Attributes:
        recipe: Its options, with defaults spelt out. `recipe.as_json()` gives them as a dict.
        feature_sets: The sets that its tasks draw on, as they are stored: with all their layers,
            and not joined.
        label_maps: For each set whose labels change, what each stored label becomes.
        unused_rows: How many `test` and `validation` rows are in no task, since no task trains
            on their class or domain.
        shape: That of one row.
        num_classes: One more than the highest label.
        ordered: Whether its rows come once, in time order.
        class_incremental: Whether its tasks differ by bringing new classes.
        endless: Whether it has no last task, and so no `len`.
        fingerprint: A hash of all that its batches depend on.
        transfers: The wanted forward transfer into each task after the first, if that was set.
    """

    def __init__(
        self,
        name: str,
        recipe: Recipe,
        seed: int,
        sets: Sequence[FeatureSet],
        concepts: dict[str, LabelMap],
        angles: Sequence[float] | None = None,
    ) -> None:
        layers = canonical_layers(sets, recipe.layers)
        self._views = views_of(sets, layers, bool(recipe.concat))
        width = _common_width(self._views, bool(recipe.pad))
        self.name = name
        self.recipe = recipe.model_copy(update={"layers": layers}).resolved()
        self.seed = whole_number("seed", seed)
        self.feature_sets = tuple(sets)
        self.concepts = shared_by_joined_sets(concepts, self._views)
        maps = label_maps(self._views, self.concepts, recipe.labels)
        self.label_maps = shared_by_joined_sets(maps, self._views)
        self.unused_rows = {"test": 0, "validation": 0}
        self._by_default = [n for n in ("permutations", "rotations") if getattr(recipe, n) is None]
        scenario, parts = self.recipe.scenario(), []
        for features in self._views:
            whole = whole_set(
                features, scenario, self.seed, self.label_maps.get(features.name), width
            )
            divided = scenario.divide(whole, self.seed)
            for split in whole.splits.keys() - {"train"}:
                used = sum(len(part.splits[split]) for part in divided)
                self.unused_rows[split] += max(len(whole.splits[split]) - used, 0)
            parts += divided
        self._schedule = scenario.schedule(parts, self.seed, angles)
        self.shape = self._schedule.shape
        self.num_classes = max(part.num_classes for part in parts)
        self.class_incremental = scenario.class_incremental()
        self.ordered = "ordered" in self.recipe.in_effect()
        self.endless = self._schedule.length is None
        self.angles, self.transfers = self._schedule.angles, self._schedule.transfers
        names = [scenario.names_used(features) for features in self._views]
        self._identity = StreamIdentity.of(self._description(), names)
        self.fingerprint = self._identity.fingerprint

    def __repr__(self) -> str:
        return f"<Stream {self.name}: seed {self.seed}, {self._schedule.length or 'endless'} tasks>"

    def __len__(self) -> int:
        if self._schedule.length is None:
            raise TypeError("an endless stream has no length; slice it, or ask for tasks=N")
        return self._schedule.length

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Task]:
        return map(self._schedule.task, itertools.count() if self.endless else range(len(self)))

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
        if isinstance(chosen, int):
            return self._schedule.task(chosen)
        return list(map(self._schedule.task, chosen))

    def batches(
        self, batch_size: int, *, rank: int = 0, world_size: int = 1, device: Any = None
    ) -> TaskFreeBatches:
        """Training batches of every task in turn, as `(x, y)`, with no sign of a boundary.

        A task lasts the recipe's `epochs`. From then on, each batch is its last with
        `switch_probability`, as in the Stream paper's appendix F.

        Args:
            batch_size: The rows in a batch, over all ranks together.
            rank: Which slice of each batch this process gets, from 0.
            world_size: How many processes share the batches.
            device: A torch device, for tensors in place of numpy arrays.
        """
        batching = Batching(batch_size, rank, world_size)
        return TaskFreeBatches(self._schedule, self._identity, batching, device)

    def boundaries(self, batch_size: int) -> list[int]:
        """For the evaluator: the numbers of the batches in which a new task begins.

        Args:
            batch_size: As given to `batches`. How long a task lasts depends on it.
        """
        require_end(self, "listing boundaries")
        return Boundaries.of(self, self.batches(batch_size)).starts

    def warnings(self) -> list[str]:
        """Returns a message for each way in which the stream may not be what you intended.

        `evaluate`, `compare` and the `emit` command give the same messages as warnings.
        """
        return [str(notice) for notice in self._notices()]

    def describe(self, most_tasks: int = lock.TASKS_LISTED) -> dict[str, Any]:
        """What its lock file holds.

        Args:
            most_tasks: How many tasks to list. An endless stream lists at most one round.
        """
        listed = min(self._schedule.length or self._schedule.round_length, most_tasks)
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
            for task in self[:listed]
        ]
        heading: dict[str, Any] = {
            "format": lock.FORMAT,
            "name": self.name,
            "fingerprint": self.fingerprint,
        }
        if self._identity.names:
            heading["names"] = self._identity.names
        if fitted := self._standardisation():
            heading["standardisation"] = fitted
        return heading | self._description() | {"length": self._schedule.length, "tasks": tasks}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the lock file that `Store.load` opens, to `path`."""
        lock.write(Path(path), self.describe())

    def to_avalanche(self) -> Any:
        """An Avalanche benchmark with an experience a task, in `train_stream` and `test_stream`."""
        from stream_store.interop.avalanche import benchmark

        require_end(self, "Avalanche")
        return benchmark(list(self))

    def with_seed(self, seed: int) -> "Stream":
        """The same recipe, features and concepts under another `seed`."""
        return Stream(self.name, self.recipe, seed, self.feature_sets, self.concepts)

    def _notices(self) -> Iterator[Notice]:
        if notice := check_class_names(self._views, self.concepts, self.recipe.labels):
            yield notice
        yield from self.recipe.scenario().notices(self._views, self._schedule.round_length)
        if self.recipe.validation and not self.recipe.distinct_validation:
            yield from _check_for_copies(self._views)
        defaults = [f"{n} {kind}" for kind in self._by_default if (n := getattr(self.recipe, kind))]
        if defaults and any(map(is_users_own, self.feature_sets)):
            yield Notice(
                "default-transforms",
                f"Each feature set becomes tasks under the default {' and '.join(defaults)}.",
                "To use its rows as they are, set permutations=0 and rotations=0, or "
                "group_by=class.",
            )

    def _standardisation(self) -> dict[str, str]:
        """A hash of what was fitted to each set. It follows from the rest, and proves that."""
        fitted = {part.features.name: part.train.standardiser for part in self._schedule.parts}
        return {name: each.fitted().digest() for name, each in sorted(fitted.items()) if each}

    def _description(self) -> dict[str, Any]:
        """All that the batches depend on."""
        identity = {
            "order_version": seeding.ORDER_VERSION,
            "seed": self.seed,
            "recipe": self.recipe.as_json(),
            "features": {features.name: features.fingerprint for features in self.feature_sets},
        }
        if self.concepts:
            identity["concepts"] = {
                name: {str(label): concept for label, concept in mapping.items()}
                for name, mapping in self.concepts.items()
            }
        if self.recipe.labels:  # a set's fingerprint does not cover its class names
            identity["labels"] = seeding.digest(self.label_maps)
        if self.recipe.layers:  # nor does it cover which blocks the set's columns come from
            identity["stored_layers"] = {
                features.name: [list(stored.blocks), stored.model_blocks]
                for features in self.feature_sets
                if (stored := StoredLayers.of(features.provenance))
            }
        if self.angles:
            identity["angles"] = list(self.angles)
        return identity


def task_sets(stream: Stream) -> tuple[FeatureSet, ...]:
    """A stream's feature sets as its tasks see them, after `layers` and `concat`."""
    return stream._views  # noqa: SLF001 (it is not part of the public interface)


def identity_of(stream: Stream) -> StreamIdentity:
    """Returns what a lock file of the stream must match."""
    return stream._identity  # noqa: SLF001 (it is not part of the public interface)


def warn_about(stream: Stream) -> None:
    """Gives a warning for each of the messages that `Stream.warnings` returns."""
    for notice in stream._notices():  # noqa: SLF001 (it is not part of the public interface)
        warn(*notice)


def require_end(stream: Stream, purpose: str) -> None:
    """Refuses an endless stream."""
    if stream.endless:
        raise StreamStoreError(f"{purpose} needs a stream that ends. Ask for a number of tasks.")


def require_test_rows(stream: Stream, purpose: str, advice: str = "") -> None:
    """Refuses a stream in which some set would go unscored."""
    for features in stream.feature_sets:
        if not len(features.test):
            raise StreamStoreError(
                f"{purpose} needs test rows, and {features.name} was built with a holdout of 0. "
                f"Build it with some.{advice}"
            )


def _check_for_copies(sets: Sequence[FeatureSet]) -> Iterator[Notice]:
    for features in sets:
        if copies := count_copies(features.train):
            yield Notice(
                "copies-in-validation",
                f"{copies:,} training rows of {features.name} are copies of others, so a "
                "validation row may also be trained on.",
                "Set distinct_validation=true to keep copies together.",
            )


def _common_width(sets: Sequence[FeatureSet], pad: bool) -> int | None:
    """What to pad to. None if the sets have one shape already."""
    if len({features.shape for features in sets}) == 1:
        return None
    vectors = all(len(features.shape) == 1 for features in sets)
    if pad and vectors:
        return max(features.shape[0] for features in sets)
    shapes = ", ".join(f"{s.name} is {'x'.join(map(str, s.shape))}" for s in sets)
    joining = "To join sets of the same rows side by side, set concat=true."
    advice = f", or set pad=true. {joining}" if vectors else ". Maps cannot be padded."
    raise StreamStoreError(
        f"a stream's feature sets must have one shape, but {shapes}. "
        f"Choose encoders of the same width{advice}"
    )
