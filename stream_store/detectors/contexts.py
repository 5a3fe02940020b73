"""A z-test of whether a batch has the same mean as the rows before it."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Doubles = NDArray[np.float64]

VARIANCE_FLOOR = 0.05  # A fraction of the median variance. Some columns hardly ever vary.
MAX_DEGREES = 64  # The degrees of freedom are the number of columns that count as independent.
PRIOR_DEGREES = 16  # These are assumed before any batch has been tested.
PRIOR_BATCHES = 4  # That assumption has the weight of this many batches.


class Moments(NamedTuple):
    """The number of rows in a set, and the mean and variance of each column."""

    rows: int
    mean: Doubles
    variance: Doubles

    @classmethod
    def of(cls, x: NDArray[Any]) -> "Moments":
        """Returns the moments of an array of (rows, columns)."""
        return cls(len(x), x.mean(0, np.float64), x.var(0, np.float64))

    def plus(self, other: "Moments") -> "Moments":
        """Returns the moments of both sets of rows together."""
        share = other.rows / (self.rows + other.rows)
        shift = other.mean - self.mean
        variance = (1 - share) * (self.variance + share * shift**2) + share * other.variance
        return Moments(self.rows + other.rows, self.mean + share * shift, variance)


class Context:
    """The moments of the rows that appear to belong to one task."""

    def __init__(self, moments: Moments) -> None:
        self.moments = self._last_batch = moments
        self.batches = 1
        self._squared_errors = PRIOR_BATCHES * 2 / min(len(moments.mean), PRIOR_DEGREES)
        self._test_count = PRIOR_BATCHES

    def z_score(self, batch: Moments) -> float:
        """Returns how many standard deviations the batch's mean lies from this context's mean.

        Columns are correlated, so the variance of `mean_squared_t` is estimated from the earlier
        batches. The Wilson-Hilferty cube root then makes that statistic approximately normal.
        """
        variance = (
            max(self._squared_errors / self._test_count, 2 / min(len(batch.mean), MAX_DEGREES)) / 9
        )
        cube_root = mean_squared_t(self.moments, batch) ** (1 / 3)
        return (cube_root - 1 + variance) / math.sqrt(variance)

    def add(self, batch: Moments, calibrate: bool = True) -> None:
        """Adds a batch. With `calibrate`, it also updates the variance that `z_score` uses.

        Only a whole batch that passed the test should be used for that estimate.
        """
        if calibrate and self.batches > 1:  # The first batch may hold rows of the previous task.
            # A slow drift must not count as noise. During one, the previous batch is nearer.
            nearer = min(
                mean_squared_t(self._last_batch, batch), mean_squared_t(self.moments, batch)
            )
            self._squared_errors += (nearer - 1) ** 2
            self._test_count += 1
        self.moments = self.moments.plus(batch)
        self._last_batch = batch
        self.batches += 1


def mean_squared_t(first: Moments, second: Moments) -> float:
    """Returns the mean squared t statistic of the columns. It is about 1 if the means are equal."""
    pooled = first.rows * first.variance + second.rows * second.variance
    pooled /= max(first.rows + second.rows - 2, 1)
    weights = 1 / add_variance_floor(pooled)
    expected = max(float(pooled @ weights), 1) * (1 / first.rows + 1 / second.rows)
    return float((first.mean - second.mean) ** 2 @ weights / expected)


def diagonal_log_density(x: Doubles, means: Doubles, variances: Doubles) -> Doubles:
    """Returns the log densities of diagonal Gaussians as (rows, Gaussians), up to a constant."""
    constant = (means**2 / variances + np.log(variances)).sum(1)
    return x @ (means / variances).T - (x**2 @ (1 / variances).T + constant) / 2


def add_variance_floor(variance: Doubles) -> Doubles:
    """Returns the variances plus a small floor, so that it is safe to divide by them."""
    varying = variance[variance > 0]
    return variance + (VARIANCE_FLOOR * np.median(varying) if len(varying) else 1e-12)
