"""The rows of a feature set that a task has, and how they are read."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from xxhash import xxh3_128_hexdigest

from stream_store._util import seeding
from stream_store._util.errors import StreamStoreError
from stream_store._util.sampling import holdout, holdout_of_distinct, rank_in_class
from stream_store._util.seeding import Indices
from stream_store.store.layout import WINDOW_ROWS
from stream_store.store.reader import FeatureSet, Split
from stream_store.store.row_hashes import row_hashes
from stream_store.store.shards import RowWindow
from stream_store.streams.labels import LabelMap
from stream_store.streams.options import StreamOptions
from stream_store.streams.standardiser import Standardiser
from stream_store.streams.transforms.base import Operation, Transform, operation_for
from stream_store.streams.transforms.padding import Pad

Pair = tuple[Any, Any]  # features and labels: numpy arrays, or tensors on the chosen device


@dataclass(frozen=True, eq=False)
class Selection:
    """Some rows of a split, or all of them. A position counts within the selection."""

    split: Split
    rows: Indices | None = None
    label_table: Indices | None = None  # what each stored label becomes
    classes: Indices | None = None  # sorted; if given, a label then becomes its place among them
    width: int | None = None  # if given, rows are padded to it
    standardiser: Standardiser | None = None

    def __len__(self) -> int:
        return len(self.split if self.rows is None else self.rows)

    @property
    def shape(self) -> tuple[int, ...]:
        """That of a row, before a task's transform."""
        return (self.width,) if self.width else self.split.x.shape[1:]

    @functools.cached_property
    def identity(self) -> str:
        """Equal for selections of the same rows and labels, from any copy of a store."""
        stored = [a.content_hash for a in (self.split.columns | {"x": self.split.x}).values()]
        arrays = (self.rows, self.label_table, self.classes)
        chosen = [array is not None and xxh3_128_hexdigest(array.data) for array in arrays]
        return seeding.digest(
            [stored, chosen, self.width, self.standardiser and self.standardiser.identity]
        )

    def narrowed(self, positions: Indices) -> "Selection":
        """Only the rows at those positions."""
        return replace(self, rows=positions if self.rows is None else self.rows[positions])

    def stored(self, positions: Indices) -> Indices:
        """The split's rows at those positions."""
        return positions if self.rows is None else self.rows.take(positions)

    def column(self, name: str, positions: Indices | None = None) -> Indices | None:
        """A stored column such as `row_id`, of some rows or of all. None if there is none."""
        array = self.split.columns.get(name)
        positions = np.arange(len(self)) if positions is None else positions
        return array.take(self.stored(positions)) if array else None

    def labels(self) -> Indices:
        """The labels of all rows, as a learner gets them."""
        return self.label_reader()(self.stored(np.arange(len(self))))

    def label_reader(self) -> Callable[[Indices], Indices]:
        """A function from the split's rows to their labels."""
        locate, table, classes = self.split.columns["y"].anywhere(), self.label_table, self.classes

        def read(stored: Indices) -> Indices:
            values, places = locate(stored)
            y = values.take(places)
            y = y if table is None else table.take(y)
            return y if classes is None else classes.searchsorted(y)

        return read

    def operation(self, transform: Transform) -> Operation:
        """All that is done to stored features, ending with a task's `transform`."""
        operation = operation_for(transform, self.shape)
        if self.width and self.width > self.split.x.shape[1]:
            operation = Pad(self.width).then(operation)
        return self.standardiser.fitted().then(operation) if self.standardiser else operation

    @functools.cached_property
    def window(self) -> RowWindow:
        """For reading all of its rows in any order."""
        return self.split.x.window(self.stored(np.arange(len(self))))

    def read(self, positions: Indices, transform: Transform) -> Pair:
        """The rows at any positions. `RowReader` is for those that come in a known order."""
        x, stored = self.split.x, self.stored(positions)
        # Fetching again for every batch would be too slow, where a folder's shards stay mapped.
        kept = x.remote and len(self) <= WINDOW_ROWS
        locate = self.window.open(again=True, prefetch=False) if kept else x.anywhere()
        return self.operation(transform).read(*locate(stored)), self.label_reader()(stored)

    def inspect(self) -> None:
        """Finds missing, cut and rewritten shards before a pass begins."""
        self.split.x.inspect()
        self.split.columns["y"].inspect()

    def confirm(self) -> None:
        """After a pass, finds shards that were written over while it ran."""
        self.split.x.confirm()
        self.split.columns["y"].confirm()


@dataclass(frozen=True)
class Part:
    """A feature set, or one experience of it. With a transform, it makes a task."""

    features: FeatureSet
    title: str
    splits: dict[str, Selection]  # train, test and perhaps validation
    num_classes: int

    @property
    def train(self) -> Selection:
        """The training rows."""
        return self.splits["train"]

    def label_table(self) -> Indices:
        """What each stored label becomes."""
        table = self.train.label_table
        return np.arange(self.num_classes) if table is None else table


def whole_set(
    features: FeatureSet,
    options: StreamOptions,
    seed: int,
    label_map: LabelMap | None,
    width: int | None,
) -> Part:
    """A set's rows under the options that all scenarios share, such as labels and validation."""
    table = None
    if label_map:
        table = np.zeros(max(features.class_names) + 1, np.int64)
        table[list(label_map)] = list(label_map.values())
    train = Selection(features.train, None, table, width=width)
    others = {"test": Selection(features.test, None, table, width=width)}
    if options.validation:
        labels, key = train.labels(), (seed, "validation")
        try:
            # All of a set's tasks share these rows, so that none leaks into another's training.
            if options.distinct_validation:
                hashes = row_hashes(features.train)
                trains = holdout_of_distinct(labels, hashes, options.validation, key)
                kept, held = np.flatnonzero(trains), np.flatnonzero(~trains)
            else:
                kept, held = holdout(labels, key, options.validation)
        except StreamStoreError:
            raise StreamStoreError(
                f"{features.name} has one distinct training row a class, which leaves none for "
                "validation."
            ) from None
        others["validation"] = train.narrowed(held)
        train = train.narrowed(kept)
    if options.imbalance:
        train = train.narrowed(_long_tail(train.labels(), options.imbalance, seed))
    splits = {"train": train, **others}
    if options.standardise:
        standardiser = Standardiser(options.standardise, features, train.rows)
        splits = {name: replace(rows, standardiser=standardiser) for name, rows in splits.items()}
    highest = max(label_map.values() if label_map else features.class_names)
    return Part(features, features.name, splits, highest + 1)


def _long_tail(labels: Indices, ratio: float, seed: int) -> Indices:
    """The rows that stay when classes, in a seeded order, keep from all to 1/ratio of theirs."""
    classes, places = np.unique(labels, return_inverse=True)
    steps = seeding.permutation((seed, "imbalance"), len(classes)) / max(len(classes) - 1, 1)
    rank, count = rank_in_class(labels, (seed, "imbalance", "rows"))
    # Rounding first hides the last bit of `**`, which differs between platforms.
    shares = (ratio**-steps).round(9)
    return np.flatnonzero(rank < np.maximum(np.rint(count * shares[places]), 1))
