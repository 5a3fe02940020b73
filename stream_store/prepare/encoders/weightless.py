"""Encoders that have no model."""

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import numpy as np

from stream_store.prepare.encoders.base import EncoderSettings, Target
from stream_store.prepare.encoders.interface import Advance, Encoder
from stream_store.prepare.sources.base import Content
from stream_store.prepare.sources.images import grey_28x28_pixels
from stream_store.store.reader import Features


class Raw(Encoder):
    """Passes precomputed features through unchanged."""

    chunk_rows = 256

    def __init__(self) -> None:
        self.metadata = {}
        self.prepare = list

    def encode(self, inputs: Iterable[Any], advance: Advance = int) -> Features:
        features = np.stack(list(inputs))
        advance(len(features))
        return features


class Pixels(Raw):
    """Gives 28x28 greyscale pixels, flattened and normalised with MNIST's statistics."""

    def __init__(self) -> None:
        self.metadata = {
            "preprocessing": "bilinear to 28x28, greyscale, mean 0.1307, deviation 0.3081"
        }
        self.prepare = _normalised_pixels


def _normalised_pixels(items: Sequence[Any]) -> list[Any]:
    grey = np.stack([grey_28x28_pixels(item).ravel() for item in items]).astype(np.float32)
    return list((grey / 255 - 0.1307) / 0.3081)


class RawSettings(EncoderSettings):
    """Stores precomputed features unchanged."""

    reads: ClassVar[tuple[Content, ...]] = ("features",)
    worth_reusing: ClassVar[bool] = False

    def load(self, target: Target) -> Encoder:
        return Raw()


class PixelsSettings(EncoderSettings):
    """Stores 28x28 greyscale pixels."""

    def load(self, target: Target) -> Encoder:
        return Pixels()
