"""Resizes and crops images as the user asked, with torchvision's own functions."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from torchvision.transforms import InterpolationMode, functional

from stream_store._util.errors import StreamStoreError
from stream_store.prepare.encoders.preprocessing import Preprocessing, height_and_width
from stream_store.prepare.sources.images import as_image


def resample(options: Preprocessing, own: int) -> int:
    """Pillow's number for the interpolation, given the model's own."""
    return Image.Resampling[options.interpolation.upper()].value if options.interpolation else own


class Framing:
    """From an item to (height, width, 3) bytes. `needed` is the one size that the model takes."""

    def __init__(
        self, options: Preprocessing, own_resample: int, model: str, needed: tuple[int, int] | None
    ) -> None:
        assert options.resize is not None
        self._resize, self._crop = options.resize, options.crop
        self._mode = InterpolationMode[Image.Resampling(resample(options, own_resample)).name]
        self._model, self._needed = model, needed
        self._check(height_and_width(self._crop or self._resize))

    def __call__(self, item: Any) -> NDArray[np.uint8]:
        image = as_image(item, max(height_and_width(self._resize)))
        image = functional.resize(image, self._resize, self._mode)
        if self._crop:
            image = functional.center_crop(image, self._crop)
        self._check((image.height, image.width))  # resizing the shorter side keeps proportions
        return np.array(image)

    def _check(self, size: tuple[int, int]) -> None:
        if self._needed and size != self._needed:
            height, width = self._needed
            raise StreamStoreError(
                f"{self._model} needs images of {height}x{width}, and these options give "
                f"{size[0]}x{size[1]}. Set crop={height},{width} or resize={height},{width}."
            )
