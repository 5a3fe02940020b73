"""Runs a user's own encoder: a class whose `encode(items)` returns an array of features.

`encode` receives a list of RGB PIL images, texts, clips or arrays. It returns an array or tensor of
shape (items, width) or (items, channels, height, width). It is called from one thread, with torch's
gradients off. The class may also have:

- `reads`: "images", "texts", "audio" or "features", or a list of these. Other data is refused.
- `sample_rate`: the rate of the clips, which are float32 arrays of one channel. By default 16,000.
- `batch_size`: the largest number of items in one call. By default 32.
- An argument `device`, which receives `cpu`, `mps` or `cuda:N`. One copy is made for each GPU.
- Other arguments, which come from `-E KEY=VALUE`, `encoder_options` or `params.yaml`.
"""

import contextlib
import itertools
import operator
import sys
import uuid
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, get_args

import numpy as np
from pydantic import ConfigDict

from stream_store._util import methods
from stream_store._util.errors import StreamStoreError
from stream_store.prepare.encoders.base import EncoderSettings, Target
from stream_store.prepare.encoders.interface import Advance, Encoder
from stream_store.prepare.encoders.registry import ENCODERS
from stream_store.prepare.sources.base import Content
from stream_store.prepare.sources.images import as_image, full_size_pixels
from stream_store.prepare.sources.items import MapOverItems
from stream_store.store.reader import Features

DEFAULT_BATCH_ROWS = 32
FULL_SIZE_CHUNK_ROWS = 4  # One decoded photograph can take 50 MB.
DEFAULT_SAMPLE_RATE = 16_000


class PluginSettings(EncoderSettings):
    """The settings of a user's encoder class.

    The options are passed to the class as arguments, so they are checked only when it is loaded.
    """

    model_config = ConfigDict(extra="allow")

    reads: ClassVar[tuple[Content, ...]] = ()  # The user's class declares this instead.

    precision: Any = None

    def load(self, target: Target) -> Encoder:
        factory = ENCODERS.load(self.kind)
        if not callable(factory):
            raise StreamStoreError(f"encoder {self.kind!r} is an object. Name its class.")
        options = {key: value for key, value in self.as_json().items() if key != "kind"}
        encoder = methods.build(factory, options, {"device": target.device})
        methods.require_methods(encoder, "encoder", "encode")
        metadata = {"options": options, "code": self.code()}
        if not getattr(sys.modules.get(factory.__module__), "__file__", None):
            # A class in a notebook has no source file to hash, so we assume that it has changed.
            metadata["code"] = uuid.uuid4().hex[:16]
        return _PluginEncoder(encoder, target, metadata)

    def uses_device(self) -> bool:
        factory = ENCODERS.load(self.kind)
        return callable(factory) and methods.takes(factory, "device")

    def code(self) -> str:
        return ENCODERS.code_hash(self.kind)

    def supported_content(self) -> Sequence[str]:
        declared = getattr(ENCODERS.load(self.kind), "reads", get_args(Content))
        return [declared] if isinstance(declared, str) else declared


class _PluginEncoder(Encoder):
    """Passes batches of PIL images, texts, clips or arrays to a user's encoder, in one thread."""

    def __init__(self, encoder: Any, target: Target, metadata: dict[str, Any]) -> None:
        self.metadata = metadata
        self._encoder = encoder
        self._content = target.content
        self._batch_rows = getattr(encoder, "batch_size", DEFAULT_BATCH_ROWS)
        self._shape: tuple[int, ...] | None = None
        self.prepare = list
        if target.content == "images":
            self.prepare = MapOverItems(full_size_pixels)
            self.chunk_rows = FULL_SIZE_CHUNK_ROWS
        elif target.content == "audio":
            rate = getattr(encoder, "sample_rate", DEFAULT_SAMPLE_RATE)
            self.prepare = MapOverItems(operator.methodcaller("samples", rate))
            self.chunk_rows = FULL_SIZE_CHUNK_ROWS

    def encode(self, inputs: Iterable[Any], advance: Advance = int) -> Features:
        remaining = iter(inputs)
        features = []
        while items := list(itertools.islice(remaining, self._batch_rows)):
            if self._content == "images":
                items = [as_image(pixels) for pixels in items]
            features.append(self._encode_batch(items))
            advance(len(items))
        return np.concatenate(features)

    def _encode_batch(self, items: list[Any]) -> Features:
        torch = sys.modules.get("torch")
        with torch.no_grad() if torch else contextlib.nullcontext():
            output = self._encoder.encode(items)
        if hasattr(output, "detach"):
            output = output.detach().float().cpu().numpy()
        name = f"{type(self._encoder).__name__}.encode"
        try:
            x = np.array(output, np.float32)  # This copies, in case the encoder reuses its buffer.
        except (TypeError, ValueError) as error:
            raise StreamStoreError(f"{name} must give an array of numbers: {error}") from None
        if x.ndim not in (2, 4) or len(x) != len(items) or not x.size:
            raise StreamStoreError(
                f"{name} gave shape {x.shape} for {len(items)} items. It must give "
                "(items, width) or (items, channels, height, width)."
            )
        self._shape = self._shape or x.shape[1:]
        if x.shape[1:] != self._shape:
            raise StreamStoreError(f"{name} gave rows of shape {self._shape}, then {x.shape[1:]}.")
        return x
