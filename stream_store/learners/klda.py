"""Kernel linear discriminant analysis."""

import math
from collections.abc import Mapping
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
from stream_store.learners.state import State

ROWS_FOR_SIGMA = 256
SIGMA_TIMES_VARIANCE = 0.15  # After rounding down, this gives the paper's sigma for BART features.


@dataclass(eq=False, kw_only=True)
class KLDA(BuiltInLearner):
    """Linear discriminant analysis on random Fourier features.

    The features approximate a Gaussian kernel. A row is assigned to the class whose mean is nearest
    by Mahalanobis distance under the within-class scatter. In an ensemble, each member has its own
    random features, and their softmax outputs are averaged.

    Args:
        projections: The number of random features in a member.
        sigma: The kernel is exp(-sigma * squared distance). By default it is the largest power of
            ten below 0.15 over the total variance of the first 256 rows.
        members: The size of the ensemble. The paper's KLDA-E has 5.
        shrinkage: How far the scatter is shrunk towards a multiple of the identity. It replaces the
            paper's pseudo-inverse.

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
    state_attributes: ClassVar[tuple[str, ...]] = (
        "_sigma",
        "_sigma_is_final",
        "_buffer_x",
        "_buffer_y",
    )

    projections: PositiveCount = 5000
    sigma: Annotated[Real, Field(gt=0, le=1e20)] | None = None
    members: Annotated[PositiveCount, Field(le=1000)] = 1
    shrinkage: Annotated[Real, Field(ge=1e-10, le=1)] = 1e-4

    def chosen(self) -> dict[str, Any]:
        """Returns the `sigma` that was estimated from the rows, unless it was given."""
        return {} if self.sigma else {"sigma": self._sigma}

    def state_dict(self) -> State:
        return super().state_dict() | {"heads": [head.state_dict() for head in self._heads]}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self._heads = self._make_heads(state["sigma"]) if state["heads"] else []
        for head, head_state in zip(self._heads, state["heads"], strict=True):
            head.load_state_dict(head_state)

    def _add_classes(self, count: int) -> None:
        for head in self._heads:
            head.add_classes(count)

    def _start(self) -> None:
        check_matrices(self.members, self.projections)
        self._sigma = self.sigma
        self._sigma_is_final = self.sigma is not None
        self._heads = self._make_heads(self.sigma) if self.sigma else []
        self._buffer_x: Floats = np.zeros((0, *self.shape), np.float32)
        self._buffer_y: Labels = np.zeros(0, np.int64)

    def _make_heads(self, sigma: float) -> list[Discriminant]:
        heads = []
        for member in range(self.members):
            key = self.seed, "klda", member
            fourier = RandomFourier(self._width, self.projections, sigma, key)
            heads.append(Discriminant(fourier, self.num_classes, self.shrinkage, priors=False))
        return heads

    def _apply_options(self, options: dict[str, Any]) -> None:
        for head in self._heads:
            head.set_regularisation(options["shrinkage"])

    def _learn(self, x: Floats, y: Labels) -> None:
        if self._sigma_is_final:
            for head in self._heads:
                head.learn(x, y)
            return
        self._buffer_x = np.concatenate([self._buffer_x, x])
        self._buffer_y = np.concatenate([self._buffer_y, y])
        self._heads = []
        if len(self._buffer_y) >= ROWS_FOR_SIGMA:
            self._fit_buffer()
            self._buffer_x, self._buffer_y = x[:0].copy(), y[:0].copy()
            self._sigma_is_final = True

    def _fit_buffer(self) -> None:
        """Estimates sigma from the buffered rows, and trains new heads on them."""
        x, y = self._buffer_x, self._buffer_y
        variance = x[:ROWS_FOR_SIGMA].var(0, np.float64).sum() if len(x) else 0
        # It is rounded to a power of ten, so that the order of the rows seldom changes it.
        self._sigma = 10.0 ** math.floor(math.log10(SIGMA_TIMES_VARIANCE / (variance or 1)))
        self._heads = self._make_heads(self._sigma)
        if len(x):
            for head in self._heads:
                head.learn(x, y)

    def _predict(self, x: Floats) -> Floats:
        if not self._heads:
            self._fit_buffer()  # This fit is provisional. The next batch discards it.
        rows = self._heads[0].sums.counts.sum()
        if not rows:
            return self._heads[0].predict(x)
        # The paper's distances are under the scatter, which is `rows` times the covariance.
        log_p = [log_softmax(head.predict(x) * (2 / rows), axis=1) for head in self._heads]
        return logsumexp(log_p, axis=0) - math.log(self.members)
