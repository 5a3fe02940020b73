"""28x28 greyscale pixels, flattened and normalised with MNIST's statistics."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from stream_store.store.reader import Features

MEAN, DEVIATION = np.float32(0.1307), np.float32(0.3081)


class Pixels:
    chunk_rows = 256

    def __init__(self) -> None:
        self.facts: dict[str, Any] = {
            "preprocessing": "bilinear to 28x28, greyscale, mean 0.1307, deviation 0.3081"
        }

    def encode(self, items: Sequence[Image.Image]) -> Features:
        small = [image.resize((28, 28), Image.Resampling.BILINEAR).convert("L") for image in items]
        grey = np.stack([np.asarray(image).ravel() for image in small]).astype(np.float32)
        return ((grey / 255 - MEAN) / DEVIATION).astype(np.float32, copy=False)
