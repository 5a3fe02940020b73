"""The user's own encoder: a class with `encode(items)`, from images or texts to an array."""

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
from stream_store.prepare.sources.items import EachItem
from stream_store.store.reader import Features

BATCH_ROWS = 32
FULL_SIZE_CHUNK_ROWS = 4  # One decoded photograph can take 50 MB.
SAMPLE_RATE = 16_000


class PluginSettings(EncoderSettings):
    """Its options are the arguments of the user's class, which checks them when it is loaded."""

    model_config = ConfigDict(extra="allow")

    reads: ClassVar[tuple[Content, ...]] = ()  # its class says, once that is imported

    precision: Any = None

    def load(self, target: Target) -> Encoder:
        factory = ENCODERS.load(self.kind)
        if not callable(factory):
            raise StreamStoreError(f"encoder {self.kind!r} is an object. Name its class.")
        options = {key: value for key, value in self.as_json().items() if key != "kind"}
        made = methods.build(factory, options, {"device": target.device})
        methods.require_methods(made, "encoder", "encode")
        metadata = {"options": options, "code": self.code()}
        if not getattr(sys.modules.get(factory.__module__), "__file__", None):
            metadata["code"] = uuid.uuid4().hex[:16]  # a notebook's edits leave no trace to hash
        return _Plugin(made, target, metadata)

    def uses_device(self) -> bool:
        factory = ENCODERS.load(self.kind)
        return callable(factory) and methods.takes(factory, "device")

    def code(self) -> str:
        return ENCODERS.code_hash(self.kind)

    def _reads(self) -> Sequence[str]:
        declared = getattr(ENCODERS.load(self.kind), "reads", get_args(Content))
        return [declared] if isinstance(declared, str) else declared


class _Plugin(Encoder):
    """Hands the user's object batches of PIL images, texts, clips or arrays, from one thread."""

    def __init__(self, encoder: Any, target: Target, metadata: dict[str, Any]) -> None:
        self.metadata = metadata
        self._encoder, self._content = encoder, target.content
        self._batch_rows = getattr(encoder, "batch_size", BATCH_ROWS)
        self._shape: tuple[int, ...] | None = None
        self.prepare = list
        if target.content == "images":
            self.prepare, self.chunk_rows = EachItem(full_size_pixels), FULL_SIZE_CHUNK_ROWS
        elif target.content == "audio":
            rate = getattr(encoder, "sample_rate", SAMPLE_RATE)
            self.prepare = EachItem(operator.methodcaller("samples", rate))
            self.chunk_rows = FULL_SIZE_CHUNK_ROWS

    def encode(self, inputs: Iterable[Any], advance: Advance = int) -> Features:
        remaining, features = iter(inputs), []
        while items := list(itertools.islice(remaining, self._batch_rows)):
            if self._content == "images":
                items = [as_image(pixels) for pixels in items]
            features.append(self._encoded(items))
            advance(len(items))
        return np.concatenate(features)

    def _encoded(self, items: list[Any]) -> Features:
        rows, torch = len(items), sys.modules.get("torch")
        with torch.no_grad() if torch else contextlib.nullcontext():
            given = self._encoder.encode(items)
        given = given.detach().float().cpu().numpy() if hasattr(given, "detach") else given
        name = f"{type(self._encoder).__name__}.encode"
        try:
            x = np.array(given, np.float32)  # a copy, in case it reuses its buffer
        except (TypeError, ValueError) as error:
            raise StreamStoreError(f"{name} must give an array of numbers: {error}") from None
        if x.ndim not in (2, 4) or len(x) != rows or not x.size:
            raise StreamStoreError(
                f"{name} gave shape {x.shape} for {rows} items. It must give (items, width) or "
                "(items, channels, height, width)."
            )
        self._shape = self._shape or x.shape[1:]
        if x.shape[1:] != self._shape:
            raise StreamStoreError(f"{name} gave rows of shape {self._shape}, then {x.shape[1:]}.")
        return x
