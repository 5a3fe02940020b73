"""Nearest class mean under each class's own covariance."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field
from scipy.linalg import inv

from stream_store._util.errors import StreamStoreError
from stream_store._util.validation import Real
from stream_store.learners.base import BuiltInLearner, Floats, Labels
from stream_store.learners.moments import ClassSums, OuterProductSum, check_matrices, unit_length
from stream_store.learners.state import State


@dataclass(eq=False, kw_only=True)
class FeCAM(BuiltInLearner):
    """Nearest class mean under each class's own covariance.

    Rows are scaled to unit length. Each class's covariance is shrunk, then rescaled to a
    correlation matrix, so that the classes' Mahalanobis distances can be compared. The defaults are
    the paper's for a ViT. For a ResNet it has `off_diagonal=1` and `power=0.5`.

    Args:
        diagonal: This multiple of a covariance's mean diagonal entry is added to its diagonal.
        off_diagonal: This multiple of the mean off-diagonal entry is added to those entries.
        power: Features are first raised to this power (Tukey's transform). With a power below 1, no
            feature may be negative.

    Example:
        >>> learner = FeCAM(shape=(2,), num_classes=2)
        >>> learner.learn([[9, 1], [9, 2], [1, 9], [2, 9]], [0, 0, 1, 1])
        >>> learner.predict([[1, 0], [0, 1]]).argmax(1).tolist()
        [0, 1]

    References:
        Goswami et al., "FeCAM: Exploiting the Heterogeneity of Class Distributions in
        Exemplar-Free Continual Learning", 2023.
    """

    order_independent: ClassVar[bool] = True
    solving_options: ClassVar[tuple[str, ...]] = ("diagonal", "off_diagonal")
    state_attributes: ClassVar[tuple[str, ...]] = ("_sums",)

    diagonal: Annotated[Real, Field(ge=1e-6, le=1e6)] = 1.0
    off_diagonal: Annotated[Real, Field(ge=0, le=1e6)] = 0.0
    power: Annotated[Real, Field(gt=0, le=1)] = 1.0

    def state_dict(self) -> State:
        products = {label: each.state_dict() for label, each in self._products.items()}
        return super().state_dict() | {"products": products}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._start()
        super().load_state_dict(state)
        for label, products in state["products"].items():
            self._products[label] = OuterProductSum(self._width)
            self._products[label].load_state_dict(products)

    def _add_classes(self, count: int) -> None:
        check_matrices(self.num_classes + count, self._width)
        self._sums.add_classes(count)

    def _start(self) -> None:
        _check_shrinkages(self.diagonal, self.off_diagonal)
        check_matrices(self.num_classes, self._width)
        self._sums = ClassSums(self.num_classes, self._width)
        self._products: dict[int, OuterProductSum] = {}
        self._precisions: dict[int, Floats] = {}

    def _apply_options(self, options: dict[str, Any]) -> None:
        new = vars(self) | options
        _check_shrinkages(new["diagonal"], new["off_diagonal"])
        self._precisions.clear()

    def _features(self, x: Floats) -> Floats:
        if self.power < 1 and x.min() < 0:
            raise StreamStoreError("FeCAM: these features have negative values, so use power=1.")
        return unit_length(x.reshape(len(x), -1).astype(np.float64) ** self.power)

    def _learn(self, x: Floats, y: Labels) -> None:
        features = self._features(x)
        self._sums.add(features, y)
        for label in np.unique(y).tolist():
            if label not in self._products:
                self._products[label] = OuterProductSum(self._width)
            self._products[label].add(features[y == label])
            self._precisions.pop(label, None)

    def _predict(self, x: Floats) -> Floats:
        features, means = self._features(x), self._sums.means()
        scores = np.full((len(x), self.num_classes), -np.inf)
        for label in self._products:
            if label not in self._precisions:
                self._precisions[label] = self._precision(label, means[label])
            offsets = (features - means[label]).astype(np.float32)
            scores[:, label] = -np.einsum("ij,ij->i", offsets @ self._precisions[label], offsets)
        return scores

    def _precision(self, label: int, mean: Floats) -> Floats:
        """Returns the inverse of a class's correlation matrix. The covariance's scale cancels."""
        rows = self._sums.counts[label]
        width = self._width
        scatter = self._products[label].matrix() - rows * np.outer(mean, mean)
        variances = scatter.diagonal().copy()
        if variances.sum() < 1e-12 * rows:  # All rows of the class are equal.
            return np.eye(width, dtype=np.float32)
        scatter += self.off_diagonal * (scatter.sum() - variances.sum()) / max(width**2 - width, 1)
        variances += self.diagonal * variances.mean()
        np.fill_diagonal(scatter, variances)
        scatter /= np.sqrt(np.outer(variances, variances))
        scatter[np.diag_indices(width)] += 1e-9  # With equal shrinkages it could be singular.
        return inv(scatter).astype(np.float32)


def _check_shrinkages(diagonal: float, off_diagonal: float) -> None:
    if off_diagonal > diagonal:
        raise StreamStoreError(
            "FeCAM: off_diagonal cannot exceed diagonal, or distances could be negative."
        )
