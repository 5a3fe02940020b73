"""Linear classifiers that are solved from running sums of projected rows."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from scipy.linalg import cho_factor, cho_solve, eigh
from xxhash import xxh3_64_intdigest

from stream_store.learners.base import Floats, Labels
from stream_store.learners.moments import ClassSums, Doubles, OuterProductSum
from stream_store.learners.projections import Projection
from stream_store.learners.state import State, Stateful

LEARN_BLOCK_ROWS = 4096
PREDICT_BLOCK_ROWS = 512  # The features of this many rows stay in the CPU cache.
ROUNDING_ERROR = 1e-14  # The relative error of a sum of squares in double precision.
GCV_RIDGES = 10.0 ** np.arange(-10, 4.1, 0.5)  # These are multiples of the mean Gram diagonal.
# GCV is unreliable for a fit with nearly as many degrees of freedom as rows.
MAX_FITTED_SHARE = 0.9


class Head(Stateful):
    """Keeps the class sums and the Gram matrix of projected rows. It solves when it predicts."""

    state_attributes: ClassVar[tuple[str, ...]] = (
        "projection",
        "products",
        "sums",
        "_regularisation",
    )

    def __init__(self, projection: Projection, num_classes: int, regularisation: float) -> None:
        self.projection = projection
        self.products = OuterProductSum(projection.width)
        self.sums = ClassSums(num_classes, projection.width)
        self._regularisation = regularisation
        self._solution: tuple[Doubles, Doubles] | None = None

    def set_regularisation(self, value: float) -> None:
        """Changes the ridge or the shrinkage. The sums are kept."""
        self._regularisation = value
        self._solution = None

    def add_classes(self, count: int) -> None:
        """Appends classes that have no rows yet."""
        self.sums.add_classes(count)
        self._solution = None

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self._solution = None

    def learn(self, x: Floats, y: Labels) -> None:
        """Adds rows to the sums."""
        for start in range(0, len(x), LEARN_BLOCK_ROWS):
            features = self._features(x[start : start + LEARN_BLOCK_ROWS])
            self.sums.add(features, y[start : start + LEARN_BLOCK_ROWS])
            self.products.add(features)
        self._solution = None

    def predict(self, x: Floats) -> Doubles:
        """Returns the scores, with minus infinity for classes that have not been seen."""
        if self._solution is None:
            self._solution = self._solve()
        weights, offsets = self._solution
        blocks = np.split(x, range(PREDICT_BLOCK_ROWS, len(x), PREDICT_BLOCK_ROWS))
        scores = np.vstack([self._features(block) @ weights for block in blocks])
        return np.where(self.sums.counts > 0, scores + offsets, -np.inf)

    def _features(self, x: Floats) -> Floats:
        return self.projection(x.reshape(len(x), -1))

    def _solve(self) -> tuple[Doubles, Doubles]:
        """Returns the weights and the offsets of the classifier."""
        raise NotImplementedError


class Ridge(Head):
    """Ridge regression on one-hot labels. A `relative` ridge scales with the Gram diagonal."""

    def __init__(
        self, projection: Projection, num_classes: int, ridge: float, relative: bool
    ) -> None:
        super().__init__(projection, num_classes, ridge)
        self._relative = relative

    def _solve(self) -> tuple[Doubles, Doubles]:
        gram = self.products.upper()
        ridge = self._regularisation
        if self._relative:
            ridge *= gram.diagonal().mean() or 1
        weights = _solve_regularised(
            gram, max(ridge, ROUNDING_ERROR * gram.trace()), self.sums.totals.T
        )
        return weights, np.zeros(weights.shape[1])


class CrossValidatedRidge(Head):
    """Ridge regression whose relative ridge is chosen by generalised cross-validation (GCV).

    GCV estimates the leave-one-out error of all rows so far, and needs only their sums. A copy
    of a row would predict that row perfectly, so a row that comes again is ignored.

    Attributes:
        chosen_ridge: The one of `GCV_RIDGES` that the latest solution has, if there is one.
    """

    def __init__(self, projection: Projection, num_classes: int) -> None:
        super().__init__(projection, num_classes, 0.0)
        self.chosen_ridge: float | None = None
        self._row_hashes: set[int] = set()

    def state_dict(self) -> State:
        return super().state_dict() | {"row_hashes": np.array(sorted(self._row_hashes), np.uint64)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self._row_hashes = set(state["row_hashes"].tolist())

    def learn(self, x: Floats, y: Labels) -> None:
        new_rows = []
        for index, label in enumerate(y.tolist()):
            if (key := xxh3_64_intdigest(x[index].tobytes(), label)) not in self._row_hashes:
                self._row_hashes.add(key)
                new_rows.append(index)
        if new_rows:
            super().learn(x[new_rows], y[new_rows])

    def _solve(self) -> tuple[Doubles, Doubles]:
        rows = max(self.sums.counts.sum(), 1)
        values, vectors = eigh(self.products.upper(), lower=False, overwrite_a=True, driver="evd")
        values, targets = np.maximum(values, 0), vectors.T @ self.sums.totals.T
        ridges = GCV_RIDGES[:, None] * (values.mean() or 1)
        inverses = 1 / (values + ridges)  # It has a row for each candidate ridge.
        # The squares of the one-hot labels sum to the number of rows.
        squared_errors = rows - (inverses**2 * (values + 2 * ridges)) @ (targets**2).sum(1)
        degrees_of_freedom = inverses @ values
        errors = squared_errors / (rows - degrees_of_freedom) ** 2
        best = np.where(degrees_of_freedom <= MAX_FITTED_SHARE * rows, errors, np.inf).argmin()
        self.chosen_ridge = float(GCV_RIDGES[best])
        return vectors @ (inverses[best][:, None] * targets), np.zeros(targets.shape[1])


class Discriminant(Head):
    """Linear discriminant analysis: one Gaussian for each class, with a shared covariance.

    Attributes:
        adaptive: Whether correlations are also shrunk when rows are few, and the shrinkage is
            relative to the median variance, which a column in other units does not change.
    """

    state_attributes = (*Head.state_attributes, "_origin")

    def __init__(
        self, projection: Projection, num_classes: int, shrinkage: float, priors: bool
    ) -> None:
        super().__init__(projection, num_classes, shrinkage)
        self._priors = priors
        self._origin = np.zeros(projection.width)
        self.adaptive = False

    def _correlation_shrinkage(self) -> float:
        """Returns how far to shrink correlations towards 0, given how few rows estimate them."""
        degrees_of_freedom = self.sums.counts.sum() - np.count_nonzero(self.sums.counts)
        return float(self.projection.width / (self.projection.width + degrees_of_freedom)) ** 2

    def learn(self, x: Floats, y: Labels) -> None:
        if not self.sums.counts.any():  # Centre the features, so that an offset loses no precision.
            self._origin = super()._features(x[:LEARN_BLOCK_ROWS]).mean(0, np.float64)
        super().learn(x, y)

    def _features(self, x: Floats) -> Floats:
        return super()._features(x) - self._origin

    def _solve(self) -> tuple[Doubles, Doubles]:
        counts, means = np.maximum(self.sums.counts, 1), self.sums.means()
        rows = max(self.sums.counts.sum(), 1)
        scatter = self.products.upper(excluding=means * np.sqrt(counts)[:, None])
        # With one row in each class the scatter is only rounding error, which may be negative.
        rounding = ROUNDING_ERROR * self.products.trace() or rows
        variances = scatter.diagonal().copy()
        typical_variance = variances.mean()
        scatter *= 1 - self._regularisation
        if self.adaptive:
            typical_variance = np.median(variances)
            scatter *= 1 - self._correlation_shrinkage()
            np.fill_diagonal(scatter, variances)
        floor = max(self._regularisation * typical_variance, rounding)
        weights = rows * _solve_regularised(scatter, floor, means.T)
        offsets = -(means.T * weights).sum(0) / 2
        if self._priors:
            offsets += np.log(counts / rows)
        return weights, offsets


def _solve_regularised(upper: Doubles, diagonal: float, targets: Doubles) -> Doubles:
    """Solves (matrix + diagonal * I) w = targets. It overwrites `upper`, the upper triangle."""
    upper[np.diag_indices(len(upper))] += diagonal
    return cho_solve(cho_factor(upper, overwrite_a=True), targets, check_finite=False)
