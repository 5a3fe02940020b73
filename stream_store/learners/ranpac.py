"""Ridge regression on a fixed random projection."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field
from scipy.linalg import cho_factor, cho_solve

from stream_store._util import seeding
from stream_store._util.validation import PositiveCount, Real
from stream_store.learners.base import BuiltInLearner, Floats, Labels
from stream_store.learners.moments import ClassSums, Doubles, Products

BLOCK_ROWS = 4096


@dataclass(eq=False, kw_only=True)
class RanPAC(BuiltInLearner):
    """Ridge regression on a fixed random projection.

    Rows pass through a random linear map and a ReLU. It keeps the Gram matrix and class sums of the
    result, and solves for one-hot labels when it predicts. Unlike the paper, it does not tune the
    backbone.

    Args:
        projections: The number of random features.
        ridge: The penalty, as a multiple of the mean of the Gram matrix's diagonal.

    Example:
        >>> learner = RanPAC(shape=(2,), num_classes=2, projections=100)
        >>> corners = [[0, 0], [1, 1], [0, 1], [1, 0]]
        >>> learner.learn(corners, [0, 0, 1, 1])
        >>> learner.predict(corners).argmax(1).tolist()
        [0, 0, 1, 1]

    References:
        McDonnell et al., "RanPAC", 2023.
    """

    projections: PositiveCount = 2000
    ridge: Annotated[Real, Field(ge=1e-10)] = 1e-2

    def _start(self) -> None:
        self._products = Products(self.projections)
        self._sums = ClassSums(self.num_classes, self.projections)
        random = np.random.default_rng(seeding.integer((self.seed, "ranpac"), 64))
        self._weights = random.standard_normal((self._width + 1, self.projections), np.float32)
        self._solved: Doubles | None = None

    def project(self, x: Floats) -> Floats:
        """The random features that the regression reads, as (rows, projections).

        Args:
            x: Rows, as a numpy array of (rows, *shape).
        """
        return np.maximum(x.reshape(len(x), -1) @ self._weights[:-1] + self._weights[-1], 0)

    def _learn(self, x: Floats, y: Labels) -> None:
        for start in range(0, len(x), BLOCK_ROWS):
            hidden = self.project(x[start : start + BLOCK_ROWS])
            self._sums.add(hidden, y[start : start + BLOCK_ROWS])
            self._products.add(hidden)
        self._solved = None

    def _predict(self, x: Floats) -> Floats:
        if self._solved is None:
            gram = self._products.matrix()
            gram[np.diag_indices(len(gram))] += self.ridge * (gram.diagonal().mean() or 1)
            self._solved = cho_solve(cho_factor(gram, overwrite_a=True), self._sums.totals.T)
        blocks = np.split(x, range(BLOCK_ROWS, len(x), BLOCK_ROWS))
        return self._sums.seen_only(np.vstack([self.project(b) @ self._solved for b in blocks]))
