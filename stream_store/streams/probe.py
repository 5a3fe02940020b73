"""The linear probe that measures transfer."""

import warnings
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from stream_store._util.errors import require_baselines
from stream_store._util.seeding import Indices
from stream_store.store.reader import Features
from stream_store.streams.transforms.base import Transform

MAX_ROWS = 10_000
INVERSE_PENALTY = 0.01


@dataclass(frozen=True)
class Probe:
    """Logistic regression. All columns share one scale, so a turn does not affect its accuracy."""

    weights: Features  # for each class, an array with the shape of a row
    intercepts: NDArray[np.float64]  # minus infinity for a class that it has not seen

    @classmethod
    def fit(cls, x: Features, y: Indices, num_classes: int) -> Self:
        """Fits a probe to rows of any shape."""
        require_baselines("sklearn")
        from sklearn.linear_model import LogisticRegression

        rows = x.reshape(len(x), -1).astype(np.float64)
        weights = np.zeros((num_classes, rows.shape[1]))
        intercepts = np.full(num_classes, -np.inf)
        seen = np.unique(y)
        intercepts[seen] = 0
        if len(seen) > 1:
            mean = rows.mean(0)
            rows -= mean
            scale = float(rows.std()) or 1.0
            rows /= scale
            # It is fitted to convergence, so that calibrated angles do not depend on the solver.
            model = LogisticRegression(C=INVERSE_PENALTY, solver="newton-cg", tol=1e-6)
            with warnings.catch_warnings(action="ignore"):  # it warns if classes have few rows
                model.fit(rows, y)
            fitted = seen[-len(model.coef_) :]  # two classes have one row of weights
            weights[fitted] = model.coef_ / scale
            intercepts[fitted] = model.intercept_ - weights[fitted] @ mean
        return cls(weights.reshape(-1, *x.shape[1:]).astype(np.float32), intercepts)

    def predict(self, x: Features) -> NDArray[np.float64]:
        """Returns a logit for each row and class."""
        weights = self.weights.reshape(len(self.weights), -1)
        return x.reshape(len(x), weights.shape[1]) @ weights.T.astype(np.float64) + self.intercepts

    def moved(self, transform: Transform) -> Self:
        """Returns the probe that would have been fitted after a lossless transform of the rows."""
        return replace(self, weights=transform(self.weights))
