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
from stream_store.prepare.sources.items import EachItem


def resample(options: Preprocessing, own: int) -> int:
    """Returns Pillow's number for the interpolation to use, given the model's own."""
    if options.interpolation:
        return Image.Resampling[options.interpolation.upper()].value
    return int(own)


@dataclass(frozen=True)
class Framing:
    """Turns an item into (height, width, 3) bytes, as torchvision's Resize and CenterCrop would.

    Attributes:
        resize: The length of the shorter side, or a height and a width.
        crop: The size of the centre that is kept. It must fit into the resized image.
        resample: Pillow's number for the interpolation.
        final_side: Decides how far a large JPEG may be reduced while it is decoded.
        model: The model's name, for messages.
        needed: The height and width that the model needs, if it takes only one size.
    """

    resize: int | tuple[int, int]
    crop: int | tuple[int, int] | None
    resample: int
    final_side: int
    model: str = ""
    needed: tuple[int, int] | None = None

    @classmethod
    def of(
        cls, options: Preprocessing, own_resample: int, model: str, needed: tuple[int, int] | None
    ) -> Self:
        """Returns the framing that the user chose, or refuses one that the model cannot take."""
        assert options.resize is not None
        side, mode = max(height_and_width(options.resize)), resample(options, own_resample)
        framing = cls(options.resize, options.crop, mode, side, model, needed)
        framing._check(height_and_width(options.crop or options.resize))
        return framing

    def __call__(self, item: Any) -> NDArray[np.uint8]:
        image = as_image(item, self.final_side)
        if isinstance(self.resize, int):
            shorter = min(image.size)
            width, height = (int(self.resize * side / shorter) for side in image.size)
        else:
            height, width = self.resize
        image = image.resize((width, height), self.resample)
        if self.crop:
            kept_height, kept_width = height_and_width(self.crop)
            top, left = round((height - kept_height) / 2), round((width - kept_width) / 2)
            image = image.crop((left, top, left + kept_width, top + kept_height))
        self._check((image.height, image.width))  # Resizing the shorter side keeps proportions.
        return np.asarray(image)

    def _check(self, size: tuple[int, int]) -> None:
        if self.needed and size != self.needed:
            height, width = self.needed
            raise StreamStoreError(
                f"{self.model} needs images of {height}x{width}, and these options give "
                f"{size[0]}x{size[1]}. Set crop={height},{width} or resize={height},{width}."
            )


def resizing(
    options: Preprocessing,
    own_size: tuple[int, int],
    own_resample: int,
    model: str,
    needed: tuple[int, int] | None,
) -> EachItem:
    """Returns the `prepare` of a model that by default only resizes to `own_size`.

    Args:
        options: What the user chose.
        own_size: The model's own height and width.
        own_resample: The model's own interpolation.
        model: The model's name, for messages.
        needed: The height and width that the model needs, if it takes only one size.
    """
    if options.resize:
        return EachItem(Framing.of(options, own_resample, model, needed))
    return EachItem(partial(resized, size=own_size[::-1], resample=resample(options, own_resample)))
