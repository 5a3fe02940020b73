"""Shrinks maps, so that a probe or a picture of them is quick."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

SIDE = 4


def pooled_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """What `pooled` makes of a row's shape."""
    return (shape[0], *(min(size, SIDE) for size in shape[1:]))


def pooled(x: NDArray[Any]) -> NDArray[Any]:
    """The means of a grid of patches. Vectors stay as they are."""
    for axis in range(2, x.ndim):
        patches = np.array_split(x, min(x.shape[axis], SIDE), axis)
        x = np.stack([patch.mean(axis) for patch in patches], axis)
    return x
