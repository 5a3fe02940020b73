"""Gives a feature set zero means and unit variances, and optionally removes its correlations.

The results are bit-identical on every machine, so that a seed and a lock file determine them. An
ordinary matrix product would not be, because libraries add its terms in different orders. So the
factors are integers that are small enough for float64 to hold every partial sum exactly.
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
BlockReader = Callable[[], Iterable[Features]]  # yields the training rows in blocks of a fixed size

MAX_WHITEN_COLUMNS = 2048  # or channels; the time to fit is cubic in their number
FRACTION_BITS = 12  # before whitening, standardised values are rounded to multiples of 2**-12
INTEGER_BITS = 11  # and they are clipped to a magnitude of 2**11
MIN_SHRINKAGE = 1e-6
MAX_ITERATIONS = 50
TOLERANCE = 1e-5


class Standardise(Operation):
    """Subtracts the mean and divides by the standard deviation. A constant is only centred."""

    def __init__(self, blocks: BlockReader) -> None:
        total: Any = 0.0
        squares: Any = 0.0
        rows = 0
        origin = None  # Subtracting the first row makes a constant column exactly 0.
        for x in blocks():
            origin = x[0].astype(np.float64) if origin is None else origin
            shifted = x - origin
            rows += len(x)
            total = total + _sum_rows(shifted)
            squares = squares + _sum_rows(shifted * shifted)
        mean = total / rows
        deviation = np.sqrt(np.maximum(squares / rows - mean * mean, 0)).astype(np.float32)
        self.mean = (origin + mean).astype(np.float32)
        self.mean_rounding_error = ((origin - self.mean) + mean).astype(np.float32)
        self.deviation = np.where(deviation > 0, deviation, np.float32(1))

    def apply(self, x: Batch) -> Batch:
        x -= self.mean
        x -= self.mean_rounding_error
        x /= self.deviation
        return x

    def digest(self) -> str:
        """Returns a hash of all fitted values. It depends on the order of the attributes."""
        content = xxh3_128()
        for value in vars(self).values():
            content.update(np.ascontiguousarray(value).data)
        return content.hexdigest()


class Whiten(Standardise):
    """Standardises, and then decorrelates with the least change to each column (ZCA whitening).

    It supports only numpy. For feature maps it whitens the channels, and treats each cell as a row.
    """

    def __init__(self, blocks: BlockReader) -> None:
        super().__init__(blocks)
        rows = 0
        products = np.zeros((len(self.mean), len(self.mean)))
        for x in blocks():
            integers = self._to_fixed_point(x)
            rows += len(integers)
            products = products + integers.T @ integers
        correlations = products / (rows * 4.0**FRACTION_BITS)
        np.fill_diagonal(correlations, 1)  # also for constant columns
        matrix = _inverse_sqrt(_shrink(correlations, rows))
        # Shrinkage leaves variances below 1, from which a permutation could still be identified.
        matrix /= np.sqrt(_sum_rows(matrix * _reproducible_matmul(correlations, matrix)))
        spare_bits = 53 - FRACTION_BITS - INTEGER_BITS - (len(matrix) - 1).bit_length()
        self.matrix = _round_to_bits(matrix, spare_bits) / 2**FRACTION_BITS

    def apply(self, x: Batch) -> Batch:
        # Adding 0.0 turns -0.0 into 0.0.
        white = (self._to_fixed_point(x) @ self.matrix + 0.0).astype(np.float32)
        cells_first = white.reshape(len(x), *x.shape[2:], x.shape[1])
        return np.ascontiguousarray(np.moveaxis(cells_first, -1, 1))

    def _to_fixed_point(self, x: Features) -> Doubles:
        """Standardises `x`, and returns it scaled and rounded to integers, with channels last."""
        standard = np.moveaxis(super().apply(x), 1, -1).reshape(-1, x.shape[1])
        clipped = standard.clip(-(2**INTEGER_BITS), 2**INTEGER_BITS)
        return np.rint(clipped * 2**FRACTION_BITS).astype(np.float64)


def _sum_rows(values: Doubles) -> Doubles:
    """Adds up the rows in a fixed order, which `np.sum` does not guarantee."""
    total = np.zeros(values.shape[1:])
    for row in values:
        total += row
    return total


def _shrink(correlations: Doubles, rows: int) -> Doubles:
    """Shrinks a correlation matrix towards the identity.

    Otherwise, directions that a small training set lacks would be greatly amplified in test rows.
    The amount is the oracle approximating shrinkage (OAS) of Chen et al. (2010), or
    (columns / rows)² if that is less. It is nearly zero when there are far more rows than columns.
    """
    width = len(correlations)
    squares = math.fsum(_sum_rows(correlations * correlations))
    oas_shrinkage = (squares + width * width) / ((rows + 1) * (squares - width) or 1)
    share = max(min(oas_shrinkage, width * width / (rows * rows), 1), MIN_SHRINKAGE)
    return (1 - share) * correlations + share * np.eye(width)


def _inverse_sqrt(matrix: Doubles) -> Doubles:
    """Returns the inverse square root by Newton-Schulz iteration. LAPACK's last bits would vary."""
    norm = math.sqrt(math.fsum(_sum_rows(matrix * matrix)))
    identity = np.eye(len(matrix))
    root, inverse = matrix / norm, identity
    for _ in range(MAX_ITERATIONS):
        error = identity - _reproducible_matmul(inverse, root)
        if np.abs(error).max() < TOLERANCE:
            break
        step = identity + error / 2
        root, inverse = _reproducible_matmul(root, step), _reproducible_matmul(step, inverse)
    return inverse / math.sqrt(norm)


def _reproducible_matmul(first: Doubles, second: Doubles) -> Doubles:
    """Multiplies matrices to about 40 bits, using three exact products of high and low bits."""
    bits = (53 - (len(first) - 1).bit_length()) // 2
    a, b = _round_to_bits(first, bits), _round_to_bits(second, bits)
    return a @ b + (a @ _round_to_bits(second - b, bits) + _round_to_bits(first - a, bits) @ b)


def _round_to_bits(values: Doubles, bits: int) -> Doubles:
    """Rounds values to integers of up to `bits` bits, times one shared power of two."""
    unit = math.ldexp(1, math.frexp(np.abs(values).max())[1] - bits)
    return np.rint(values / unit) * unit + 0.0
