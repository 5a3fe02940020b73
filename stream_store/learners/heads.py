"""Linear classifiers that are solved from running sums, behind any projection."""

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from stream_store.learners.base import Floats, Labels
from stream_store.learners.moments import ClassSums, Doubles, Products
from stream_store.learners.projections import Projection

BLOCK_ROWS = 4096
PREDICTED_ROWS = 512  # at once, so that their features stay in the cache
ROUNDING = 1e-14  # of a sum of squares in double precision


class Head:
    """Keeps the class sums and the Gram matrix of projected rows. It solves when it predicts."""

    def __init__(self, projection: Projection, num_classes: int) -> None:
        self.projection = projection
        self.products = Products(projection.width)
        self.sums = ClassSums(num_classes, projection.width)
        self._solved: tuple[Doubles, Doubles] | None = None

    def learn(self, x: Floats, y: Labels) -> None:
        """Adds rows to the sums."""
        for start in range(0, len(x), BLOCK_ROWS):
            features = self._features(x[start : start + BLOCK_ROWS])
            self.sums.add(features, y[start : start + BLOCK_ROWS])
            self.products.add(features)
        self._solved = None

    def predict(self, x: Floats) -> Doubles:
        """Scores, with minus infinity for classes not yet seen."""
        if self._solved is None:
            self._solved = self._solve()
        weights, offsets = self._solved
        blocks = np.split(x, range(PREDICTED_ROWS, len(x), PREDICTED_ROWS))
        scores = np.vstack([self._features(block) @ weights for block in blocks])
        return self.sums.seen_only(scores + offsets)

    def _features(self, x: Floats) -> Floats:
        return self.projection(x.reshape(len(x), -1))

    def _solve(self) -> tuple[Doubles, Doubles]:
        """The weights and the offsets."""
        raise NotImplementedError


class Ridge(Head):
    """Least squares onto one-hot labels. `ridge` is `relative` to the Gram matrix's diagonal."""

    def __init__(
        self, projection: Projection, num_classes: int, ridge: float, relative: bool
    ) -> None:
        super().__init__(projection, num_classes)
        self._ridge, self._relative = ridge, relative

    def use(self, ridge: float) -> None:
        """Changes the penalty. The sums stay."""
        if ridge != self._ridge:
            self._ridge, self._solved = ridge, None

    def _solve(self) -> tuple[Doubles, Doubles]:
        gram = self.products.upper()
        ridge = self._ridge * (gram.diagonal().mean() or 1) if self._relative else self._ridge
        weights = _solved(gram, max(ridge, ROUNDING * gram.trace()), self.sums.totals.T)
        return weights, np.zeros(weights.shape[1])


class Discriminant(Head):
    """Linear discriminant analysis: a Gaussian a class, and one covariance for all."""

    def __init__(
        self, projection: Projection, num_classes: int, shrinkage: float, priors: bool
    ) -> None:
        super().__init__(projection, num_classes)
        self._shrinkage, self._priors = shrinkage, priors
        self._origin = np.zeros(projection.width)

    def use(self, shrinkage: float) -> None:
        """Changes the shrinkage. The sums stay."""
        self._shrinkage, self._solved = shrinkage, None

    def learn(self, x: Floats, y: Labels) -> None:
        if not self.sums.counts.any():  # so that a large offset costs no precision
            self._origin = super()._features(x[:BLOCK_ROWS]).mean(0, np.float64)
        super().learn(x, y)

    def _features(self, x: Floats) -> Floats:
        return super()._features(x) - self._origin

    def _solve(self) -> tuple[Doubles, Doubles]:
        counts, means = np.maximum(self.sums.counts, 1), self.sums.means()
        rows = max(self.sums.counts.sum(), 1)
        scatter = self.products.upper(less=means * np.sqrt(counts)[:, None])
        # With one row a class there is no variance, only rounding, which may be negative.
        rounding = ROUNDING * self.products.trace() or rows
        floor = max(self._shrinkage * scatter.diagonal().mean(), rounding)
        scatter *= 1 - self._shrinkage
        weights = rows * _solved(scatter, floor, means.T)
        offsets = -(means.T * weights).sum(0) / 2
        return weights, offsets + np.log(counts / rows) if self._priors else offsets


def _solved(upper: Doubles, diagonal: float, targets: Doubles) -> Doubles:
    """Solves with a symmetric matrix, after adding to its diagonal. It overwrites the matrix."""
    upper[np.diag_indices(len(upper))] += diagonal
    return cho_solve(cho_factor(upper, overwrite_a=True), targets, check_finite=False)
