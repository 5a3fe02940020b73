"""Kernel linear discriminant analysis."""

import math
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field
from scipy.special import log_softmax, logsumexp

from stream_store._util.validation import PositiveCount, Real
from stream_store.learners.base import BuiltInLearner, Floats, Labels
from stream_store.learners.heads import Discriminant
from stream_store.learners.moments import check_matrices
from stream_store.learners.projections import RandomFourier

ROWS_FOR_SIGMA = 256
SIGMA_TIMES_VARIANCE = 0.15  # rounded down to a power of ten, this gives the paper's for BART


@dataclass(eq=False, kw_only=True)
class KLDA(BuiltInLearner):
    """Linear discriminant analysis on random Fourier features.

    The features approximate a Gaussian kernel. A row goes to the class whose mean is nearest by
    Mahalanobis distance under the within-class scatter. Several members, each with features of its
    own, average their softmaxes.

    Args:
        projections: The number of random features in a member.
        sigma: The kernel is exp(-sigma * squared distance). By default it is the largest power of
            ten below 0.15 over the total variance of the first 256 rows.
        members: 5 gives the paper's ensemble, KLDA-E.
        shrinkage: How far the scatter is drawn towards a multiple of the identity. It takes the
            place of the paper's pseudo-inverse.

    Example:
        >>> learner = KLDA(shape=(2,), num_classes=2, projections=100, sigma=1)
        >>> corners = [[0, 0], [1, 1], [0, 1], [1, 0]]
        >>> learner.learn(corners, [0, 0, 1, 1])
        >>> learner.predict(corners).argmax(1).tolist()
        [0, 0, 1, 1]

    References:
        Momeni, Mazumder and Liu, "Continual Learning Using a Kernel-Based Method Over Foundation
        Models", 2025.
    """

    solving_options: ClassVar[tuple[str, ...]] = ("shrinkage",)

    projections: PositiveCount = 5000
    sigma: Annotated[Real, Field(gt=0, le=1e20)] | None = None
    members: Annotated[PositiveCount, Field(le=1000)] = 1
    shrinkage: Annotated[Real, Field(ge=1e-10, le=1)] = 1e-4

    def chosen(self) -> dict[str, Any]:
        """The `sigma` that the rows gave, unless it was set."""
        return {} if self.sigma else {"sigma": self._sigma}

    def _start(self) -> None:
        check_matrices(self.members, self.projections)
        self._sigma, self._settled = self.sigma, self.sigma is not None
        self._heads = self._members(self.sigma) if self.sigma else []
        self._waiting = np.zeros((0, *self.shape), np.float32), np.zeros(0, np.int64)

    def _members(self, sigma: float) -> list[Discriminant]:
        keys = [(self.seed, "klda", member) for member in range(self.members)]
        maps = [RandomFourier(self._width, self.projections, sigma, key) for key in keys]
        return [Discriminant(each, self.num_classes, self.shrinkage, priors=False) for each in maps]

    def _change(self, options: dict[str, Any]) -> None:
        for head in self._heads:
            head.use(options["shrinkage"])

    def _learn(self, x: Floats, y: Labels) -> None:
        if self._settled:
            for head in self._heads:
                head.learn(x, y)
            return
        self._waiting = np.concatenate([self._waiting[0], x]), np.concatenate([self._waiting[1], y])
        self._heads = []
        if len(self._waiting[1]) >= ROWS_FOR_SIGMA:
            self._fit_waiting()
            self._waiting, self._settled = (x[:0].copy(), y[:0].copy()), True

    def _fit_waiting(self) -> None:
        x, y = self._waiting
        variance = x[:ROWS_FOR_SIGMA].var(0, np.float64).sum() if len(x) else 0
        # A power of ten, so that the order of the rows seldom changes it.
        self._sigma = 10.0 ** math.floor(math.log10(SIGMA_TIMES_VARIANCE / (variance or 1)))
        self._heads = self._members(self._sigma)
        for head in self._heads if len(x) else ():
            head.learn(x, y)

    def _predict(self, x: Floats) -> Floats:
        if not self._heads:
            self._fit_waiting()  # for now: the next rows will start it again
        rows = self._heads[0].sums.counts.sum()
        if not rows:
            return self._heads[0].predict(x)
        # The paper's distances are under the scatter, which is `rows` times the covariance.
        logs = [log_softmax(head.predict(x) * (2 / rows), axis=1) for head in self._heads]
        return logsumexp(logs, axis=0) - math.log(self.members)
