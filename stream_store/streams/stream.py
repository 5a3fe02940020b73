"""A seeded sequence of tasks."""

import itertools
import operator
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, overload

from stream_store._util import seeding
from stream_store._util.errors import StreamStoreError, check_integer
from stream_store._util.messages import Notice, warn
from stream_store.store.caveats import is_user_dataset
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
    extend_to_joined_sets,
    make_label_maps,
)
from stream_store.streams.parts import whole_set_part
from stream_store.streams.ranks import Batching
from stream_store.streams.recipe import Recipe
from stream_store.streams.task import Task
from stream_store.streams.task_free import TaskFreeBatches
from stream_store.streams.transforms.standardising import Standardise


class Stream(Sequence[Task]):
    """A sequence of tasks that is determined by a recipe and a seed. `Store.stream` makes one.

    Index it, slice it or iterate over it to get its tasks, or call `batches` to train without task
    boundaries. It copies no data and has no read position, and it can be pickled.

    Args:
        name: Its name in results and lock files.
        recipe: Its options.
        seed: Determines the order and transforms of the tasks, and the order of their rows.
        sets: The feature sets that the recipe names.
        concepts: For each set that has concepts, the concept of each stored label.
        angles: The angles from a lock file. If they are given, calibration is skipped.

    Attributes:
        recipe: Its options, with defaults filled in. `recipe.as_json()` gives them as a dict.
        feature_sets: The sets that its tasks use, as they are stored: with all their layers, and
            not joined.
        label_maps: For each set whose labels change, the new label for each stored label.
        unused_rows: How many `test` and `validation` rows are in no task, because no task trains
            on their class or domain.
        shape: The shape of one row.
        num_classes: One more than the highest label.
        ordered: Whether it gives each row once, in time order.
        class_incremental: Whether its tasks differ by bringing new classes.
        endless: Whether it has no last task, and therefore no `len`.
        fingerprint: A hash of everything that its batches depend on.
        transfers: The target forward transfer into each task after the first, if one was set.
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
        self.recipe = recipe.model_copy(update={"layers": layers}).with_defaults()
        self.seed = check_integer("seed", seed)
        self.feature_sets = tuple(sets)
        self.concepts = extend_to_joined_sets(concepts, self._views)
        maps = make_label_maps(self._views, self.concepts, recipe.labels)
        self.label_maps = extend_to_joined_sets(maps, self._views)
        self.unused_rows = {"test": 0, "validation": 0}
        self._unset_transforms = [
            name for name in ("permutations", "rotations") if getattr(recipe, name) is None
        ]
        scenario = self.recipe.scenario()
        parts = []
        for features in self._views:
            label_map = self.label_maps.get(features.name)
            whole = whole_set_part(features, scenario, self.seed, label_map, width)
            divided = scenario.divide(whole, self.seed)
            for split in whole.splits.keys() - {"train"}:
                used = sum(len(part.splits[split]) for part in divided)
                self.unused_rows[split] += max(len(whole.splits[split]) - used, 0)
            parts += divided
        self._schedule = scenario.schedule(parts, self.seed, angles)
        self.shape = self._schedule.shape
        self.num_classes = max(part.num_classes for part in parts)
        self.class_incremental = scenario.is_class_incremental()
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
            indices = range(max(ends) + 1 if self.endless else len(self))[index]
        except IndexError:
            raise IndexError(f"task {index} is outside a stream of {len(self)} tasks") from None
        if isinstance(indices, int):
            return self._schedule.task(indices)
        return list(map(self._schedule.task, indices))

    def batches(
        self, batch_size: int, *, rank: int = 0, world_size: int = 1, device: Any = None
    ) -> TaskFreeBatches:
        """Returns the `(x, y)` training batches of every task in turn, with hidden boundaries.

        A task lasts for the recipe's `epochs`. After that, each batch ends it with probability
        `switch_probability`, as in appendix F of the Stream paper.

        Args:
            batch_size: The rows in a batch, over all ranks together.
            rank: Which slice of each batch this process gets, from 0.
            world_size: How many processes share the batches.
            device: A torch device, for tensors in place of numpy arrays.
        """
        batching = Batching(batch_size, rank, world_size)
        return TaskFreeBatches(self._schedule, self._identity, batching, device)

    def boundaries(self, batch_size: int) -> list[int]:
        """Returns the numbers of the batches in which a new task begins, for evaluation.

        Args:
            batch_size: The size that is passed to `batches`. The length of a task depends on it.
        """
        require_finite(self, "listing boundaries")
        return Boundaries.of(self, self.batches(batch_size)).starts

    def warnings(self) -> list[str]:
        """Returns a message for each way in which the stream may not be what you intended.

        `evaluate`, `compare` and the `emit` command give the same messages as warnings.
        """
        return [str(notice) for notice in self._notices()]

    def describe(self, most_tasks: int = lock.MAX_LISTED_TASKS) -> dict[str, Any]:
        """Returns the content of the stream's lock file.

        Args:
            most_tasks: The most tasks to list. An endless stream lists at most one round.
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
        header: dict[str, Any] = {"format": lock.FORMAT, "name": self.name}
        header["fingerprint"] = self.fingerprint
        if self._identity.names:
            header["names"] = self._identity.names
        if hashes := self._standardisation_hashes():
            header["standardisation"] = hashes
        return header | self._description() | {"length": self._schedule.length, "tasks": tasks}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a lock file to `path`. `Store.load` makes the same stream from it."""
        lock.write(Path(path), self.describe())

    def to_avalanche(self) -> Any:
        """Returns an Avalanche benchmark, with the tasks in `train_stream` and `test_stream`."""
        from stream_store.interop.avalanche import benchmark

        require_finite(self, "Avalanche")
        return benchmark(list(self))

    def with_seed(self, seed: int) -> "Stream":
        """Returns a stream with the same recipe, features and concepts, but another `seed`."""
        return Stream(self.name, self.recipe, seed, self.feature_sets, self.concepts)

    def _notices(self) -> Iterator[Notice]:
        if notice := check_class_names(self._views, self.concepts, self.recipe.labels):
            yield notice
        yield from self.recipe.scenario().notices(self._views, self._schedule.round_length)
        if self.recipe.validation and not self.recipe.distinct_validation:
            yield from _check_for_copies(self._views)
        counts = {name: getattr(self.recipe, name) for name in self._unset_transforms}
        defaults = [f"{count} {name}" for name, count in counts.items() if count]
        if defaults and any(map(is_user_dataset, self.feature_sets)):
            yield Notice(
                "default-transforms",
                f"Each feature set becomes tasks under the default {' and '.join(defaults)}.",
                "To use its rows as they are, set permutations=0 and rotations=0, or "
                "group_by=class.",
            )

    def _standardisation_hashes(self) -> dict[str, str]:
        """Returns a hash of the values fitted to each set, to check that they are reproduced."""
        return {name: step.digest() for name, step in fitted_standardisers(self).items()}

    def _description(self) -> dict[str, Any]:
        """Returns everything that the batches depend on."""
        description = {
            "order_version": seeding.ORDER_VERSION,
            "seed": self.seed,
            "recipe": self.recipe.as_json(),
            "features": {features.name: features.fingerprint for features in self.feature_sets},
        }
        if self.concepts:
            description["concepts"] = {
                name: {str(label): concept for label, concept in mapping.items()}
                for name, mapping in self.concepts.items()
            }
        if self.recipe.labels:  # A set's fingerprint does not cover its class names.
            description["labels"] = seeding.digest(self.label_maps)
        if self.recipe.layers:  # It also does not cover which blocks the columns come from.
            description["stored_layers"] = {
                features.name: [list(stored.blocks), stored.model_blocks]
                for features in self.feature_sets
                if (stored := StoredLayers.of(features.provenance))
            }
        if self.angles:
            description["angles"] = list(self.angles)
        return description


def task_feature_sets(stream: Stream) -> tuple[FeatureSet, ...]:
    """Returns a stream's feature sets as its tasks see them, after `layers` and `concat`."""
    return stream._views  # noqa: SLF001 (it is not part of the public interface)


