"""A z-test of whether a batch's mean is that of the rows before it."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Doubles = NDArray[np.float64]

FLOOR = 0.05  # of the typical variance, added to each column's: some hardly ever vary
FIRST_DEGREES, MAX_DEGREES = 16, 64  # how many columns count as independent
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
        self.moments = self._latest = moments
        self.batches = 1
        self._squares = FIRST_WEIGHT * 2 / min(len(moments.mean), FIRST_DEGREES)
        self._tests = FIRST_WEIGHT

    def surprise(self, batch: Moments) -> float:
        """How many deviations the batch's mean lies from this one's.

        Columns are correlated, so how much `distance` varies is learnt from the earlier batches.
        Wilson and Hilferty's cube root then makes it about normal.
        """
        variance = max(self._squares / self._tests, 2 / min(len(batch.mean), MAX_DEGREES)) / 9
        return (distance(self.moments, batch) ** (1 / 3) - 1 + variance) / math.sqrt(variance)

    def add(self, batch: Moments, fitted: bool = True) -> None:
        """Takes a batch in. Only a whole one that `fitted` says how much `distance` varies."""
        if fitted and self.batches > 1:  # the first batch may hold rows of the task before
            # Its neighbour is nearer during a slow change, which must not pass for noise.
            nearer = min(distance(self._latest, batch), distance(self.moments, batch))
            self._squares += (nearer - 1) ** 2
            self._tests += 1
        self.moments, self._latest = self.moments.plus(batch), batch
        self.batches += 1


def distance(first: Moments, second: Moments) -> float:
    """The mean, over columns, of the squared t statistic: about 1 if nothing has changed."""
    pooled = first.rows * first.variance + second.rows * second.variance
    pooled /= max(first.rows + second.rows - 2, 1)
    weights = 1 / floored(pooled)
    expected = max(float(pooled @ weights), 1) * (1 / first.rows + 1 / second.rows)
    return float((first.mean - second.mean) ** 2 @ weights / expected)


def floored(variance: Doubles) -> Doubles:
    """Variances that are safe to divide by."""
    varying = variance[variance > 0]
    return variance + (FLOOR * np.median(varying) if len(varying) else 1e-12)
