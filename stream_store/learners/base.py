"""What every built-in learner is told of its stream, and the checks on what it is given."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stream_store._util.errors import StreamStoreError
from stream_store._util.methods import Method
from stream_store._util.validation import Count, PositiveCount

Floats = NDArray[np.floating[Any]]
Labels = NDArray[np.int64]


@dataclass(eq=False, kw_only=True)
class BuiltInLearner(Method):
    shape: tuple[PositiveCount, ...]
    num_classes: PositiveCount
    seed: Count = 0

    def learn(self, x: ArrayLike, y: ArrayLike) -> None:
        rows, labels = self._rows(x), np.asarray(y)
        if labels.shape != (len(rows),):
            raise StreamStoreError(f"there are {len(rows)} rows, but labels of {labels.shape}.")
        if not len(rows):
            return
        if labels.dtype.kind not in "iu" or labels.min() < 0 or labels.max() >= self.num_classes:
            raise StreamStoreError(f"labels must be whole numbers, 0 to {self.num_classes - 1}.")
        self._learn(rows, labels.astype(np.int64))

    def predict(self, x: ArrayLike) -> Floats:
        rows = self._rows(x)
        return self._predict(rows) if len(rows) else np.zeros((0, self.num_classes))

    @property
    def _width(self) -> int:
        return math.prod(self.shape)

    def _rows(self, x: ArrayLike) -> Floats:
        rows = np.require(x, np.float32, ["C", "W"])
        if rows.shape[1:] != self.shape:
            raise StreamStoreError(f"expected rows of shape {self.shape}; got {rows.shape[1:]}.")
        return rows

    def _learn(self, x: Floats, y: Labels) -> None:
        raise NotImplementedError

    def _predict(self, x: Floats) -> Floats:
        raise NotImplementedError
