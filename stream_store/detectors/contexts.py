"""A z-test of whether a batch's mean is that of the rows before it."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Doubles = NDArray[np.float64]

FEWEST_ROWS = 32  # in a test; smaller batches are gathered
FLOOR = 0.05  # of the typical variance, added to each column's: some hardly ever vary
FIRST_DEGREES, MOST_DEGREES = 8, 32  # how many columns count as independent
FIRST_WEIGHT = 4  # the batches that the first guess counts for


class Moments(NamedTuple):
    """The number of some rows, and each column's mean and variance."""

    rows: int
    mean: Doubles
    variance: Doubles

    @classmethod
    def of(cls, x: NDArray[Any]) -> "Moments":
        """Those of an array of (rows, columns)."""
        return cls(len(x), x.mean(0, np.float64), x.var(0, np.float64))

    def plus(self, other: "Moments") -> "Moments":
        """Those of both lots of rows together."""
        share, step = other.rows / (self.rows + other.rows), other.mean - self.mean
        variance = (1 - share) * (self.variance + share * step**2) + share * other.variance
        return Moments(self.rows + other.rows, self.mean + share * step, variance)


class Context:
    """The rows that seem to be of one task."""

    def __init__(self, moments: Moments) -> None:
        self.moments = moments
        self.batches = 1
        self._squares = FIRST_WEIGHT * 2 / min(len(moments.mean), FIRST_DEGREES)
        self._tests = FIRST_WEIGHT

    def surprise(self, batch: Moments) -> float:
        """How many deviations the batch's mean lies from this one's.

        Columns are correlated, so how much `distance` varies is learnt from the earlier batches.
        Wilson and Hilferty's cube root then makes it about normal.
        """
        variance = max(self._squares / self._tests, 2 / min(len(batch.mean), MOST_DEGREES)) / 9
        return (self.distance(batch) ** (1 / 3) - 1 + variance) / math.sqrt(variance)

    def distance(self, batch: Moments) -> float:
        """The mean, over columns, of the squared t statistic: about 1 if nothing has changed."""
        own = self.moments
        pooled = own.rows * own.variance + batch.rows * batch.variance
        pooled = floored(pooled / max(own.rows + batch.rows - 2, 1))
        step = batch.mean - own.mean
        return float(np.mean(step**2 / pooled) / (1 / own.rows + 1 / batch.rows))

    def add(self, batch: Moments, fitted: bool = True) -> None:
        """Takes a batch in. Only a whole one that `fitted` says how much `distance` varies."""
        if fitted:
            self._squares += max(self.distance(batch) - 1, 0) ** 2 * 2  # the upper half, twice
            self._tests += 1
        self.moments = self.moments.plus(batch)
        self.batches += 1


def floored(variance: Doubles) -> Doubles:
    """Variances that are safe to divide by."""
    varying = variance[variance > 0]
    return variance + (FLOOR * np.median(varying) if len(varying) else 1e-12)
