"""Encoders that have no model."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from stream_store.prepare.sources.images import resized
from stream_store.store.reader import Features


def small_grey(item: Any) -> NDArray[np.uint8]:
    if isinstance(item, np.ndarray) and item.shape == (28, 28):
        return item
    return np.asarray(Image.fromarray(resized(item, (28, 28))).convert("L"))


class Raw:
    """Features that are ready as they come."""

    def __init__(self) -> None:
        self.facts: dict[str, Any] = {}

    def prepare(self, items: Sequence[Any]) -> Sequence[Any]:
        return items

    def encode(self, inputs: Sequence[Any], advance: Callable[[int], object] = int) -> Features:
        advance(len(inputs))
        return np.stack(inputs)


class Pixels(Raw):
    """28x28 greyscale pixels, flattened and normalised with MNIST's statistics."""

    def __init__(self) -> None:
        self.facts = {
            "preprocessing": "bilinear to 28x28, greyscale, mean 0.1307, deviation 0.3081"
        }

    def prepare(self, items: Sequence[Any]) -> Sequence[Any]:
        grey = np.stack([small_grey(item).ravel() for item in items]).astype(np.float32)
        return list((grey / 255 - 0.1307) / 0.3081)
