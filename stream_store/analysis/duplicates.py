"""Finds rows that are in a split twice, or in two splits."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from stream_store.store.reader import FeatureSet, Split

SKETCH_WIDTH = 16
TOLERANCE = 0.01  # of the usual distance between two rows
NARROWEST = 64  # in fewer columns, different rows come that close by chance
SCALE_ROWS = 1000


class Sketcher:
    """A model gives the same input slightly different features in another batch or precision.

    So wide rows are also compared by a random projection, which keeps distances.
    """

    def __init__(self, sets: Sequence[FeatureSet]) -> None:
        width, self._weights = math.prod(sets[0].shape), None
        if width >= NARROWEST:
            samples = [_spread_rows(each.train).reshape(-1, width) for each in sets]
            variance = np.mean([each.var(0, np.float64) for each in samples], 0)
            scale = np.sqrt(2 * width * SKETCH_WIDTH * (variance + (0.01 * variance.mean() or 1)))
            directions = np.random.default_rng(0).standard_normal((width, SKETCH_WIDTH))
            self._weights = directions / scale[:, None]

    def scan(self, split: Split) -> "Scan":
        return Scan(split, self._weights)


class Scan:
    """One pass over a split's features, in bounded memory."""

    def __init__(self, split: Split, weights: NDArray[Any] | None) -> None:
        hashes, sketches = [], []
        self.lowest: Any = np.inf
        self.highest: Any = -np.inf
        for block in split.columns["x"].blocks():
            rows = block.reshape(len(block), -1) + np.float32(0)  # -0.0 equals 0.0
            hashes.append(np.fromiter(map(xxh3_64_intdigest, rows), np.uint64, len(rows)))
            self.lowest = np.minimum(self.lowest, rows.min(0))
            self.highest = np.maximum(self.highest, rows.max(0))
            if weights is not None:
                sketches.append(rows @ weights)
        # Equal rows are compared once, or many copies would slow the search.
        self.hashes, first, self._places, self._copies = np.unique(
            np.concatenate(hashes), return_index=True, return_inverse=True, return_counts=True
        )
        self._sketches = np.concatenate(sketches)[first] if sketches else None

    def repeated(self) -> NDArray[np.bool_]:
        """For each row, whether this split has it again."""
        found = self._copies > 1
        if self._sketches is not None:
            found |= self.has_near(self._sketches, 2)
        return found[self._places]

    def found_in(self, other: "Scan") -> NDArray[np.bool_]:
        """For each row, whether the other split has it too."""
        found = np.isin(self.hashes, other.hashes, assume_unique=True)
        if self._sketches is not None:
            found |= other.has_near(self._sketches, 1)
        return found[self._places]

    def has_near(self, points: NDArray[Any], count: int) -> NDArray[np.bool_]:
        distances, _ = self._tree.query(points, [count], distance_upper_bound=TOLERANCE)
        return np.isfinite(distances[:, 0])

    @functools.cached_property
    def _tree(self) -> Any:
        from scipy.spatial import KDTree

        return KDTree(self._sketches)


def _spread_rows(split: Split) -> NDArray[Any]:
    rows = np.linspace(0, len(split) - 1, min(SCALE_ROWS, len(split))).astype(np.int64)
    return split.columns["x"].take(rows)
