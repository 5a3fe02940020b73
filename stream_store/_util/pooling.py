"""Shrinks feature maps by average pooling, so that probes and pictures of them are fast."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

SIDE = 4


def pooled_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Returns the shape of a row after `pooled`."""
    return (shape[0], *(min(size, SIDE) for size in shape[1:]))


def pooled(x: NDArray[Any]) -> NDArray[Any]:
    """Averages each feature map down to at most 4x4 values. Vectors are returned unchanged."""
    for axis in range(2, x.ndim):
        patches = np.array_split(x, min(x.shape[axis], SIDE), axis)
        x = np.stack([patch.mean(axis) for patch in patches], axis)
    return x
