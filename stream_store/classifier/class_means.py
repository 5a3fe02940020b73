"""Measures how far a row is from every class that has been learnt."""

from typing import Literal

import numpy as np

from stream_store.learners.base import Floats, Labels
from stream_store.learners.moments import ClassSums, Doubles, unit_length
from stream_store.learners.state import Stateful

Distance = Literal["cosine", "euclidean"]
# This share of a column's overall variance is added, because a class may have only one row.
VARIANCE_FLOOR = 1e-3


class ClassMeans(Stateful):
    """Each class's mean, and each column's variance within the classes."""

    state_attributes = ("sums", "_origin", "_squares")

    def __init__(self, width: int) -> None:
        self.sums = ClassSums(0, width)
        self._origin = np.zeros(width)  # It is subtracted so that an offset loses no precision.
        self._squares = np.zeros(width)

    def make_room(self, num_classes: int) -> None:
        """Appends classes without rows, up to that number."""
        if num_classes > len(self.sums.counts):
            self.sums.add_classes(num_classes - len(self.sums.counts))

    def add(self, x: Floats, y: Labels) -> None:
        """Adds rows to their classes."""
        x = x.reshape(len(x), -1)
        if not self.sums.counts.any():
            self._origin = x[0].astype(np.float64)
        centred = x - self._origin
        self.sums.add(centred, y)
        self._squares += np.einsum("ij,ij->j", centred, centred)

    def means(self) -> Doubles:
        """Returns the mean of each class that has rows."""
        return self.sums.means()[self.sums.counts > 0] + self._origin

    def nearest_distances(self, x: Floats, distance: Distance) -> Doubles:
        """Returns each row's distance from the nearest class mean."""
        rows, means = x.reshape(len(x), -1).astype(np.float64), self.means()
        if distance == "cosine":
            return 1 - (unit_length(rows) @ unit_length(means).T).max(1)
        deviations = self._deviations()
        rows, means = (rows - self._origin) / deviations, (means - self._origin) / deviations
        squares = np.vecdot(rows, rows) + (np.vecdot(means, means) - 2 * rows @ means.T).min(1)
        return np.sqrt(np.maximum(squares, 0) / len(deviations))

    def _deviations(self) -> Doubles:
        rows, totals = self.sums.counts.sum(), self.sums.totals
        within = np.maximum(self._squares - (totals * self.sums.means()).sum(0), 0)
        overall = np.maximum(self._squares - totals.sum(0) ** 2 / rows, 0)
        variances = (within + VARIANCE_FLOOR * overall) / rows
        return np.sqrt(np.where(variances > 0, variances, np.median(variances) or 1))
