"""Sums in double precision. They do not depend on the order of the rows, but for rounding."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg.blas import dsyrk

from stream_store._util.errors import StreamStoreError

MAX_WIDTH = 16_384  # a matrix of 2 GB
MAX_BYTES = 32 << 30  # of all of a learner's matrices
Doubles = NDArray[np.float64]


class ClassSums:
    """The number and the sum of each class's rows."""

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

    def means(self) -> Doubles:
        """Each class's mean; zeros for a class not yet seen."""
        return self.totals / np.maximum(self.counts, 1)[:, None]

    def seen_only(self, scores: NDArray[Any]) -> Doubles:
        """The scores, with minus infinity for classes not yet seen."""
        return np.where(self.counts > 0, scores, -np.inf)


class Products:
    """The sum of each row's outer product with itself."""

    def __init__(self, width: int) -> None:
        check_matrices(1, width)
        self._upper = np.zeros((width, width), order="F")

    def add(self, x: NDArray[Any]) -> None:
        """Adds the outer products of the rows `x`."""
        self._upper = dsyrk(1.0, x.T, 1.0, self._upper, overwrite_c=True)

    def matrix(self) -> Doubles:
        """The sum, as a new symmetric matrix."""
        return self._upper + np.triu(self._upper, 1).T

    def upper(self, less: Doubles | None = None) -> Doubles:
        """A copy of the sum's upper triangle, without the outer products of the rows `less`."""
        return self._upper.copy("F") if less is None else dsyrk(-1.0, less.T, 1.0, self._upper)

    def trace(self) -> float:
        """The sum of every value's square."""
        return float(self._upper.trace())


def check_matrices(count: int, width: int) -> None:
    """Refuses covariances that would not fit in memory, before any is made."""
    if width > MAX_WIDTH:
        raise StreamStoreError(
            f"a covariance of {width:,} columns is past the limit of {MAX_WIDTH:,}. "
            "Use narrower features, or fewer projections."
        )
    if (size := count * width**2 * 8) > MAX_BYTES:
        raise StreamStoreError(
            f"{count:,} covariances of {width:,} columns take {size >> 30:,} GB, past the limit of "
            f"{MAX_BYTES >> 30}. Use narrower features, or a learner with one covariance."
        )


def unit_length(x: NDArray[Any]) -> NDArray[Any]:
    """Each row over its length. A row of zeros stays as it is."""
    lengths = np.linalg.norm(x, axis=1, keepdims=True)
    return x / np.where(lengths > 0, lengths, 1)
