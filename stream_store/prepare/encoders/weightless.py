"""Encoders that have no model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from stream_store.store.reader import Features


def small_grey(image: Image.Image) -> NDArray[np.uint8]:
    return np.asarray(image.resize((28, 28), Image.Resampling.BILINEAR).convert("L"))


class Pixels:
    """28x28 greyscale pixels, flattened and normalised with MNIST's statistics."""

    chunk_rows = 1024
    prepare = staticmethod(small_grey)

    def __init__(self) -> None:
        self.facts: dict[str, Any] = {
            "preprocessing": "bilinear to 28x28, greyscale, mean 0.1307, deviation 0.3081"
        }

    def encode(self, inputs: Sequence[Any]) -> Features:
        grey = np.stack(inputs).reshape(len(inputs), -1).astype(np.float32)
        return np.asarray((grey / 255 - 0.1307) / 0.3081, np.float32)


class Raw:
    """Features that are ready as they come."""

    chunk_rows = 1024

    def __init__(self) -> None:
        self.facts: dict[str, Any] = {}

    def prepare(self, item: Any) -> Any:
        return item

    def encode(self, inputs: Sequence[Any]) -> Features:
        return np.stack(inputs)
