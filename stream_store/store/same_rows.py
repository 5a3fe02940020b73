"""Checks that feature sets hold the same rows, so that they may be joined side by side."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from stream_store._util.errors import StreamStoreError
from stream_store.store.caveats import is_user_dataset
from stream_store.store.reader import FeatureSet
from stream_store.store.shards import ShardedArray

_COLUMN_TITLES = {
    "row_id": "row ids",
    "y": "labels",
    "domain": "domains",
    "time": "times",
    "group": "groups",
}
_SPLITS = ("train", "test")
_MAX_VALUE_LENGTH = 80  # Longer provenance values are truncated in messages.


def require_same_rows(sets: Sequence[FeatureSet]) -> None:
    """Raises an error that names the first difference between the rows of the sets.

    No shard is read if the rows are equal.
    """
    # Every pair is compared, because only some of the sets may have input hashes.
    for first, second in itertools.combinations(sets, 2):
        for features in (first, second):
            if len(features.shape) != 1:
                raise StreamStoreError(
                    f"`concat` joins vectors, but {features.name} holds feature maps of shape "
                    f"{'x'.join(map(str, features.shape))}."
                )
        if difference := next(_differences(first, second), None):
            raise StreamStoreError(
                f"`concat` joins sets of the same rows, but {first.name} and {second.name} differ "
                f"in {difference}. Build both from the same data, with the same dataset options."
            )


def _differences(first: FeatureSet, second: FeatureSet) -> Iterator[str]:
    """Yields descriptions of how the rows differ. Each check assumes the earlier ones passed."""
    splits = [(name, getattr(first, name), getattr(second, name)) for name in _SPLITS]
    for name, left, right in splits:
        if len(left) != len(right):
            yield f"their numbers of {name} rows: {len(left):,} and {len(right):,}"
    for column, title in _COLUMN_TITLES.items():
        for name, left, right in splits:
            if (column in left.columns) != (column in right.columns):
                owner = first if column in left.columns else second
                yield f"their {title}: only {owner.name} has any"
            elif column in left.columns:
                yield from _diff_arrays(title, name, left.columns[column], right.columns[column])
    yield from _diff_dicts("class names", first.class_names, second.class_names)
    yield from _diff_dicts("domain names", first.domain_names, second.domain_names)
    if first.train.inputs and second.train.inputs:
        for name, left, right in splits:
            if left.inputs and right.inputs:
                yield from _diff_arrays("input hashes", name, left.inputs, right.inputs)
    else:
        yield from _diff_dicts("sources", *_comparable_sources(first, second))


def _diff_arrays(
    title: str, split: str, first: ShardedArray, second: ShardedArray
) -> Iterator[str]:
    if first.content_hash != second.content_hash:
        rows = np.unique(np.nonzero(first.read() != second.read())[0])
        yield (
            f"the {title} of {len(rows):,} of their {first.shape[0]:,} {split} rows, first at row "
            f"{rows[0]:,} (counting from 0)"
        )


def _diff_dicts(title: str, first: dict[Any, Any], second: dict[Any, Any]) -> Iterator[str]:
    for key in first | second:
        if first.get(key) != second.get(key):
            left, right = _format_value(first.get(key)), _format_value(second.get(key))
            yield f"their {title}: {key} is {left} in the first and {right} in the second"


def _format_value(value: object) -> str:
    text = "missing" if value is None else repr(value)
    return text if len(text) <= _MAX_VALUE_LENGTH else text[:_MAX_VALUE_LENGTH] + "..."


def _comparable_sources(first: FeatureSet, second: FeatureSet) -> list[dict[str, Any]]:
    """Returns the part of each set's provenance that determines the content of its rows."""
    sources = [features.provenance["source"] for features in (first, second)]
    if all("rows_hash" in source for source in sources):  # It covers every row that was read.
        return [{"rows_hash": source["rows_hash"]} for source in sources]
    ignored = {"limit"}  # The row ids show which rows were kept.
    if is_user_dataset(first) and is_user_dataset(second):
        ignored.add("dataset")  # It is only the name that the user gave to the set.
    return [{key: source[key] for key in source if key not in ignored} for source in sources]
