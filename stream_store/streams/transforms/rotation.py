"""The Stream paper's grid rotation.

A vector is padded with zeros to a square grid, rotated, and cut to its original length. Its angles
are 5 to 40 degrees in steps of 5. Each channel of a feature map is rotated by 30 to 330 degrees in
steps of 30. The result equals torchvision's `rotate`: counter-clockwise, with the nearest
neighbour, and filled with zeros.
"""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from stream_store._util.seeding import Indices
from stream_store.streams.transforms.base import Operation, Shape, Transform
from stream_store.streams.transforms.gather import Gather


@dataclass(frozen=True, kw_only=True)
class Rotation(Transform):
    """Rotates each channel by `value` degrees. A vector is first padded to a square grid."""

    kind: str = "rotation"
    lossless: bool = field(default=False, repr=False)  # the corners fall off the grid

    def __str__(self) -> str:
        return f"rot-{self.value}"

    def operation(self, shape: Shape) -> Operation:
        if len(shape) > 1:
            return Gather(cells=_rotation_sources(shape[1], shape[2], self.value))
        side = math.isqrt(shape[0] - 1) + 1
        sources = _rotation_sources(side, side, self.value)[: shape[0]]
        sources[sources >= shape[0]] = -1  # the padding is zeros
        return Gather(cells=sources)


def _rotation_sources(height: int, width: int, degrees: int) -> Indices:
    """Returns the source of each cell after a counter-clockwise rotation, or -1 if it is outside.

    Some sources lie exactly between two cells. To round them as torchvision does, this computes in
    float32 on coordinates that are scaled to [-1, 1].
    """
    float32 = np.float32
    cos, sin = float32(math.cos(math.radians(degrees))), float32(math.sin(math.radians(degrees)))
    x = np.arange(width, dtype=float32) - float32((width - 1) / 2)
    y = np.arange(height, dtype=float32)[:, None] - float32((height - 1) / 2)

    def nearest_index(along_x: Any, along_y: Any, size: int) -> Indices:
        half = float32(size / 2)
        scaled = x * (along_x / half) + y * (along_y / half)
        return np.rint((scaled + float32(1)) * half - float32(0.5)).astype(np.int64)

    column, row = nearest_index(cos, -sin, width), nearest_index(sin, cos, height)
    inside = (column >= 0) & (column < width) & (row >= 0) & (row < height)
    return np.where(inside, row * width + column, -1).ravel()
