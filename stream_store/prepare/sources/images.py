"""Turns pixels and image files into PIL images."""

import io
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from stream_store.errors import StreamStoreError
from stream_store.prepare.sources.base import Rows

if TYPE_CHECKING:
    from PIL.Image import Image


def pixel_rows(pixels: NDArray[Any], labels: Iterable[int]) -> Rows:
    """`pixels` is uint8: (rows, height, width) or (rows, height, width, 3)."""
    from PIL import Image

    rows = Rows.of(labels, lambda row: Image.fromarray(pixels[row]))
    if len(rows.labels) != len(pixels):
        raise ValueError(f"there are {len(pixels)} images but {len(rows.labels)} labels")
    return rows


def decode(content: bytes, name: str) -> "Image":
    from PIL import Image

    try:
        return Image.open(io.BytesIO(content)).convert("RGB")
    except OSError as error:
        raise StreamStoreError(f"cannot read the image {name}: {error}") from None
