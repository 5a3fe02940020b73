"""What no dataset's labels may be, whichever reader they came from."""

import itertools
from collections.abc import Collection, Iterable

import numpy as np

from stream_store._util.errors import StreamStoreError
from stream_store._util.progress import note, printable
from stream_store._util.seeding import Indices
from stream_store._util.split_names import splits_among

NAMES_SHOWN = 10


def first_names(names: Collection[object]) -> str:
    """A few names, for a message."""
    shown = ", ".join(printable(name)[:80] for name in itertools.islice(names, NAMES_SHOWN))
    return shown if len(names) <= NAMES_SHOWN else f"{shown} and {len(names) - NAMES_SHOWN:,} more"


def check_classes(title: str, names: dict[int, str], train: Indices, test: Indices) -> None:
    """Refuses classes that are splits, and a test split that shares no class with training."""
    splits = splits_among(names.values()) if len(names) <= NAMES_SHOWN else {}
    if len(splits) > len(names) / 2:
        raise StreamStoreError(
            f"{title}: the classes would be {first_names(names.values())}, which look like splits. "
            "Say where the labels are, with --layout or --label-column."
        )
    taught, tested = np.unique(train), np.unique(test)
    unseen = [names[label] for label in np.setdiff1d(tested, taught).tolist()]
    if unseen and len(unseen) == len(tested):
        raise StreamStoreError(
            f"{title}: no test class is a training class. Training has "
            f"{first_names([names[label] for label in taught.tolist()])}, and the test split has "
            f"{first_names(unseen)}. If its labels are hidden or its classes are others, build "
            "from the training rows alone, or name another split with --split-names test=NAME."
        )
    if unseen:
        rows = int((~np.isin(test, taught)).sum())
        note(
            f"{title}: {rows:,} test rows have a class with no training row: {first_names(unseen)}."
        )


def minus_one_is_missing(labels: Iterable[str]) -> bool:
    """Among 0, 1, 2 and so on, -1 marks a row with no label. In -1, 0, 1 it is a class."""
    others = set(labels) - {"-1"}
    return all(label.isdecimal() for label in others) and bool(others - {"0", "1"})
