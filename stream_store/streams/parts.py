"""Selects the rows of a feature set that belong to a task, and reads them."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from xxhash import xxh3_128_hexdigest

from stream_store._util import seeding
from stream_store._util.errors import StreamStoreError
from stream_store._util.sampling import (
    holdout,
    holdout_of_distinct,
    holdout_of_groups,
    rank_in_class,
)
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
    """Some or all rows of a split. A "position" is an index into the selected rows."""

    split: Split
    rows: Indices | None = None  # None selects all rows
    label_table: Indices | None = None  # the new label for each stored label
    classes: Indices | None = None  # if given, a label then becomes its index in this sorted array
    width: int | None = None  # if given, rows are padded to this width
    standardiser: Standardiser | None = None

    def __len__(self) -> int:
        return len(self.split if self.rows is None else self.rows)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one row, before a task's transform."""
        return (self.width,) if self.width else self.split.x.shape[1:]

    @functools.cached_property
    def identity(self) -> str:
        """A hash that is equal for the same rows and labels, from any copy of a store."""
        columns = self.split.columns | {"x": self.split.x}
        content = [array.content_hash for array in columns.values()]
        arrays = (self.rows, self.label_table, self.classes)
        selection = [False if a is None else xxh3_128_hexdigest(a.data) for a in arrays]
        standardiser = self.standardiser.identity if self.standardiser else None
        return seeding.digest([content, selection, self.width, standardiser])

    def select_rows(self, positions: Indices) -> "Selection":
        """Returns a selection of only the rows at `positions`."""
        return replace(self, rows=positions if self.rows is None else self.rows[positions])

    def stored_rows(self, positions: Indices) -> Indices:
        """Converts positions in the selection to row indices of the split."""
        return positions if self.rows is None else self.rows.take(positions)

    def column(self, name: str, positions: Indices | None = None) -> Indices | None:
        """Returns a column such as `row_id` for some or all rows, or None if it is not stored."""
        array = self.split.columns.get(name)
        positions = np.arange(len(self)) if positions is None else positions
        return array.take(self.stored_rows(positions)) if array else None

    def labels(self) -> Indices:
        """Returns the labels of all rows, as a learner receives them."""
        return self.label_reader()(self.stored_rows(np.arange(len(self))))

    def label_reader(self) -> Callable[[Indices], Indices]:
        """Returns a function that maps row indices of the split to their labels in the stream."""
        locate = self.split.columns["y"].random_access()
        table, classes = self.label_table, self.classes

        def read(stored: Indices) -> Indices:
            values, indices = locate(stored)
            y = values.take(indices)
            y = y if table is None else table.take(y)
            return y if classes is None else classes.searchsorted(y)

        return read

    def operation(self, transform: Transform) -> Operation:
        """Returns the operation that standardises, pads and then transforms stored features."""
        operation = operation_for(transform, self.shape)
        if self.width and self.width > self.split.x.shape[1]:
            operation = Pad(self.width).then(operation)
        return self.standardiser.operation().then(operation) if self.standardiser else operation

    @functools.cached_property
    def window(self) -> RowWindow:
        """One window that holds all the selected rows, for reading them in any order."""
        return self.split.x.window(self.stored_rows(np.arange(len(self))))

    def read(self, positions: Indices, transform: Transform) -> Pair:
        """Returns the features and labels at any positions. Use `RowReader` for a known order."""
        stored = self.stored_rows(positions)
        # Remote rows are cached, since fetching them for each batch is too slow. Local shards stay
        # memory-mapped.
        if self.split.x.remote and len(self) <= WINDOW_ROWS:
            locate = self.window.open(again=True, prefetch=False)
        else:
            locate = self.split.x.random_access()
        return self.operation(transform).read(*locate(stored)), self.label_reader()(stored)

    def check_before_reading(self) -> None:
        """Checks for missing, truncated and rewritten shards. Call it before a pass."""
        self.split.x.check_before_reading()
        self.split.columns["y"].check_before_reading()

    def check_after_reading(self) -> None:
        """Checks that no shard was overwritten during a pass. Call it after the pass."""
        self.split.x.check_after_reading()
        self.split.columns["y"].check_after_reading()


@dataclass(frozen=True)
class Part:
    """A whole feature set, or one experience of it. A task is a part with a transform."""

    features: FeatureSet
    title: str
    splits: dict[str, Selection]  # train, test and perhaps validation
    num_classes: int

    @property
    def train(self) -> Selection:
        return self.splits["train"]


def whole_set_part(
    features: FeatureSet,
    options: StreamOptions,
    seed: int,
    label_map: LabelMap | None,
    width: int | None,
) -> Part:
    """Returns a whole set as a part, after the shared options such as `labels` and `validation`."""
    table = None
    if label_map:
        table = np.zeros(max(features.class_names) + 1, np.int64)
        table[list(label_map)] = list(label_map.values())
    train = Selection(features.train, None, table, width=width)
    splits = {"train": train, "test": Selection(features.test, None, table, width=width)}
    if options.validation:
        train_rows, validation_rows = _split_off_validation(features, train.labels(), options, seed)
        splits["validation"] = train.select_rows(validation_rows)
        train = train.select_rows(train_rows)
    if options.imbalance:
        train = train.select_rows(_long_tail_rows(train.labels(), options.imbalance, seed))
    splits["train"] = train
    if options.standardise:
        standardiser = Standardiser(options.standardise, features, train.rows)
        splits = {name: replace(rows, standardiser=standardiser) for name, rows in splits.items()}
    max_label = max(label_map.values() if label_map else features.class_names)
    return Part(features, features.name, splits, max_label + 1)


def _split_off_validation(
    features: FeatureSet, labels: Indices, options: StreamOptions, seed: int
) -> tuple[Indices, Indices]:
    """Returns the training rows and the validation rows.

    All tasks of a set share the validation rows, so that no task trains on one of them.
    """
    share, key, groups = options.validation or 0, (seed, "validation"), features.train.groups()
    hashes = row_hashes(features.train) if options.distinct_validation else None
    try:
        if groups is not None:
            is_train = holdout_of_groups(labels, groups, share, key)
        elif hashes is not None:
            is_train = holdout_of_distinct(labels, hashes, share, key)
        else:
            return holdout(labels, key, share)
    except StreamStoreError:
        unit = "distinct training row" if groups is None else "training group"
        raise StreamStoreError(
            f"{features.name} has no {unit} to spare, which leaves none for validation."
        ) from None
    # A copy of a training row that lies in another group is used by neither side.
    is_validation = ~is_train if hashes is None else ~np.isin(hashes, hashes[is_train])
    return np.flatnonzero(is_train), np.flatnonzero(is_validation)


def _long_tail_rows(labels: Indices, ratio: float, seed: int) -> Indices:
    """Returns the rows to keep, so that classes keep from all to 1/ratio of theirs at random."""
    classes, class_indices = np.unique(labels, return_inverse=True)
    exponents = seeding.permutation((seed, "imbalance"), len(classes)) / max(len(classes) - 1, 1)
    rank, count = rank_in_class(labels, (seed, "imbalance", "rows"))
    # Rounding removes the last bit of the power, which differs between platforms.
    shares = (ratio**-exponents).round(9)
    return np.flatnonzero(rank < np.maximum(np.rint(count * shares[class_indices]), 1))
