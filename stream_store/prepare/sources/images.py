"""Turns pixels and image files into 8-bit PIL images, as a viewer would show them."""

import io
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from stream_store.prepare.sources.base import Rows
from stream_store.prepare.sources.items import MediaFile, UnreadableFile

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_PIXELS = 250_000_000  # the largest phone cameras give 200 million
# Named, because Pillow would otherwise hand PostScript to an interpreter.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF")
# The last few cannot be decoded, but are photos all the same, and must not go missing in silence.
IMAGE_NAME = re.compile(
    r"(?i)\.(jpe?g|jpe|jfif|png|webp|bmp|gif|tiff?|p[pgb]m|avif|hei[cf]|dng|cr[23]|nef|arw|jxl|jp2)$"
)
# A JPEG is decoded at no less than six times ViT's input, or the model's if that is larger.
# At four times, ViT's features fell below a cosine of 0.9999 with the full decoding's.
DECODE_MARGIN, MIN_INPUT_SIDE = 6, 224
_ORIENTATION = 0x0112
_TURNS = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_270",
    7: "TRANSVERSE",
    8: "ROTATE_90",
}


class UnreadableImage(UnreadableFile):
    """An image that cannot be read or decoded, and the reason."""

    noun = "image"


class ImageFile(MediaFile):
    """An image, which is decoded by the worker that resizes it."""

    __slots__ = ()
    error = UnreadableImage

    def check(self) -> None:
        with _opened(self.read(), self.name) as image:
            image.draft(None, (1, 1))  # A JPEG is then decoded at an eighth of its size.
            image.load()
            as_rgb(image)


def pixel_rows(
    pixels: NDArray[Any], labels: Iterable[int], domains: Iterable[int] | None = None
) -> Rows:
    """`pixels` is uint8: (rows, height, width) or (rows, height, width, 3)."""
    rows = Rows.of(labels, pixels.__getitem__, domains)
    if len(rows.labels) != len(pixels):
        raise ValueError(f"there are {len(pixels)} images but {len(rows.labels)} labels")
    return rows


def as_image(item: ImageFile | NDArray[Any], final_side: int | None = None) -> "Image":
    """An RGB image. Saying how small it will be made lets a large JPEG be decoded smaller."""
    from PIL import Image

    if isinstance(item, ImageFile):
        at_least = final_side and max(final_side, MIN_INPUT_SIDE) * DECODE_MARGIN
        return decode(item.read(), item.name, at_least)
    return Image.fromarray(item).convert("RGB")


def full_size_pixels(item: ImageFile | NDArray[Any]) -> NDArray[Any]:
    """Returns an image's (height, width, 3) bytes at its own size."""
    return np.asarray(as_image(item))


def resized(
    item: ImageFile | NDArray[Any], size: tuple[int, int], resample: int = 2
) -> NDArray[Any]:
    """(height, width, 3) bytes. `resample` is Pillow's; 2 is bilinear."""
    if isinstance(item, np.ndarray) and item.shape == (size[1], size[0], 3):
        return item
    return np.asarray(as_image(item, max(size)).resize(size, resample))


def small_grey(item: ImageFile | NDArray[Any]) -> NDArray[np.uint8]:
    """28x28 greyscale bytes."""
    from PIL import Image

    if isinstance(item, np.ndarray) and item.shape == (28, 28):
        return item
    return np.asarray(Image.fromarray(resized(item, (28, 28))).convert("L"))


def decode(content: bytes, name: str, at_least: int | None = None) -> "Image":
    """An upright RGB image. With `at_least`, a JPEG may shrink to that many pixels a side."""
    from PIL import Image

    with _opened(content, name) as image:
        for scale in (8, 4, 2) if at_least else ():
            # A side that the scale does not divide would be padded, which shifts the picture.
            if all(side % scale == 0 and side // scale >= (at_least or 0) for side in image.size):
                image.draft(None, (image.width // scale, image.height // scale))
                break
        image.load()
        turn = _turn(image)
        rgb = as_rgb(image)
    return rgb.transpose(Image.Transpose[turn]) if turn else rgb


@contextmanager
def _opened(content: bytes, name: str) -> Iterator["Image"]:
    """Opens an image. Any error while it is opened or decoded becomes an `UnreadableImage`."""
    from PIL import Image, UnidentifiedImageError

    Image.MAX_IMAGE_PIXELS = MAX_PIXELS // 2  # Pillow refuses twice this, before it decodes
    warnings.filterwarnings("ignore", module=r"PIL\.")  # on large images and on broken EXIF
    try:
        yield Image.open(io.BytesIO(content), formats=FORMATS)
    except Image.DecompressionBombError:
        raise UnreadableImage(name, f"it has more than {MAX_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        raise UnreadableImage(name, f"it is not a valid {'/'.join(FORMATS)} file") from None
    except Exception as error:  # Pillow's decoders raise nearly every type on damaged bytes
        raise UnreadableImage(name, str(error)) from None


def _turn(image: "Image") -> str | None:
    try:
        return _TURNS.get(image.getexif().get(_ORIENTATION, 1))
    except Exception:  # broken EXIF says nothing about the pixels
        return None


def as_rgb(image: "Image") -> "Image":
    """8 bits a channel, whatever the mode. Transparency becomes white."""
    from PIL import Image

    if image.mode.startswith(("I", "F")):  # `convert` would clip these at 255
        values = np.array(image, np.float32)
        scale = 255 if image.mode == "F" and values.max() <= 1 else 1
        if image.mode.startswith("I;16") or values.max() > 255:
            values /= 257
        image = Image.fromarray(np.rint(values * scale).clip(0, 255).astype(np.uint8))
    elif image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
