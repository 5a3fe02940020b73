"""The Stream paper's grid rotation."""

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
            return Gather(cells=_rotated_grid(shape[1], shape[2], self.value))
        side = math.isqrt(shape[0] - 1) + 1
        sources = _rotated_grid(side, side, self.value)[: shape[0]]
        sources[sources >= shape[0]] = -1  # the padding is zeros
        return Gather(cells=sources)


def _rotated_grid(height: int, width: int, degrees: int) -> Indices:
    """The cell that each cell comes from after a counter-clockwise turn, or -1 from outside.

    Some cells land exactly between two others. To round those as torchvision does, this works in
    float32 on coordinates scaled to [-1, 1].
    """
    single = np.float32
    cos, sin = single(math.cos(math.radians(degrees))), single(math.sin(math.radians(degrees)))
    x = np.arange(width, dtype=single) - single((width - 1) / 2)
    y = np.arange(height, dtype=single)[:, None] - single((height - 1) / 2)

    def nearest(along_x: Any, along_y: Any, size: int) -> Indices:
        half = single(size / 2)
        scaled = x * (along_x / half) + y * (along_y / half)
        return np.rint((scaled + single(1)) * half - single(0.5)).astype(np.int64)

    column, row = nearest(cos, -sin, width), nearest(sin, cos, height)
    inside = (column >= 0) & (column < width) & (row >= 0) & (row < height)
    return np.where(inside, row * width + column, -1).ravel()
