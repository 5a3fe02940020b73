"""Frozen encoders. Each is imported only when it is used, since torch takes seconds to load."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

from stream_store.errors import require_pipeline
from stream_store.prepare.settings import DEFAULT_MODELS, EncoderSettings
from stream_store.prepare.sources.base import Content
from stream_store.store.reader import Features


class Encoder(Protocol):
    chunk_rows: int  # how many inputs it likes to be given at once
    facts: dict[str, Any]  # recorded in the manifest

    def prepare(self, item: Any) -> Any:
        """Makes one item small at once, so that a chunk never holds whole photographs."""

    def encode(self, inputs: Sequence[Any]) -> Features: ...


def load_encoder(
    settings: EncoderSettings, content: Content, device: str, network: Path | None = None
) -> Encoder:
    if settings.kind in ("pixels", "raw"):
        from stream_store.prepare.encoders.weightless import Pixels, Raw

        return Pixels() if settings.kind == "pixels" else Raw()

    require_pipeline("torch", "torchvision", "timm", "transformers")
    from stream_store.prepare.encoders.pretrained import Pretrained, choose_device

    if settings.kind == "convnet":
        from stream_store.prepare.encoders.convnet import Convnet

        assert network is not None
        return Convnet(network, choose_device(device))

    model = settings.model_id
    encoder: Encoder
    if settings.kind in ("conv1", "resnet18", "timm"):
        from stream_store.prepare.encoders.timm_models import Conv1, Pooled, hub_id

        pretrained = Pretrained(model := hub_id(model), settings.revision, choose_device(device))
        encoder = Conv1(pretrained) if settings.kind == "conv1" else Pooled(pretrained)
    else:
        from stream_store.prepare.encoders.text import TextTransformer
        from stream_store.prepare.encoders.vision import VisionTransformer

        pretrained = Pretrained(model, settings.revision, choose_device(device))
        encoder = (VisionTransformer if content == "images" else TextTransformer)(pretrained)
    substitute = model != DEFAULT_MODELS.get(settings.kind, model)
    encoder.facts = pretrained.facts | {"substitute": substitute} | encoder.facts
    return encoder
