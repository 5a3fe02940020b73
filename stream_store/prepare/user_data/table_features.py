"""Turns a table's columns into features, using statistics of training rows only.

A column is numeric or categorical. The values of a categorical column are called words here.
"""

import functools
import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_store._util.errors import StreamStoreError
from stream_store._util.messages import warn
from stream_store._util.seeding import Indices
from stream_store._util.text import format_names
from stream_store.prepare.user_data import column_checks
from stream_store.prepare.user_data.examples import Example
from stream_store.prepare.user_data.plan import FeatureColumn

MAX_CATEGORIES = 1000
CATEGORIES_ALWAYS_ALLOWED = 5


def encode_table(
    columns: Sequence[FeatureColumn],
    rows: list[Example],
    is_train: NDArray[np.bool_],
    times: Indices | None,
    keep_case: bool,
) -> list[dict[str, Any]]:
    """Makes each example's `load` return features, and returns how each column was encoded.

    Words become one-hot, and a word that is missing or not in the training rows becomes zeros. A
    missing number becomes its column's mean over the training rows.

    Args:
        columns: The columns, in the order of the features.
        rows: The examples. Each loads as an array of its numbers and a tuple of its words.
        is_train: Which rows are training rows.
        times: The rows' times, if the data will be streamed by time. No row's values then depend on
            a later row: a mean covers only earlier rows, and a word is known from its first
            training row onwards.
        keep_case: Whether words that differ only in letter case are different categories.
    """
    order = np.arange(len(rows)) if times is None else np.argsort(times, kind="stable")
    items = [row.load() for row in rows]
    numbers = np.stack([numbers for numbers, _ in items])
    words_by_column = zip(*(words for _, words in items), strict=True)
    labels = np.unique([row.label for row in rows], return_inverse=True)[1]
    description: list[dict[str, Any]] = []
    number_positions: list[int] = []
    one_hot_positions: list[list[int]] = [[] for _ in rows]
    width = 0
    for column in columns:
        if column.is_numeric:
            values = numbers[:, len(number_positions) : len(number_positions) + column.width]
            if column.width == 1:
                column_checks.check_numbers(column.name, values[:, 0], labels)
            mean = _fill_gaps(column.name, values, is_train, None if times is None else order)
            description.append({"name": column.name, "mean": mean})
            number_positions += range(width, width + column.width)
            width += column.width
        else:
            words: Sequence[str] = next(words_by_column)
            if not keep_case and not column.categories:
                words = _merge_case(column.name, words, is_train)
            trained = [words[index] for index in order if is_train[index] and words[index]]
            categories = list(column.categories or _categories(column.name, trained, times is None))
            column_checks.check_words(column.name, words, labels, is_train)
            description.append({"name": column.name, "categories": categories})
            position_of = {word: width + index for index, word in enumerate(categories)}
            known = set(categories) if times is None or column.categories else set()
            for index in order:
                if is_train[index]:
                    known.add(words[index])
                if words[index] in known and words[index] in position_of:
                    one_hot_positions[index].append(position_of[words[index]])
            width += len(categories)
    numbers, positions = numbers.astype(np.float32), np.array(number_positions, np.int64)

    def load(index: int) -> NDArray[np.float32]:
        features = np.zeros(width, np.float32)
        features[positions] = numbers[index]
        features[one_hot_positions[index]] = 1
        return features

    for index, row in enumerate(rows):
        row.load = functools.partial(load, index)
    return description


def encode_like(
    description: Sequence[Mapping[str, Any]], items: Sequence[Any], keep_case: bool
) -> NDArray[np.float32]:
    """Returns the features of new rows, given what `encode_table` returned for the training rows.

    Each item is an array of a row's numbers and a tuple of its words. Without a `description`, all
    columns must be complete numbers.
    """
    numbers = np.stack([numbers for numbers, _ in items])
    words_by_column = zip(*(words for _, words in items), strict=True)
    if not description and (items[0][1] or np.isnan(numbers).any()):
        raise StreamStoreError("this classifier was trained on arrays, so it takes only numbers.")
    blocks, start = [], 0
    for column in description:
        if "mean" in column:
            values = numbers[:, start : (start := start + len(column["mean"]))]
            blocks.append(np.where(np.isnan(values), column["mean"], values))
        else:
            blocks.append(_one_hot(column, next(words_by_column), keep_case))
    return (np.hstack(blocks) if blocks else numbers).astype(np.float32)


def _one_hot(column: Mapping[str, Any], words: Sequence[str], keep_case: bool) -> NDArray[Any]:
    exact = {word: index for index, word in enumerate(column["categories"])}
    folded = {} if keep_case else {word.casefold(): index for word, index in exact.items()}
    positions = np.array([exact.get(word, folded.get(word.casefold(), -1)) for word in words])
    if unknown := sorted(set(itertools.compress(words, positions < 0)) - {""}):
        summary = f"The column {column['name']!r} has values that training lacked"
        warn("unknown-categories", f"{summary}: {format_names(unknown)}.", "They count as missing.")
    return positions[:, None] == np.arange(len(exact))


def _fill_gaps(
    name: str, values: NDArray[Any], is_train: NDArray[np.bool_], order: Indices | None
) -> list[float]:
    """Replaces NaN in place, and returns the means of all training rows, for reading new data."""
    missing = np.isnan(values)
    counted = ~missing & is_train[:, None]
    if not counted.any(0).all():
        raise StreamStoreError(f"no training row has a number in {name!r}. Use --drop-column.")
    summed = np.where(counted, values, 0)
    mean = fill = summed.sum(0) / counted.sum(0)
    if order is not None and missing.any():  # A gap before the column's first number becomes 0.
        fill = np.empty_like(values)
        fill[order] = summed[order].cumsum(0) / np.maximum(counted[order].cumsum(0), 1)
    np.copyto(values, fill, where=missing)
    return mean.tolist()


def _merge_case(name: str, words: Sequence[str], is_train: NDArray[np.bool_]) -> list[str]:
    """Gives each word the letter case that it most often has in the training rows."""
    trained = Counter(itertools.compress(words, is_train))
    usual = {word.casefold(): word for word, _ in reversed(trained.most_common())}
    merged = [usual.get(word.casefold(), word) for word in words]
    if changes := {f"{a!r} as {b!r}" for a, b in zip(words, merged, strict=True) if a != b}:
        summary = f"The column {name!r}: reading {format_names(sorted(changes))}."
        warn("spellings-merged", summary, "--keep-case would keep them apart.")
    return merged


def _categories(name: str, words: list[str], sort: bool) -> list[str]:
    """Returns the distinct words. It refuses a column with too many, or in which few repeat."""
    distinct = list(dict.fromkeys(words))
    rarely_repeat = len(distinct) > max(len(words) / 2, CATEGORIES_ALWAYS_ALLOWED)
    if rarely_repeat or len(distinct) > MAX_CATEGORIES:
        raise StreamStoreError(
            f"the column {name!r} has {len(distinct):,} different values in {len(words):,} "
            f"training rows, such as {distinct[0][:40]!r}, so it seems to hold free text, IDs or "
            "dates. Leave it out with --drop-column, or name it as the --time-column or the "
            "--group-column."
        )
    return sorted(distinct) if sort else distinct
