"""Finds rows that are in a split twice, or in two splits."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from stream_store.store.reader import FeatureSet, Split

SKETCH_WIDTH = 16
TOLERANCE = 0.01  # of the usual distance between two rows
MIN_SKETCHED_WIDTH = 64  # in fewer columns, different rows come that close by chance
SCALE_ROWS = 1000


def sketch_weights(sets: Sequence[FeatureSet]) -> NDArray[Any] | None:
    """A random projection, which keeps distances. None for rows that must simply be equal.

    A model gives the same input slightly different features in another batch or precision.
    """
    width = math.prod(sets[0].shape)
    if width < MIN_SKETCHED_WIDTH:
        return None
    samples = [_spread_rows(each.train).reshape(-1, width) for each in sets]
    variance = np.mean([each.var(0, np.float64) for each in samples], 0)
    scale = np.sqrt(2 * width * SKETCH_WIDTH * (variance + (0.01 * variance.mean() or 1)))
    return np.random.default_rng(0).standard_normal((width, SKETCH_WIDTH)) / scale[:, None]


class Scan:
    """One pass over a split's features, in bounded memory.

    Rows are sketched by their set's `own` weights, and by those `shared` with other sets.
    """

    def __init__(self, split: Split, own: NDArray[Any] | None, shared: NDArray[Any] | None) -> None:
        weights = {True: own, False: shared}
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
        # Equal rows are compared once, or many copies would slow the search.
        self.hashes, first, self._places, self._copies = np.unique(
            np.concatenate(hashes), return_index=True, return_inverse=True, return_counts=True
        )
        self.trees = {key: _tree(np.concatenate(blocks)[first]) for key, blocks in sketches.items()}

    def repeated(self) -> NDArray[np.bool_]:
        """For each row, whether this split has it again."""
        found = self._copies > 1
        if self.trees:
            found |= _near(self.trees[True].data, self.trees[True], 2)
        return found[self._places]

    def found_in(self, other: "Scan", same_set: bool) -> NDArray[np.bool_]:
        """For each row, whether the other split has it too."""
        found = np.isin(self.hashes, other.hashes, assume_unique=True)
        if self.trees:
            found |= _near(self.trees[same_set].data, other.trees[same_set], 1)
        return found[self._places]


def overlapping(sets: Sequence[Sequence[Scan]]) -> Iterator[tuple[int, int]]:
    """The places of the pairs of sets that may share a row, given each set's scans.

    Halves are compared as wholes, and divided only if they overlap, so clean sets cost no more than
    sorting them would.
    """

    def share_a_row(ours: range, theirs: range) -> bool:
        scans = [[scan for place in side for scan in sets[place]] for side in (ours, theirs)]
        here, there = (np.concatenate([scan.hashes for scan in side]) for side in scans)
        if np.isin(here, there).any():
            return True
        if not scans[0][0].trees:
            return False
        here, there = (np.concatenate([scan.trees[False].data for scan in side]) for side in scans)
        return bool(_near(here, _tree(there), 1).any())

    def between(ours: range, theirs: range) -> Iterator[tuple[int, int]]:
        if len(ours) == len(theirs) == 1:
            yield min(ours[0], theirs[0]), max(ours[0], theirs[0])
        elif share_a_row(ours, theirs):
            smaller, larger = sorted((ours, theirs), key=len)
            for half in _halves(larger):
                yield from between(smaller, half)

    def within(places: range) -> Iterator[tuple[int, int]]:
        if len(places) > 1:
            yield from between(*_halves(places))
            for half in _halves(places):
                yield from within(half)

    return within(range(len(sets)))


def _halves(places: range) -> tuple[range, range]:
    return places[: len(places) // 2], places[len(places) // 2 :]


def _tree(points: NDArray[Any]) -> Any:
    from scipy.spatial import KDTree

    return KDTree(points)


def _near(points: NDArray[Any], tree: Any, count: int) -> NDArray[np.bool_]:
    distances, _ = tree.query(points, [count], distance_upper_bound=TOLERANCE)
    return np.isfinite(distances[:, 0])


def _spread_rows(split: Split) -> NDArray[Any]:
    rows = np.linspace(0, len(split) - 1, min(SCALE_ROWS, len(split))).astype(np.int64)
    return split.x.take(rows)
