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
from stream_store.learners.heads import ROUNDING_ERROR, Ridge
from stream_store.learners.moments import check_matrices
from stream_store.learners.projections import RandomRelu

RIDGES = 10.0 ** np.arange(-8, 9)
TRAIN_FRACTION = 0.8


def _parse_ridge(value: object) -> object:
    if value in ("per-task", "per_task"):
        return "per-task"
    number = Annotated[Real, Field(ge=1e-10, le=1e20)]
    return checked(value, number, "a number, or per-task", ValueError)


@dataclass(eq=False, kw_only=True)
class RanPAC(BuiltInLearner):
    """Ridge regression on a fixed random projection.

    Rows pass through a random linear map and a ReLU. It keeps the Gram matrix and class sums of the
    result, and solves for one-hot labels when it predicts. Unlike the paper, it does not tune the
    backbone. The paper's settings are `projections=10000`, `ridge="per-task"` and `bias=False`.

    Args:
        projections: The number of random features.
        ridge: The penalty, as a multiple of the mean of the Gram matrix's diagonal, or "per-task".
            With "per-task", a power of ten from 1e-8 to 1e8 is chosen when each task ends. It is
            the one with the lowest squared error on a fifth of that task's rows, after fitting only
            its other rows.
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
    ridge: Annotated[float | Literal["per-task"], BeforeValidator(_parse_ridge)] = 1e-2
    bias: bool = True

    @property
    def end_task(self) -> Callable[[], None] | None:
        """The hook that chooses a "per-task" ridge. Otherwise it is None, and a run skips it."""
        return self._end_task if self.ridge == "per-task" else None

    def chosen(self) -> dict[str, Any]:
        """Returns the `ridge` of each task, if they were chosen from the rows."""
        return {"ridge": self._ridges} if self._ridges else {}

    def project(self, x: Floats) -> Floats:
        """Returns the random features that the regression reads, as (rows, projections).

        Args:
            x: Rows, as a numpy array of (rows, *shape), or as a tensor on any device.
        """
        return self._head.projection(to_host(x).reshape(len(x), -1))

    def _start(self) -> None:
        check_matrices(1, self.projections)
        features = RandomRelu(self._width, self.projections, self.bias, (self.seed, "ranpac"))
        ridge = 1.0 if self.ridge == "per-task" else self.ridge
        self._head = Ridge(features, self.num_classes, ridge, relative=not self.end_task)
        self._task_rows = DistinctRows(self.seed)
        self._ridges: list[float] = []
        self._provisional_rows = (
            0  # The number of rows from which the first task's ridge was last chosen.
        )

    def _apply_options(self, options: dict[str, Any]) -> None:
        if "per-task" in (self.ridge, options["ridge"]):
            raise StreamStoreError("an existing RanPAC cannot change to or from a per-task ridge.")
        self._head.set_regularisation(options["ridge"])

    def _learn(self, x: Floats, y: Labels) -> None:
        self._head.learn(x, y)
        if self.end_task:
            self._task_rows.add(x, y)

    def _end_task(self) -> None:
        if len(self._task_rows) > 1:
            self._ridges.append(self._choose_ridge())
        self._task_rows = DistinctRows(self.seed)

    def _predict(self, x: Floats) -> Floats:
        # Until the first task ends, a provisional ridge is chosen from its rows so far.
        if not self._ridges and len(self._task_rows) > max(self._provisional_rows, 1):
            self._choose_ridge()
            self._provisional_rows = len(self._task_rows)
        return self._head.predict(x)

    def _choose_ridge(self) -> float:
        x, y = self._task_rows.shuffled()
        targets = (y[:, None] == np.unique(y)).astype(np.float64)
        errors = validation_errors(self.project(x), targets, int(TRAIN_FRACTION * len(y)))
        ridge = float(RIDGES[errors.argmin()])
        self._head.set_regularisation(ridge)
        return ridge


def validation_errors(features: Floats, targets: Floats, train_rows: int) -> Floats:
    """Fits the first `train_rows` rows with each of `RIDGES`, and returns the errors on the rest.

    One eigendecomposition, of the smaller of the two Gram matrices, gives all mean squared errors.
    """
    train, validation = np.split(features.astype(np.float64), [train_rows])
    train_targets, validation_targets = np.split(targets, [train_rows])
    if train_rows < features.shape[1]:
        gram, inputs, outputs = train @ train.T, validation @ train.T, train_targets
    else:
        gram, inputs, outputs = train.T @ train, validation, train.T @ train_targets
    ridges = np.maximum(RIDGES, ROUNDING_ERROR * gram.trace())
    values, vectors = eigh(gram, overwrite_a=True, driver="evd")
    values = np.maximum(values, 0)[:, None]
    inputs, outputs = inputs @ vectors, vectors.T @ outputs
    predictions = (inputs @ (outputs / (values + ridge)) for ridge in ridges)
    return np.array([((predicted - validation_targets) ** 2).mean() for predicted in predictions])
