"""Resizes and crops images with Pillow. Worker processes import this module, so it avoids torch."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from stream_store._util.errors import StreamStoreError
from stream_store.prepare.encoders.preprocessing import Preprocessing, height_and_width
from stream_store.prepare.sources.images import as_image, resized
from stream_store.prepare.sources.items import MapOverItems

Shape = tuple[int, int]  # An image's height and width.


def choose_resample(options: Preprocessing, default: int) -> int:
    """Returns Pillow's number for the interpolation to use, given the model's default."""
    if options.interpolation:
        return Image.Resampling[options.interpolation.upper()].value
    return int(default)


@dataclass(frozen=True)
class ResizeAndCrop:
    """Turns an item into (height, width, 3) bytes, as torchvision's Resize and CenterCrop would.

    Attributes:
        resize: The length of the shorter side, or a height and a width.
        crop: The size of the centre that is kept. It must fit into the resized image.
        resample: Pillow's number for the interpolation.
        final_side: Decides how far a large JPEG may be reduced while it is decoded.
        model: The model's name, for messages.
        required_size: The height and width that the model needs, if it takes only one size.
    """

    resize: int | Shape
    crop: int | Shape | None
    resample: int
    final_side: int
    model: str = ""
    required_size: Shape | None = None

    @classmethod
    def of(
        cls, options: Preprocessing, default_resample: int, model: str, required_size: Shape | None
    ) -> Self:
        """Returns the user's resize and crop, or raises an error if the model cannot take them."""
        assert options.resize is not None
        side = max(height_and_width(options.resize))
        mode = choose_resample(options, default_resample)
        transform = cls(options.resize, options.crop, mode, side, model, required_size)
        transform._check_size(height_and_width(options.crop or options.resize))
        return transform

    def __call__(self, item: Any) -> NDArray[np.uint8]:
        image = as_image(item, self.final_side)
        if isinstance(self.resize, int):
            shorter = min(image.size)
            width, height = (int(self.resize * side / shorter) for side in image.size)
        else:
            height, width = self.resize
        image = image.resize((width, height), self.resample)
        if self.crop:
            crop_height, crop_width = height_and_width(self.crop)
            top, left = round((height - crop_height) / 2), round((width - crop_width) / 2)
            image = image.crop((left, top, left + crop_width, top + crop_height))
        # Resizing the shorter side keeps proportions, so the size depends on the image.
        self._check_size((image.height, image.width))
        return np.asarray(image)

    def _check_size(self, size: Shape) -> None:
        if self.required_size and size != self.required_size:
            height, width = self.required_size
            raise StreamStoreError(
                f"{self.model} needs images of {height}x{width}, and these options give "
                f"{size[0]}x{size[1]}. Set crop={height},{width} or resize={height},{width}."
            )


def make_resizer(
    options: Preprocessing,
    default_size: Shape,
    default_resample: int,
    model: str,
    required_size: Shape | None,
) -> MapOverItems:
    """Returns the `prepare` of a model that by default only resizes to `default_size`.

    Args:
        options: What the user chose.
        default_size: The model's default height and width.
        default_resample: The model's default interpolation.
        model: The model's name, for messages.
        required_size: The height and width that the model needs, if it takes only one size.
    """
    if options.resize:
        return MapOverItems(ResizeAndCrop.of(options, default_resample, model, required_size))
    resample = choose_resample(options, default_resample)
    return MapOverItems(partial(resized, size=default_size[::-1], resample=resample))
