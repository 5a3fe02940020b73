"""Normalises images on the device, so that they are copied there as bytes instead of floats.

That makes the copy a quarter of the size.
"""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray


def example_image() -> NDArray[np.uint8]:
    """Returns a small image of noise, on which a model is inspected while it is loaded."""
    return np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)


class Normalise(torch.nn.Module):
    """Maps (rows, height, width, channels) uint8 to normalised (rows, channels, height, width)."""

    scale: torch.Tensor
    shift: torch.Tensor

    def __init__(self, mean: Sequence[float], deviation: Sequence[float]) -> None:
        super().__init__()
        means = torch.tensor(mean).view(-1, 1, 1)
        deviations = torch.tensor(deviation).view(-1, 1, 1)
        self.register_buffer("scale", 1 / (255 * deviations))
        self.register_buffer("shift", -means / deviations)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        planes = pixels.permute(0, 3, 1, 2).contiguous()
        return torch.addcmul(self.shift, planes.to(self.scale.dtype), self.scale)
