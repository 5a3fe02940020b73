"""Checks the inputs and labels that a user passes to a classifier, and converts them to items."""

import io
import os
from collections.abc import Iterable, Mapping, Sequence, Set
from pathlib import Path
from typing import Any

import numpy as np

from stream_store._util.devices import to_host
from stream_store._util.errors import StreamStoreError, first_line, require_pipeline
from stream_store.prepare.sources.audio import AUDIO_NAME, AudioFile
from stream_store.prepare.sources.base import Content
from stream_store.prepare.sources.file_references import DiskFile
from stream_store.prepare.sources.images import IMAGE_NAME, ImageFile, as_rgb
from stream_store.prepare.sources.items import MediaFile
from stream_store.prepare.user_data.labels import label_text
from stream_store.prepare.user_data.table_features import encode_like
from stream_store.store.reader import Features

Label = str | int | float | bool
_EXPECTED = {
    "texts": "a text",
    "images": "a path, a PIL image, or a uint8 array of (height, width) or (height, width, 3)",
    "audio": "a path, or a pair of samples and their rate in Hz",
}


def as_rows(inputs: Any) -> Sequence[Any]:
    """Returns the inputs as an array or a list, with one entry for each input."""
    if isinstance(inputs, str | bytes | os.PathLike | Mapping | Set) or not (
        isinstance(inputs, Iterable)
    ):
        raise StreamStoreError(
            f"give a list of inputs, even for only one; got a {type(inputs).__name__}."
        )
    if hasattr(inputs, "toarray"):  # It is a sparse matrix.
        return inputs.toarray()
    if not hasattr(inputs, "__array__"):
        return list(inputs)
    rows: Any = np.asarray(to_host(inputs))
    is_text_column = rows.ndim == 2 and rows.shape[1] == 1 and rows.dtype.kind in "OUT"
    return rows[:, 0] if is_text_column else rows


def content_of(first: Any, reads: Sequence[Content]) -> Content:
    """Returns what the inputs are, given the first of them and what the encoder may read."""
    if len(reads) == 1:
        return reads[0]
    if isinstance(first, str | os.PathLike):
        name = os.fspath(first)
        is_file = not isinstance(first, str) or os.path.isfile(name)  # noqa: PTH113 (any text)
        if is_file and AUDIO_NAME.search(name):
            return "audio"
        is_image = is_file and (IMAGE_NAME.search(name) or not isinstance(first, str))
        return "images" if is_image else "texts"
    if _is_clip(first):
        return "audio"
    return "images" if _is_pil_image(first) or _is_pixels(first) else "features"


def as_items(rows: Sequence[Any], content: Content) -> Sequence[Any]:
    """Converts each input to the item that an encoder takes."""
    if content == "features":
        return _as_features(rows)
    if (
        content == "images"
        and isinstance(rows, np.ndarray)
        and rows.shape[2:] in ((1,), (3,), (4,))
    ):
        raise StreamStoreError(
            f"an array of shape {rows.shape} is one image. Give a list, even of only one input."
        )
    items = [_as_item(row, content) for row in rows]
    for index, item in enumerate(items):
        if item is None:
            raise StreamStoreError(
                f"input {index} (counting from 0) is a {type(rows[index]).__name__}, but each "
                f"input of this classifier must be {_EXPECTED[content]}."
            )
    return items


def as_labels(given: Any) -> list[Label]:
    """Returns labels as Python values. They must be all texts, or all whole numbers."""
    if given is None or isinstance(given, str | Mapping | Set) or not isinstance(given, Iterable):
        raise StreamStoreError("give a list with one label for each input.")
    values = np.asarray(to_host(given) if hasattr(given, "__array__") else list(given), object)
    if values.ndim > 1 and values.shape[1:] != (1,):
        raise StreamStoreError(f"give one label for each input; got shape {values.shape}.")
    labels = [each.item() if hasattr(each, "item") else each for each in values.ravel()]
    for index, label in enumerate(labels):
        is_whole = isinstance(label, int) or (isinstance(label, float) and label.is_integer())
        if not is_whole and not isinstance(label, str):
            raise StreamStoreError(
                f"label {index} (counting from 0) is {label!r}. Labels are texts or whole numbers."
            )
    return labels


def encode_frame(
    frame: Any, columns: Sequence[Mapping[str, Any]], reading: Mapping[str, Any]
) -> Features:
    """Returns a data frame's features, with its words made one-hot as in the training table."""
    cells, is_numeric = np.asarray(frame, object), np.array(["mean" in each for each in columns])
    numbers = _as_features(cells[:, is_numeric]) if is_numeric.any() else cells[:, :0].astype(float)
    if np.isnan(numbers).any() and not reading.get("missing"):
        raise StreamStoreError("a number is missing, and the training data had no `missing`.")
    words = (tuple(map(label_text, row)) for row in cells[:, ~is_numeric])
    items = list(zip(numbers, words, strict=True))
    return encode_like(columns, items, bool(reading.get("keep_case")))


def _as_features(rows: Any) -> Any:
    try:
        with np.errstate(over="ignore"):
            x: Features = np.asarray(rows, np.float32)
    except (TypeError, ValueError) as error:
        raise StreamStoreError(
            f"the inputs are not rows of numbers of one length: {first_line(error)}. Texts, images "
            'and clips need an encoder, such as encoder="minilm" or encoder="vit".'
        ) from None
    if len(x) and (x.ndim not in (2, 4) or not x.size):
        raise StreamStoreError(
            f"the inputs have shape {x.shape}. Features are (rows, columns), even for one row, or "
            "(rows, channels, height, width)."
        )
    return x


def _as_item(row: Any, content: Content) -> Any:
    """Returns an input's item, or None if it is not of this content."""
    if content == "texts":
        return row.replace("\r\n", "\n") if isinstance(row, str) else None
    if isinstance(row, MediaFile):
        return row
    if isinstance(row, str | os.PathLike):
        path = str(Path(row).expanduser())
        return (ImageFile if content == "images" else AudioFile)(path, DiskFile(path))
    if content == "audio":
        return _clip_file(*row) if _is_clip(row) else None
    if _is_pil_image(row):
        from PIL import ImageOps

        return np.asarray(as_rgb(ImageOps.exif_transpose(row)))
    return row if _is_pixels(row) else None


def _is_pil_image(row: Any) -> bool:
    return hasattr(row, "getbands")


def _is_pixels(row: Any) -> bool:
    is_bytes = isinstance(row, np.ndarray) and row.dtype == np.uint8
    return is_bytes and row.ndim >= 2 and row.shape[2:] in ((), (3,))


def _is_clip(row: Any) -> bool:
    is_pair = isinstance(row, tuple | list) and len(row) == 2
    return is_pair and np.ndim(row[0]) in (1, 2) and isinstance(row[1], int | np.integer)


def _clip_file(samples: Any, rate: int) -> AudioFile:
    """Wraps samples as a WAV file, so that they are mixed and resampled as a stored clip was."""
    require_pipeline("soundfile")
    import soundfile

    content, values = io.BytesIO(), np.asarray(to_host(samples))
    if values.ndim == 2 and len(values) < values.shape[1]:  # The channels come first.
        values = values.T
    try:
        subtype = "FLOAT" if values.dtype.kind == "f" else "PCM_32"
        soundfile.write(content, values, int(rate), subtype, format="WAV")
    except (soundfile.LibsndfileError, ValueError) as error:
        raise StreamStoreError(f"cannot read a clip's samples: {first_line(error)}") from None
    return AudioFile.of("that was given as samples", content.getvalue())
