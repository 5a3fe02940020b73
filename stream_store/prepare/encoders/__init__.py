"""Frozen encoders. Each is imported only when it is used, since torch takes seconds to load."""

from collections.abc import Sequence
from typing import Any, Protocol

from stream_store.errors import require_pipeline
from stream_store.prepare.settings import DEFAULT_MODELS, EncoderSettings
from stream_store.store.reader import Features


class Encoder(Protocol):
    chunk_rows: int  # how many items it likes to be given at once
    facts: dict[str, Any]  # recorded in the manifest

    def encode(self, items: Sequence[Any]) -> Features: ...


def load_encoder(settings: EncoderSettings, device: str) -> Encoder:
    if settings.kind == "pixels":
        from stream_store.prepare.encoders.pixels import Pixels

        return Pixels()

    require_pipeline("torch", "torchvision", "timm", "transformers")
    from stream_store.prepare.encoders.pretrained import Pretrained, choose_device

    pretrained = Pretrained(settings.model_id, settings.revision, choose_device(device))
    encoder: Encoder
    if settings.kind == "conv1":
        from stream_store.prepare.encoders.conv1 import Conv1

        encoder = Conv1(pretrained)
    elif settings.kind == "vit":
        from stream_store.prepare.encoders.vision import FirstToken

        encoder = FirstToken(pretrained)
    else:
        from stream_store.prepare.encoders.text import MeanOfTokens

        encoder = MeanOfTokens(pretrained)
    substitute = settings.model_id != DEFAULT_MODELS[settings.kind]
    encoder.facts = pretrained.facts | {"substitute": substitute} | encoder.facts
    return encoder
