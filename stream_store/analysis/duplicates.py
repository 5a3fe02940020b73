"""Finds rows that occur twice in one split, or in two splits.

Equal rows are found by their hashes. A model gives slightly different features for one input in
another batch or precision, so nearly equal rows are also found, by a short random projection of
each row that is called its sketch.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from stream_store.store.reader import FeatureSet, Split

SKETCH_WIDTH = 16
TOLERANCE = 0.01  # This is relative to the typical distance between two rows.
MIN_SKETCHED_WIDTH = 64  # With fewer columns, different rows come that close by chance.
SCALE_ROWS = 1000


def sketch_weights(sets: Sequence[FeatureSet]) -> NDArray[Any] | None:
    """Returns the projection for sketches, or None if rows are too narrow to be sketched."""
    width = math.prod(sets[0].shape)
    if width < MIN_SKETCHED_WIDTH:
        return None
    samples = [_sample_rows(each.train).reshape(-1, width) for each in sets]
    variance = np.mean([each.var(0, np.float64) for each in samples], 0)
    scale = np.sqrt(2 * width * SKETCH_WIDTH * (variance + (0.01 * variance.mean() or 1)))
    return np.random.default_rng(0).standard_normal((width, SKETCH_WIDTH)) / scale[:, None]


class Scan:
    """The hashes, sketches and column ranges of a split, from one pass in bounded memory.

    Each row gets two sketches: one by `own_weights` for comparisons within its feature set, and one
    by `shared_weights` for comparisons with other sets. `trees[True]` indexes the first kind, and
    `trees[False]` the second.
    """

    def __init__(
        self, split: Split, own_weights: NDArray[Any] | None, shared_weights: NDArray[Any] | None
    ) -> None:
        weights = {True: own_weights, False: shared_weights}
        hashes, sketches = [], defaultdict(list)
        self.lowest: Any = np.inf
        self.highest: Any = -np.inf
        for block in split.x.blocks():
            rows = block.reshape(len(block), -1) + np.float32(0)  # -0.0 equals 0.0
            hashes.append(np.fromiter(map(xxh3_64_intdigest, rows), np.uint64, len(rows)))
            self.lowest = np.minimum(self.lowest, rows.min(0))
            self.highest = np.maximum(self.highest, rows.max(0))
            for same_set, each in weights.items():
                if each is not None:
                    sketches[same_set].append(rows @ each)
        # Equal rows are compared once, because many copies would slow the search.
        self.hashes, first, self._unique_index, self._copies = np.unique(
            np.concatenate(hashes), return_index=True, return_inverse=True, return_counts=True
        )
        self.trees = {key: _tree(np.concatenate(blocks)[first]) for key, blocks in sketches.items()}

    def repeated(self) -> NDArray[np.bool_]:
        """Returns for each row whether it occurs more than once in this split."""
        found = self._copies > 1
        if self.trees:
            found |= _has_neighbours(self.trees[True].data, self.trees[True], 2)
        return found[self._unique_index]

    def found_in(self, other: "Scan", same_set: bool) -> NDArray[np.bool_]:
        """Returns for each row whether it also occurs in the other split."""
        found = np.isin(self.hashes, other.hashes, assume_unique=True)
        if self.trees:
            found |= _has_neighbours(self.trees[same_set].data, other.trees[same_set], 1)
        return found[self._unique_index]


def overlapping(sets: Sequence[Sequence[Scan]]) -> Iterator[tuple[int, int]]:
    """Yields the indices of the pairs of sets that may share a row, given each set's scans.

    Whole groups of sets are compared at once, and are halved only if they overlap. Sets without
    duplicates therefore cost no more than sorting their rows.
    """

    def share_a_row(left: range, right: range) -> bool:
        scans = [[scan for index in side for scan in sets[index]] for side in (left, right)]
        left_values, right_values = (
            np.concatenate([scan.hashes for scan in side]) for side in scans
        )
        if np.isin(left_values, right_values).any():
            return True
        if not scans[0][0].trees:
            return False
        left_values, right_values = (
            np.concatenate([scan.trees[False].data for scan in side]) for side in scans
        )
        return bool(_has_neighbours(left_values, _tree(right_values), 1).any())

    def between(left: range, right: range) -> Iterator[tuple[int, int]]:
        if len(left) == len(right) == 1:
            yield min(left[0], right[0]), max(left[0], right[0])
        elif share_a_row(left, right):
            smaller, larger = sorted((left, right), key=len)
            for half in _halves(larger):
                yield from between(smaller, half)

    def within(indices: range) -> Iterator[tuple[int, int]]:
        if len(indices) > 1:
            yield from between(*_halves(indices))
            for half in _halves(indices):
                yield from within(half)

    return within(range(len(sets)))


def _halves(indices: range) -> tuple[range, range]:
    return indices[: len(indices) // 2], indices[len(indices) // 2 :]


def _tree(points: NDArray[Any]) -> Any:
    from scipy.spatial import KDTree

    return KDTree(points)


def _has_neighbours(points: NDArray[Any], tree: Any, count: int) -> NDArray[np.bool_]:
    """Returns for each point whether the tree has `count` points within the tolerance."""
    distances, _ = tree.query(points, [count], distance_upper_bound=TOLERANCE)
    return np.isfinite(distances[:, 0])


def _sample_rows(split: Split) -> NDArray[Any]:
    """Returns a sample of evenly spaced rows."""
    rows = np.linspace(0, len(split) - 1, min(SCALE_ROWS, len(split))).astype(np.int64)
    return split.x.take(rows)