def fitted_standardisers(stream: Stream) -> dict[str, Standardise]:
    """Returns the fitted `standardise` step of each feature set, by the set's name."""
    parts = stream._schedule.parts  # noqa: SLF001 (it is not part of the public interface)
    by_set = {part.features.name: part.train.standardiser for part in parts}
    return {name: step.operation() for name, step in sorted(by_set.items()) if step}


def stream_identity(stream: Stream) -> StreamIdentity:
    """Returns the hashes that a lock file of the stream must match."""
    return stream._identity  # noqa: SLF001 (it is not part of the public interface)


def emit_stream_warnings(stream: Stream) -> None:
    """Gives a warning for each of the messages that `Stream.warnings` returns."""
    for notice in stream._notices():  # noqa: SLF001 (it is not part of the public interface)
        warn(*notice)


def require_finite(stream: Stream, purpose: str) -> None:
    """Raises an error, whose message begins with `purpose`, if the stream is endless."""
    if stream.endless:
        raise StreamStoreError(f"{purpose} needs a stream that ends. Ask for a number of tasks.")


def require_test_rows(stream: Stream, purpose: str, advice: str = "") -> None:
    """Raises an error, whose message begins with `purpose`, if any set has no test rows."""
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
    """Returns the width to pad to, or None if the sets already have the same shape."""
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
