"""What no dataset's labels may be, whichever reader they came from."""

from collections.abc import Iterable

import numpy as np

from stream_store._util.errors import StreamStoreError
from stream_store._util.messages import warn
from stream_store._util.seeding import Indices
from stream_store._util.split_names import splits_among
from stream_store._util.text import format_names

MAX_SPLIT_LIKE_CLASSES = 10  # With more classes than this, they cannot be misread splits.


def check_classes(title: str, names: dict[int, str], train: Indices, test: Indices) -> None:
    """Refuses classes that are splits, and a test split that shares no class with training."""
    splits = splits_among(names.values()) if len(names) <= MAX_SPLIT_LIKE_CLASSES else {}
    if len(splits) > len(names) / 2:
        raise StreamStoreError(
            f"{title}: the classes would be {format_names(names.values())}, which look like "
            "splits. Say where the labels are, with --layout or --label-column."
        )
    taught, tested = np.unique(train), np.unique(test)
    unseen = [names[label] for label in np.setdiff1d(tested, taught).tolist()]
    if unseen and len(unseen) == len(tested):
        raise StreamStoreError(
            f"{title}: no test class is a training class. Training has "
            f"{format_names([names[label] for label in taught.tolist()])}, and the test split has "
            f"{format_names(unseen)}. If its labels are hidden or its classes are others, build "
            "from the training rows alone, or name another split with --split-names test=NAME."
        )
    if unseen:
        rows = int((~np.isin(test, taught)).sum())
        warn(
            "test-only-classes",
            f"{title}: {rows:,} test rows have a class with no training row: "
            f"{format_names(unseen)}.",
        )


def minus_one_is_missing(labels: Iterable[str]) -> bool:
    """Among 0, 1, 2 and so on, -1 marks a row with no label. In -1, 0, 1 it is a class."""
    others = set(labels) - {"-1"}
    return all(label.isdecimal() for label in others) and bool(others - {"0", "1"})
