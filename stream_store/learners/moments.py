"""Running sums in double precision. Apart from rounding, the order of the rows does not matter."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg.blas import dsyrk

from stream_store._util.errors import StreamStoreError
from stream_store.learners.state import Stateful

MAX_WIDTH = 16_384  # A square matrix of this width takes 2 GB.
MAX_BYTES = 32 << 30  # The limit for all matrices of one learner together.
Doubles = NDArray[np.float64]


class ClassSums(Stateful):
    """The number and the sum of each class's rows."""

    state_attributes = ("counts", "totals")

    def __init__(self, num_classes: int, width: int) -> None:
        self.counts = np.zeros(num_classes)
        self.totals = np.zeros((num_classes, width))

    def add(self, x: NDArray[Any], y: NDArray[Any]) -> None:
        """Adds the rows `x` to the classes `y`."""
        order = np.argsort(y, kind="stable")
        labels, starts = np.unique(y[order], return_index=True)
        for label, rows in zip(labels, np.split(order, starts[1:]), strict=False):
            self.counts[label] += len(rows)
            self.totals[label] += x[rows].sum(0, np.float64)

    def add_classes(self, count: int) -> None:
        """Appends classes that have no rows yet."""
        self.counts = np.concatenate([self.counts, np.zeros(count)])
        self.totals = np.concatenate([self.totals, np.zeros((count, self.totals.shape[1]))])

    def means(self) -> Doubles:
        """Returns each class's mean, or zeros for a class that has not been seen."""
        return self.totals / np.maximum(self.counts, 1)[:, None]


class OuterProductSum(Stateful):
    """The sum of each row's outer product with itself."""

    state_attributes = ("_upper",)

    def __init__(self, width: int) -> None:
        check_matrices(1, width)
        self._upper = np.zeros((width, width), order="F")

    def add(self, x: NDArray[Any]) -> None:
        """Adds the outer products of the rows `x`."""
        self._upper = dsyrk(1.0, x.T, 1.0, self._upper, overwrite_c=True)

    def matrix(self) -> Doubles:
        """Returns the sum as a new symmetric matrix."""
        return self._upper + np.triu(self._upper, 1).T

    def upper(self, excluding: Doubles | None = None) -> Doubles:
        """Returns a copy of the upper triangle, minus the outer products of rows `excluding`."""
        if excluding is None:
            return self._upper.copy("F")
        return dsyrk(-1.0, excluding.T, 1.0, self._upper)

    def trace(self) -> float:
        """Returns the trace, which is the sum of the squares of all values."""
        return float(self._upper.trace())


def check_matrices(count: int, width: int) -> None:
    """Raises an error if `count` covariance matrices of this width would not fit in memory."""
    if width > MAX_WIDTH:
        raise StreamStoreError(
            f"a covariance of {width:,} columns is past the limit of {MAX_WIDTH:,}. "
            "Use narrower features, or fewer projections."
        )
    if (size := count * width**2 * 8) > MAX_BYTES:
        raise StreamStoreError(
            f"{count:,} covariances of {width:,} columns take {size >> 30:,} GB, past the limit of "
            f"{MAX_BYTES >> 30} GB. Use narrower features, or a learner with one covariance."
        )


def unit_length(x: NDArray[Any]) -> NDArray[Any]:
    """Scales each row to unit length. A row of zeros is not changed."""
    lengths = np.linalg.norm(x, axis=1, keepdims=True)
    return x / np.where(lengths > 0, lengths, 1)
