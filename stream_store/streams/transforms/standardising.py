"""Gives a feature set zero means and unit variances, or no covariance either.

Results are the same to the last bit on every machine, so that a seed and a lock file pin them. A
matrix product alone would not be: libraries add its terms in different orders. So products are
taken between whole numbers, small enough for double precision to hold every partial sum.
"""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128

from stream_store.store.reader import Features
from stream_store.streams.transforms.base import Batch, Operation

Doubles = NDArray[np.float64]
Blocks = Callable[[], Iterable[Features]]  # gives the training rows, in blocks of a fixed size

MAX_WHITENED = 2048  # columns or channels; fitting takes their cube
STEP_BITS, RANGE_BITS = 12, 11  # standardised values are rounded to 2**-12, and kept within 2**11
MIN_SHRINKAGE = 1e-6
MAX_ITERATIONS, CONVERGED = 50, 1e-5


class Standardise(Operation):
    """Each value less its mean, over its deviation. One that never varied is only centred."""

    def __init__(self, blocks: Blocks) -> None:
        total: Any = 0.0
        squares: Any = 0.0
        rows, origin = 0, None
        for x in blocks():
            origin = x[0].astype(np.float64) if origin is None else origin  # so constants are 0
            moved = x - origin
            rows, total = rows + len(x), total + _row_by_row(moved)
            squares = squares + _row_by_row(moved * moved)
        mean = total / rows
        deviation = np.sqrt(np.maximum(squares / rows - mean * mean, 0)).astype(np.float32)
        self.mean = (origin + mean).astype(np.float32)
        self.rest = ((origin - self.mean) + mean).astype(np.float32)  # what rounding left of it
        self.deviation = np.where(deviation > 0, deviation, np.float32(1))

    def apply(self, x: Batch) -> Batch:
        x -= self.mean
        x -= self.rest
        x /= self.deviation
        return x

    def digest(self) -> str:
        """A hash of all that was fitted."""
        content = xxh3_128()
        for value in vars(self).values():
            content.update(np.ascontiguousarray(value).data)
        return content.hexdigest()


class Whiten(Standardise):
    """Then removes their correlations, changing each column least (ZCA). For numpy alone.

    A map's channels are whitened, with each cell as a row.
    """

    def __init__(self, blocks: Blocks) -> None:
        super().__init__(blocks)
        rows, products = 0, np.zeros((len(self.mean), len(self.mean)))
        for x in blocks():
            whole = self._whole_numbers(x)
            rows, products = rows + len(whole), products + whole.T @ whole
        correlations = products / (rows * 4.0**STEP_BITS)
        np.fill_diagonal(correlations, 1)  # of a column that never varied, too
        matrix = _inverse_root(_shrunk(correlations, rows))
        # Shrinkage leaves variances below 1, by which a permutation could still be told.
        matrix /= np.sqrt(_row_by_row(matrix * _product(correlations, matrix)))
        spare_bits = 53 - STEP_BITS - RANGE_BITS - (len(matrix) - 1).bit_length()
        self.matrix = _rounded(matrix, spare_bits) / 2**STEP_BITS

    def apply(self, x: Batch) -> Batch:
        white = (self._whole_numbers(x) @ self.matrix + 0.0).astype(np.float32)  # + 0.0: no -0.0
        cells_first = white.reshape(len(x), *x.shape[2:], x.shape[1])
        return np.ascontiguousarray(np.moveaxis(cells_first, -1, 1))

    def _whole_numbers(self, x: Features) -> Doubles:
        standard = np.moveaxis(super().apply(x), 1, -1).reshape(-1, x.shape[1])
        kept = standard.clip(-(2**RANGE_BITS), 2**RANGE_BITS)
        return np.rint(kept * 2**STEP_BITS).astype(np.float64)


def _row_by_row(values: Doubles) -> Doubles:
    """The sum of the rows in one fixed order, which `sum` does not promise."""
    total = np.zeros(values.shape[1:])
    for row in values:
        total += row
    return total


def _shrunk(correlations: Doubles, rows: int) -> Doubles:
    """Drawn towards the identity, or directions that few rows lack would be blown up in testing.

    The amount is the oracle approximating shrinkage of Chen and others (2010), or (columns /
    rows)² if that is less: nearly nothing, once rows far outnumber columns.
    """
    width = len(correlations)
    squares = math.fsum(_row_by_row(correlations * correlations))
    oracle = (squares + width * width) / ((rows + 1) * (squares - width) or 1)
    share = max(min(oracle, width * width / (rows * rows), 1), MIN_SHRINKAGE)
    return (1 - share) * correlations + share * np.eye(width)


def _inverse_root(matrix: Doubles) -> Doubles:
    """By the Newton-Schulz iteration, which needs only products. LAPACK's last bits vary."""
    norm, identity = math.sqrt(math.fsum(_row_by_row(matrix * matrix))), np.eye(len(matrix))
    root, inverse = matrix / norm, identity
    for _ in range(MAX_ITERATIONS):
        error = identity - _product(inverse, root)
        if np.abs(error).max() < CONVERGED:
            break
        step = identity + error / 2
        root, inverse = _product(root, step), _product(step, inverse)
    return inverse / math.sqrt(norm)


def _product(first: Doubles, second: Doubles) -> Doubles:
    """To about 40 bits, from three exact products of the matrices' upper and lower digits."""
    bits = (53 - (len(first) - 1).bit_length()) // 2
    a, b = _rounded(first, bits), _rounded(second, bits)
    return a @ b + (a @ _rounded(second - b, bits) + _rounded(first - a, bits) @ b)


def _rounded(values: Doubles, bits: int) -> Doubles:
    """Whole numbers of up to so many bits, times one power of two, which changes no digit."""
    unit = math.ldexp(1, math.frexp(np.abs(values).max())[1] - bits)
    return np.rint(values / unit) * unit + 0.0
