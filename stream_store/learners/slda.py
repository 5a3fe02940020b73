"""Streaming linear discriminant analysis."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

from pydantic import Field

from stream_store._util.validation import Real
from stream_store.learners.base import BuiltInLearner, Floats, Labels
from stream_store.learners.heads import Discriminant
from stream_store.learners.projections import IdentityProjection

MIN_SHRINKAGE = 1e-4  # The paper's value, which keeps constant columns harmless.


@dataclass(eq=False, kw_only=True)
class SLDA(BuiltInLearner):
    """Streaming linear discriminant analysis.

    Each class is a Gaussian with its own mean, and all share one covariance. The sums are exact, so
    the order of the rows does not matter. With a given `shrinkage`, it equals offline LDA.

    Args:
        shrinkage: How far the covariance is shrunk towards its mean variance times the identity.
            By default, 0.0001 of the median variance is added instead, and correlations are shrunk
            towards 0 by the square of columns / (columns + rows - classes).

    Example:
        >>> learner = SLDA(shape=(2,), num_classes=2, shrinkage=0.0001)
        >>> learner.learn([[0, 0], [4, 4], [1, 0], [5, 4]], [0, 0, 1, 1])
        >>> learner.predict([[9, 9], [-8, -9]]).argmax(1).tolist()
        [0, 1]

    References:
        Hayes and Kanan, "Deep Streaming Linear Discriminant Analysis", 2020.
    """

    order_independent: ClassVar[bool] = True
    solving_options: ClassVar[tuple[str, ...]] = ("shrinkage",)
    state_attributes: ClassVar[tuple[str, ...]] = ("_head",)

    shrinkage: Annotated[Real, Field(ge=1e-10, le=1)] | None = None

    def _start(self) -> None:
        identity = IdentityProjection(self._width)
        self._head = Discriminant(identity, self.num_classes, MIN_SHRINKAGE, priors=True)
        self._apply_options({"shrinkage": self.shrinkage})

    def _apply_options(self, options: dict[str, Any]) -> None:
        self._head.adaptive = options["shrinkage"] is None
        self._head.set_regularisation(options["shrinkage"] or MIN_SHRINKAGE)

    def _add_classes(self, count: int) -> None:
        self._head.add_classes(count)

    def _learn(self, x: Floats, y: Labels) -> None:
        self._head.learn(x, y)

    def _predict(self, x: Floats) -> Floats:
        return self._head.predict(x)
