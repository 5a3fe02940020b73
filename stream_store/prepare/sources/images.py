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

MAX_PIXELS = 250_000_000  # The largest phone cameras give 200 million.
# The formats are listed because Pillow would otherwise pass PostScript to an interpreter.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF")
# The last few formats cannot be decoded. They are listed so that they are not silently ignored.
IMAGE_NAME = re.compile(
    r"(?i)\.(jpe?g|jpe|jfif|png|webp|bmp|gif|tiff?|p[pgb]m|avif|hei[cf]|dng|cr[23]|nef|arw|jxl|jp2)$"
)
# A JPEG is decoded to at least six times the input size of ViT, or of the model if that is larger.
# At four times, the cosine similarity of ViT's features to those of a full decoding was < 0.9999.
DECODE_MARGIN = 6
MIN_INPUT_SIDE = 224
_EXIF_ORIENTATION = 0x0112
_EXIF_TRANSPOSES = {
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
        with _open_image(self.read(), self.name) as image:
            image.draft(None, (1, 1))  # A JPEG is then decoded at an eighth of its size.
            image.load()
            as_rgb(image)


def pixel_rows(
    pixels: NDArray[Any], labels: Iterable[int], domains: Iterable[int] | None = None
) -> Rows:
    """Returns rows for uint8 images of shape (rows, height, width) or (rows, height, width, 3)."""
    rows = Rows.of(labels, pixels.__getitem__, domains)
    if len(rows.labels) != len(pixels):
        raise ValueError(f"there are {len(pixels)} images but {len(rows.labels)} labels")
    return rows


def as_image(item: ImageFile | NDArray[Any], final_side: int | None = None) -> "Image":
    """Returns an RGB image. If `final_side` is given, a large JPEG may be decoded smaller."""
    from PIL import Image

    if isinstance(item, ImageFile):
        min_side = max(final_side, MIN_INPUT_SIDE) * DECODE_MARGIN if final_side else None
        return decode(item.read(), item.name, min_side)
    return Image.fromarray(item).convert("RGB")


def full_size_pixels(item: ImageFile | NDArray[Any]) -> NDArray[Any]:
    """Returns an image's (height, width, 3) bytes at its own size."""
    return np.asarray(as_image(item))


def resized(
    item: ImageFile | NDArray[Any], size: tuple[int, int], resample: int = 2
) -> NDArray[Any]:
    """Returns resized (height, width, 3) bytes. `resample` is a Pillow filter; 2 is bilinear."""
    if isinstance(item, np.ndarray) and item.shape == (size[1], size[0], 3):
        return item
    return np.asarray(as_image(item, max(size)).resize(size, resample))


def grey_28x28_pixels(item: ImageFile | NDArray[Any]) -> NDArray[np.uint8]:
    """Returns an image as 28x28 greyscale bytes."""
    from PIL import Image

    if isinstance(item, np.ndarray) and item.shape == (28, 28):
        return item
    return np.asarray(Image.fromarray(resized(item, (28, 28))).convert("L"))


def decode(content: bytes, name: str, min_side: int | None = None) -> "Image":
    """Returns an upright RGB image. With `min_side`, a JPEG may shrink to that size."""
    from PIL import Image

    with _open_image(content, name) as image:
        for scale in (8, 4, 2):
            # A side that the scale does not divide would be padded, which shifts the picture.
            if min_side and all(n % scale == 0 and n // scale >= min_side for n in image.size):
                image.draft(None, (image.width // scale, image.height // scale))
                break
        image.load()
        transpose = _exif_transpose(image)
        rgb = as_rgb(image)
    return rgb.transpose(Image.Transpose[transpose]) if transpose else rgb


@contextmanager
def _open_image(content: bytes, name: str) -> Iterator["Image"]:
    """Opens an image. Any error while it is opened or decoded becomes an `UnreadableImage`."""
    from PIL import Image, UnidentifiedImageError

    Image.MAX_IMAGE_PIXELS = MAX_PIXELS // 2  # Pillow refuses twice this many before decoding.
    warnings.filterwarnings("ignore", module=r"PIL\.")  # It warns of large images and broken EXIF.
    try:
        yield Image.open(io.BytesIO(content), formats=FORMATS)
    except Image.DecompressionBombError:
        raise UnreadableImage(name, f"it has more than {MAX_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        raise UnreadableImage(name, f"it is not a valid {'/'.join(FORMATS)} file") from None
    except Exception as error:  # Pillow's decoders raise almost any type of error on damaged data.
        raise UnreadableImage(name, str(error)) from None


def _exif_transpose(image: "Image") -> str | None:
    try:
        return _EXIF_TRANSPOSES.get(image.getexif().get(_EXIF_ORIENTATION, 1))
    except Exception:  # The pixels may be fine even if the EXIF data is broken.
        return None


def as_rgb(image: "Image") -> "Image":
    """Converts an image of any mode to RGB with 8 bits a channel. Transparency becomes white."""
    from PIL import Image

    if image.mode.startswith(("I", "F")):  # `convert` would clip these modes at 255.
        values = np.array(image, np.float32)
        scale = 255 if image.mode == "F" and values.max() <= 1 else 1
        if image.mode.startswith("I;16") or values.max() > 255:
            values /= 257
        image = Image.fromarray(np.rint(values * scale).clip(0, 255).astype(np.uint8))
    elif image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
