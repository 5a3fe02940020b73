"""Checks that apply to the labels of every dataset, however it was read."""

from collections.abc import Iterable

import numpy as np

from stream_store._util.errors import StreamStoreError
from stream_store._util.messages import warn
from stream_store._util.seeding import Indices
from stream_store._util.split_names import splits_among
from stream_store._util.text import format_names

MAX_SPLIT_LIKE_CLASSES = 10  # With more classes than this, they cannot be misread splits.


def check_classes(title: str, names: dict[int, str], train: Indices, test: Indices) -> None:
    """Raises an error if the classes look like split names, or no test class is in training.

    If only some test classes have no training rows, it gives a warning.
    """
    splits = splits_among(names.values()) if len(names) <= MAX_SPLIT_LIKE_CLASSES else {}
    if len(splits) > len(names) / 2:
        raise StreamStoreError(
            f"{title}: the classes would be {format_names(names.values())}, which look like "
            "splits. Say where the labels are, with --layout or --label-column."
        )
    train_classes, test_classes = np.unique(train), np.unique(test)
    unseen = [names[label] for label in np.setdiff1d(test_classes, train_classes).tolist()]
    if unseen and len(unseen) == len(test_classes):
        train_names = [names[label] for label in train_classes.tolist()]
        raise StreamStoreError(
            f"{title}: no test class is a training class. Training has "
            f"{format_names(train_names)}, and the test split has "
            f"{format_names(unseen)}. If its labels are hidden or its classes differ, build "
            "from the training rows alone, or name another split with --split-names test=NAME."
        )
    if unseen:
        rows = int((~np.isin(test, train_classes)).sum())
        warn(
            "test-only-classes",
            f"{title}: {rows:,} test rows have a class with no training row: "
            f"{format_names(unseen)}.",
        )


def minus_one_is_missing(labels: Iterable[str]) -> bool:
    """Returns whether -1 means "no label". It does among 0, 1, 2, ..., but not in -1, 0, 1."""
    others = set(labels) - {"-1"}
    return all(label.isdecimal() for label in others) and bool(others - {"0", "1"})
