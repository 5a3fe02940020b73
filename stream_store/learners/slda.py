"""Streaming linear discriminant analysis."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field
from scipy.linalg import cho_factor, cho_solve

from stream_store._util.validation import Real
from stream_store.learners.base import BuiltInLearner, Floats, Labels
from stream_store.learners.moments import ClassSums, Doubles, Products


@dataclass(eq=False, kw_only=True)
class SLDA(BuiltInLearner):
    """Streaming linear discriminant analysis.

    Each class is a Gaussian with its own mean, and all share one covariance. The sums are exact, so
    it equals offline LDA whatever the order of the rows.

    Args:
        shrinkage: How far the covariance is drawn towards its mean variance times the identity.

    Example:
        >>> learner = SLDA(shape=(2,), num_classes=2)
        >>> learner.learn([[0, 0], [4, 4], [1, 0], [5, 4]], [0, 0, 1, 1])
        >>> learner.predict([[9, 9], [-8, -9]]).argmax(1).tolist()
        [0, 1]

    References:
        Hayes and Kanan, "Deep Streaming Linear Discriminant Analysis", 2020.
    """

    shrinkage: Annotated[Real, Field(ge=1e-10, le=1)] = 1e-4

    def _start(self) -> None:
        self._products = Products(self._width)
        self._sums = ClassSums(self.num_classes, self._width)
        self._origin = np.zeros(self._width)
        self._solved: tuple[Doubles, Doubles] | None = None

    def _learn(self, x: Floats, y: Labels) -> None:
        x = x.reshape(len(x), -1)
        if not self._sums.counts.any():
            self._origin = x.mean(0, np.float64)  # so that a large offset costs no precision
        centred = x - self._origin
        self._sums.add(centred, y)
        self._products.add(centred)
        self._solved = None

    def _predict(self, x: Floats) -> Floats:
        if self._solved is None:
            self._solved = self._solve()
        weights, offsets = self._solved
        return self._sums.seen_only((x.reshape(len(x), -1) - self._origin) @ weights + offsets)

    def _solve(self) -> tuple[Doubles, Doubles]:
        """The weights and offsets of the linear discriminant."""
        counts, means = np.maximum(self._sums.counts, 1), self._sums.means()
        rows, products = max(self._sums.counts.sum(), 1), self._products.matrix()
        covariance = (products - self._sums.totals.T @ means) / rows
        # With one row a class there is no variance, only rounding, which may be negative.
        rounding = 1e-14 * products.trace() / rows or 1.0
        floor = max(self.shrinkage * covariance.trace() / self._width, rounding)
        covariance *= 1 - self.shrinkage
        covariance[np.diag_indices(self._width)] += floor
        weights = cho_solve(cho_factor(covariance, overwrite_a=True), means.T)
        return weights, np.log(counts / rows) - (means.T * weights).sum(0) / 2
