"""Encoders that have no model."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from stream_store.prepare.encoders.base import Encoder, EncoderSettings, Target
from stream_store.prepare.sources.base import Content
from stream_store.prepare.sources.images import small_grey
from stream_store.store.reader import Features


class Raw:
    """Features that are ready as they come."""

    notes: Sequence[str] = ()

    def __init__(self) -> None:
        self.metadata: dict[str, Any] = {}

    def prepare(self, items: Sequence[Any]) -> Sequence[Any]:
        """The items as they are."""
        return items

    def encode(self, inputs: Sequence[Any], advance: Callable[[int], object] = int) -> Features:
        """The inputs as one array."""
        advance(len(inputs))
        return np.stack(inputs)


class Pixels(Raw):
    """28x28 greyscale pixels, flattened and normalised with MNIST's statistics."""

    def __init__(self) -> None:
        self.metadata = {
            "preprocessing": "bilinear to 28x28, greyscale, mean 0.1307, deviation 0.3081"
        }

    def prepare(self, items: Sequence[Any]) -> Sequence[Any]:
        grey = np.stack([small_grey(item).ravel() for item in items]).astype(np.float32)
        return list((grey / 255 - 0.1307) / 0.3081)


class RawSettings(EncoderSettings):
    """Keeps ready features."""

    reads: ClassVar[tuple[Content, ...]] = ("features",)
    worth_reusing: ClassVar[bool] = False

    def load(self, target: Target) -> Encoder:
        return Raw()


class PixelsSettings(EncoderSettings):
    """Small greyscale pixels."""

    def load(self, target: Target) -> Encoder:
        return Pixels()
