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
    """Logistic regression. All columns share one scale, so it learns alike under any turn."""

    weights: Features  # a row's shape for each class
    offsets: NDArray[np.float64]  # minus infinity for a class that it has not seen

    @classmethod
    def fit(cls, x: Features, y: Indices, num_classes: int) -> Self:
        """Learns from rows of any shape."""
        require_baselines("sklearn")
        from sklearn.linear_model import LogisticRegression

        rows = x.reshape(len(x), -1).astype(np.float64)
        weights, offsets = np.zeros((num_classes, rows.shape[1])), np.full(num_classes, -np.inf)
        seen = np.unique(y)
        offsets[seen] = 0
        if len(seen) > 1:
            mean = rows.mean(0)
            rows -= mean
            rows /= (scale := float(rows.std()) or 1.0)
            # Converged, so that the solver's version does not change the angles.
            model = LogisticRegression(C=INVERSE_PENALTY, solver="newton-cg", tol=1e-6)
            with warnings.catch_warnings(action="ignore"):  # of few rows a class
                model.fit(rows, y)
            fitted = seen[-len(model.coef_) :]  # two classes have one row of weights
            weights[fitted] = model.coef_ / scale
            offsets[fitted] = model.intercept_ - weights[fitted] @ mean
        return cls(weights.reshape(-1, *x.shape[1:]).astype(np.float32), offsets)

    def predict(self, x: Features) -> NDArray[np.float64]:
        """A logit for each row and class."""
        weights = self.weights.reshape(len(self.weights), -1)
        return x.reshape(len(x), weights.shape[1]) @ weights.T.astype(np.float64) + self.offsets

    def moved(self, transform: Transform) -> Self:
        """What it would have learnt under a transform that loses nothing."""
        return replace(self, weights=transform(self.weights))
