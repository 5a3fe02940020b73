"""Turns items into the features that a classifier's learner reads."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from stream_store._util.errors import StreamStoreError
from stream_store._util.messages import warn
from stream_store._util.progress import progress
from stream_store.classifier.inputs import as_items
from stream_store.prepare.encoders.base import EncoderSettings, Target
from stream_store.prepare.encoders.interface import Encoder
from stream_store.prepare.encoders.self_check import ROUNDING, SelfCheck, difference
from stream_store.prepare.sources.base import Content
from stream_store.store.reader import Features
from stream_store.store.writer import finite_float32
from stream_store.streams.transforms.standardising import Standardise

MIN_ROWS_FOR_PROGRESS_BAR = 500


@dataclass(frozen=True)
class LoadedEncoder:
    """An encoder, with what is needed to recognise it again.

    Attributes:
        settings: Its settings, which name the exact revision of a model on the Hub.
        encoder: The encoder itself.
        probe: Its features for the items of `probe_items`. They change with the weights, the
            tokenizer or the preprocessing, even for an encoder that does not report those.
    """

    settings: EncoderSettings
    encoder: Encoder
    probe: Features

    @classmethod
    def load(
        cls, settings: EncoderSettings, content: Content, shape: Sequence[int], device: str
    ) -> Self:
        """Loads and checks an encoder. `shape` is that of an input, if the inputs are arrays."""
        if settings.is_trained:
            raise StreamStoreError(
                f"a classifier cannot use {settings.title()}, which is trained on one dataset."
            )
        settings.check_content(content, "the input")
        encoder = settings.load(Target(content, settings.devices(device)[0]))
        check = SelfCheck.of(encoder, settings.title(), probe_items(content, shape))
        for notice in check.notices:
            warn(*notice)
        if revision := encoder.metadata.get("revision"):
            settings = settings.changed("encoder", revision=revision)
        elif model := encoder.metadata.get("model"):  # It is a folder.
            settings = settings.changed("encoder", model=str(Path(model).absolute()))
        return cls(settings, encoder, check.features)

    def require_same(
        self, metadata: Mapping[str, Any], features: Features, expected: Features, origin: str
    ) -> None:
        """Raises an error unless this is the encoder that had `metadata` and gave `expected`.

        Args:
            metadata: What the earlier encoder reported about itself.
            features: This encoder's features for some items. There may be none.
            expected: The earlier encoder's features for the same items.
            origin: What the earlier encoder was used for, as the end of a sentence.
        """
        own, title = self.encoder.metadata, self.settings.title()
        if own.get("weights_hash") != metadata.get("weights_hash"):
            raise StreamStoreError(f"{title} has other weights than those which {origin}.")
        # If the weights are known to be equal, another version of a library may round otherwise.
        precisions = [each.get("precision", "float32") for each in (own, metadata)]
        precisions += ["float16"] if "weights_hash" in own else []
        tolerance = max(ROUNDING[each] for each in precisions)
        same_shape = features.shape == expected.shape
        if not same_shape or (len(features) and difference(features, expected) > tolerance):
            raise StreamStoreError(
                f"{title} gives other features than the encoder which {origin}. Its weights, "
                "tokenizer or preprocessing have changed."
            )

    def encode(self, items: Sequence[Any]) -> Features:
        """Returns the features of one or more items. Only a few are decoded at a time."""
        encoder, step = self.encoder, self.encoder.chunk_rows
        chunks = (items[start : start + step] for start in range(0, len(items), step))
        # An encoder that works in place must not change the user's array.
        copies = (each.copy() if isinstance(each, np.ndarray) else each for each in chunks)
        inputs: Iterator[Any] = itertools.chain.from_iterable(map(encoder.prepare, copies))
        if len(items) < MIN_ROWS_FOR_PROGRESS_BAR:
            return encoder.encode(inputs)
        with progress("encoding", len(items), "row") as advance:
            return encoder.encode(inputs, advance)


@dataclass
class FeatureExtractor:
    """Runs the encoders, puts their features side by side, and standardises them.

    Attributes:
        content: What the items are.
        input_shape: The shape of an item if the items are arrays of features, and otherwise ().
        encoders: The encoders. There is none if the items are the features themselves.
        standardiser: The fitted `standardise` step, if there is one.
    """

    content: Content
    input_shape: tuple[int, ...]
    encoders: list[LoadedEncoder]
    standardiser: Standardise | None = None

    def __call__(self, items: Sequence[Any]) -> Features:
        """Returns a new array with the features of one or more items."""
        if self.content == "features" and (shape := np.shape(items[0])) != self.input_shape:
            raise StreamStoreError(
                f"this classifier takes rows of shape {self.input_shape}; got {shape}."
            )
        parts: Any = [encoder.encode(items) for encoder in self.encoders] or [items]
        x = finite_float32(np.concatenate(parts, axis=1), np.arange(len(items)), "the inputs")
        return self.standardiser.apply(x) if self.standardiser else x


def probe_items(content: Content, shape: Sequence[int]) -> Sequence[Any]:
    """Returns a few made-up items. Saved classifiers hold their features, so they are fixed."""
    rows: list[Any]
    if content == "texts":
        rows = ["Hello.", "What is the time in Zürich?", "Send 25 euros to my other account now."]
    elif content == "images":
        y, x, channel = np.indices((96, 128, 3))
        rows = [((x * n + y * (channel + 1)) % 256).astype(np.uint8) for n in (1, 3)]
    elif content == "audio":
        time = np.arange(8000) / 16_000
        rows = [(np.sin(rate * time * (1 + time)) / 2, 16_000) for rate in (1000, 3000)]
    else:
        rows = [np.sin(np.arange(np.prod(shape)) + n).reshape(shape) for n in (1, 3)]
    return as_items(rows, content)
