"""Ridge regression on a fixed random projection."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import BeforeValidator, Field
from scipy.linalg import eigh

from stream_store._util.devices import to_host
from stream_store._util.errors import StreamStoreError
from stream_store._util.validation import PositiveCount, Real, checked
from stream_store.learners.base import BuiltInLearner, Floats, Labels
from stream_store.learners.distinct_rows import DistinctRows
from stream_store.learners.heads import ROUNDING, Ridge
from stream_store.learners.moments import check_matrices
from stream_store.learners.projections import RandomRelu

RIDGES = 10.0 ** np.arange(-8, 9)
FITTED_SHARE = 0.8


def _ridge(given: object) -> object:
    if given in ("per-task", "per_task"):
        return "per-task"
    number = Annotated[Real, Field(ge=1e-10, le=1e20)]
    return checked(given, number, "a number, or per-task", ValueError)


@dataclass(eq=False, kw_only=True)
class RanPAC(BuiltInLearner):
    """Ridge regression on a fixed random projection.

    Rows pass through a random linear map and a ReLU. It keeps the Gram matrix and class sums of the
    result, and solves for one-hot labels when it predicts. Unlike the paper, it does not tune the
    backbone. The paper's settings are `projections=10000`, `ridge="per-task"` and `bias=False`.

    Args:
        projections: The number of random features.
        ridge: The penalty, as a multiple of the mean of the Gram matrix's diagonal. Or "per-task":
            when a task ends, the penalty becomes the power of ten, from 1e-8 to 1e8, with the least
            squared error on a fifth of that task's rows, when fitted on its other rows alone.
        bias: Whether the random map adds a random offset.

    Example:
        >>> learner = RanPAC(shape=(2,), num_classes=2, projections=100)
        >>> corners = [[0, 0], [1, 1], [0, 1], [1, 0]]
        >>> learner.learn(corners, [0, 0, 1, 1])
        >>> learner.predict(corners).argmax(1).tolist()
        [0, 0, 1, 1]

    References:
        McDonnell et al., "RanPAC", 2023.
    """

    solving_options: ClassVar[tuple[str, ...]] = ("ridge",)

    projections: PositiveCount = 2000
    ridge: Annotated[float | Literal["per-task"], BeforeValidator(_ridge)] = 1e-2
    bias: bool = True

    @property
    def end_task(self) -> Callable[[], None] | None:
        """Chooses the ridge if it is "per-task". Otherwise None, and a run tells it nothing."""
        return self._end_task if self.ridge == "per-task" else None

    def chosen(self) -> dict[str, Any]:
        """Each task's `ridge`, if they were chosen."""
        return {"ridge": self._ridges} if self._ridges else {}

    def project(self, x: Floats) -> Floats:
        """The random features that the regression reads, as (rows, projections).

        Args:
            x: Rows, as a numpy array of (rows, *shape), or as a tensor on any device.
        """
        return self._head.projection(to_host(x).reshape(len(x), -1))

    def _start(self) -> None:
        check_matrices(1, self.projections)
        features = RandomRelu(self._width, self.projections, self.bias, (self.seed, "ranpac"))
        ridge = 1.0 if self.ridge == "per-task" else self.ridge
        self._head = Ridge(features, self.num_classes, ridge, relative=not self.end_task)
        self._task = DistinctRows(self.seed)
        self._ridges: list[float] = []
        self._tried = 0  # how many of the first task's rows its provisional ridge has seen

    def _change(self, options: dict[str, Any]) -> None:
        if "per-task" in (self.ridge, options["ridge"]):
            raise StreamStoreError("RanPAC cannot change to or from a per-task ridge once made.")
        self._head.use(options["ridge"])

    def _learn(self, x: Floats, y: Labels) -> None:
        self._head.learn(x, y)
        if self.end_task:
            self._task.add(x, y)

    def _end_task(self) -> None:
        if len(self._task) > 1:
            self._ridges.append(self._choose())
        self._task = DistinctRows(self.seed)

    def _predict(self, x: Floats) -> Floats:
        if not self._ridges and len(self._task) > max(self._tried, 1):  # no task has ended yet
            self._choose()
            self._tried = len(self._task)
        return self._head.predict(x)

    def _choose(self) -> float:
        x, y = self._task.shuffled()
        targets = (y[:, None] == np.unique(y)).astype(np.float64)
        errors = held_out_errors(self.project(x), targets, int(FITTED_SHARE * len(y)))
        ridge = float(RIDGES[errors.argmin()])
        self._head.use(ridge)
        return ridge


def held_out_errors(features: Floats, targets: Floats, fitted: int) -> Floats:
    """For each of `RIDGES`, the squared error on the later rows of a fit to the first `fitted`.

    One eigendecomposition serves them all. It is of the smaller of the two Gram matrices.
    """
    train, held = np.split(features.astype(np.float64), [fitted])
    if fitted < features.shape[1]:
        gram, inputs, outputs = train @ train.T, held @ train.T, targets[:fitted]
    else:
        gram, inputs, outputs = train.T @ train, held, train.T @ targets[:fitted]
    ridges = np.maximum(RIDGES, ROUNDING * gram.trace())
    values, vectors = eigh(gram, overwrite_a=True, driver="evd")
    inputs, outputs, values = inputs @ vectors, vectors.T @ outputs, np.maximum(values, 0)[:, None]
    guesses = (inputs @ (outputs / (values + ridge)) for ridge in ridges)
    return np.array([((guess - targets[fitted:]) ** 2).mean() for guess in guesses])
