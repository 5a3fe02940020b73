"""Checks that a table's feature column is not an identifier, or a copy of the label."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_store._util.errors import StreamStoreError
from stream_store._util.messages import warn
from stream_store._util.seeding import Indices
from stream_store._util.split_names import words_of
from stream_store.prepare.user_data.validate import MIN_SUSPICIOUS_ROWS

MIN_DISTINCT_IDS = 100  # Among this many measured whole numbers, some usually repeat.
_ADVICE = "Leave it out with --drop-column, or name it as the --group-column or --time-column."


def check_numbers(name: str, values: NDArray[Any], labels: Indices) -> None:
    """Refuses a numeric column of IDs, and warns of one that may be IDs or the label.

    Args:
        name: The column's name.
        values: Its number in each row.
        labels: The class of each row. Classes are numbered from 0, without gaps.
    """
    if len(values) < MIN_SUSPICIOUS_ROWS:
        return
    value_of_class = np.zeros(labels.max() + 1)
    value_of_class[labels] = values
    if (values == value_of_class[labels]).all() and len(set(value_of_class)) > labels.max() > 0:
        _warn_of_label_copy(name)
    elif (values == np.round(values)).all():
        is_named_id = words_of(name)[-1:] == ["id"]
        all_differ = len(np.unique(values)) == len(values)
        is_unlikely = np.ptp(values) == len(values) - 1 or len(values) >= MIN_DISTINCT_IDS
        if is_named_id and all_differ:
            raise StreamStoreError(f"the column {name!r} holds an ID for each row. {_ADVICE}")
        if is_named_id or (all_differ and is_unlikely):
            summary = f"The column {name!r} is a feature, but seems to hold IDs or row numbers."
            warn("column-may-be-ids", summary, _ADVICE)


def check_words(
    name: str, words: Sequence[str], labels: Indices, is_train: NDArray[np.bool_]
) -> None:
    """Warns if each word of a column has a single class, or if most test words are unknown."""
    pairs = set(zip(words, labels.tolist(), strict=True))
    if len(words) >= MIN_SUSPICIOUS_ROWS and labels.any() and len(pairs) == len(set(words)):
        _warn_of_label_copy(name)
    trained = set(itertools.compress(words, is_train))
    tested = [word for word in itertools.compress(words, ~is_train) if word]
    if len(unknown := [word for word in tested if word not in trained]) > len(tested) / 2:
        summary = (
            f"In the column {name!r}, {len(unknown):,} of {len(tested):,} test rows have a word "
            f"that no training row has, such as {unknown[0][:40]!r}."
        )
        warn("unknown-test-words", summary, "Check that both splits spell their words alike.")


def _warn_of_label_copy(name: str) -> None:
    summary = f"The column {name!r} alone gives the label of every row, so scores may be too high."
    warn("column-reveals-label", summary, _ADVICE)
