"""Ridge regression on a fixed random projection."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import BeforeValidator, Field
from scipy.linalg import eigh

from stream_store._util.devices import to_host
from stream_store._util.errors import StreamStoreError
from stream_store._util.validation import Count, PositiveCount, Real, checked
from stream_store.learners.base import BuiltInLearner, Floats, Labels
from stream_store.learners.distinct_rows import DistinctRows
from stream_store.learners.heads import ROUNDING_ERROR, CrossValidatedRidge, Head, Ridge
from stream_store.learners.moments import check_matrices
from stream_store.learners.projections import IdentityProjection, Projection, RandomRelu, SparseTopK

RIDGES = 10.0 ** np.arange(-8, 9)
TRAIN_FRACTION = 0.8


def _parse_ridge(value: object) -> object:
    if value in ("per-task", "per_task"):
        return "per-task"
    if value == "gcv":
        return value
    number = Annotated[Real, Field(ge=1e-10, le=1e20)]
    return checked(value, number, "a number, per-task or gcv", ValueError)


@dataclass(eq=False, kw_only=True)
class RanPAC(BuiltInLearner):
    """Ridge regression on a fixed random projection.

    Rows pass through a random linear map and a ReLU. It keeps the Gram matrix and class sums of the
    result, and solves for one-hot labels when it predicts. Unlike the paper, it does not tune the
    backbone. The paper's settings are `projections=10000`, `ridge="per-task"` and `bias=False`.

    Two other published heads are options. LayUP's is `projections=0` on a stream with the last six
    `layers`. Fly-CL's is `projections=10000`, `top_k=0.3` and `ridge="gcv"`.

    Args:
        projections: The number of random features. With 0, the regression reads the rows directly.
        ridge: The penalty, as a multiple of the mean of the Gram matrix's diagonal; or "gcv"; or
            "per-task". With "gcv", generalised cross-validation on the distinct rows so far chooses
            that multiple, from 1e-10 to 1e4, before each test. With "per-task", a power of ten from
            1e-8 to 1e8 is chosen when each task ends. It is the one with the lowest squared error
            on a fifth of that task's rows, after fitting only its other rows.
        bias: Whether the random map adds a random offset before the ReLU.
        top_k: The share of each row's random features to keep. If it is set, the map is Fly-CL's:
            it is sparse, has no offset, and zeroes all but the largest features instead of a ReLU.
        connections: With `top_k`, the number of columns that each random feature reads.

    Example:
        >>> learner = RanPAC(shape=(2,), num_classes=2, projections=100)
        >>> corners = [[0, 0], [1, 1], [0, 1], [1, 0]]
        >>> learner.learn(corners, [0, 0, 1, 1])
        >>> learner.predict(corners).argmax(1).tolist()
        [0, 0, 1, 1]

    References:
        McDonnell et al., "RanPAC", 2023. Ahrens et al., "Read Between the Layers" (LayUP), 2024.
        Zou et al., "Fly-CL", 2025.
    """

    solving_options: ClassVar[tuple[str, ...]] = ("ridge",)
    state_attributes: ClassVar[tuple[str, ...]] = (
        "_head",
        "_task_rows",
        "_ridges",
        "_provisional_rows",
    )

    projections: Count = 2000
    ridge: Annotated[float | Literal["per-task", "gcv"], BeforeValidator(_parse_ridge)] = 1e-2
    bias: bool = True
    top_k: Annotated[Real, Field(gt=0, le=1)] | None = None
    connections: PositiveCount = 300

    @property
    def end_task(self) -> Callable[[], None] | None:
        """The hook that chooses a "per-task" ridge. Otherwise it is None, and a run skips it."""
        return self._end_task if self.ridge == "per-task" else None

    def chosen(self) -> dict[str, Any]:
        """Returns the latest `ridge` of "gcv", or the `ridge` of each task for "per-task"."""
        if isinstance(self._head, CrossValidatedRidge):
            return {"ridge": self._head.chosen_ridge} if self._head.chosen_ridge else {}
        return {"ridge": self._ridges} if self._ridges else {}

    def project(self, x: Floats) -> Floats:
        """Returns the random features that the regression reads, as (rows, projections).

        Args:
            x: Rows, as a numpy array of (rows, *shape), or as a tensor on any device.
        """
        return self._head.projection(to_host(x).reshape(len(x), -1))

    def _start(self) -> None:
        check_matrices(1, self.projections)
        self._head = self._make_head(self._make_projection())
        self._task_rows = DistinctRows(self.seed)
        self._ridges: list[float] = []
        self._provisional_rows = 0  # The first task's ridge was last chosen from this many rows.

    def _make_projection(self) -> Projection:
        key = (self.seed, "ranpac")
        if not self.projections:
            if self.top_k:
                raise StreamStoreError("RanPAC: top_k needs random features, but projections is 0.")
            return IdentityProjection(self._width)
        if not self.top_k:
            return RandomRelu(self._width, self.projections, self.bias, key)
        kept = math.ceil(round(self.top_k * self.projections, 6))
        return SparseTopK(self._width, self.projections, self.connections, kept, key)

    def _make_head(self, projection: Projection) -> Head:
        if self.ridge == "gcv":
            return CrossValidatedRidge(projection, self.num_classes)
        if self.ridge == "per-task":
            return Ridge(projection, self.num_classes, 1.0, relative=False)
        return Ridge(projection, self.num_classes, self.ridge, relative=True)

    def _apply_options(self, options: dict[str, Any]) -> None:
        if isinstance(self.ridge, str) or isinstance(options["ridge"], str):
            raise StreamStoreError(
                "an existing RanPAC cannot change to or from a per-task or gcv ridge."
            )
        self._head.set_regularisation(options["ridge"])

    def _add_classes(self, count: int) -> None:
        self._head.add_classes(count)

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
