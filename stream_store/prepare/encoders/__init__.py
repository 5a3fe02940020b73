"""Frozen encoders. Each is imported only when it is used, since torch takes seconds to load."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Protocol

from stream_store._util.errors import require_pipeline
from stream_store.prepare.settings import DEFAULT_MODELS, EncoderSettings
from stream_store.prepare.sources.base import Content
from stream_store.store.reader import Features

_TORCH = ("torch", "torchvision", "timm", "transformers")


class Encoder(Protocol):
    facts: dict[str, Any]  # recorded in the manifest

    def prepare(self, items: Sequence[Any]) -> Sequence[Any]:
        """Decodes, shrinks or tokenises each item. Several threads call it at once."""

    def encode(self, inputs: Sequence[Any], advance: Callable[[int], object] = ...) -> Features:
        """Features in the inputs' order. It tells `advance` of each batch's rows."""


def devices_for(settings: EncoderSettings, device: str) -> list[str]:
    if not settings.uses_torch:
        return ["cpu"]
    require_pipeline(*_TORCH)
    from stream_store.prepare.encoders.compute import available_devices

    return available_devices(device)


def load_encoder(
    settings: EncoderSettings,
    content: Content,
    device: str,
    network: Path | None = None,
    compiled: bool = False,
) -> Encoder:
    if not settings.uses_torch:
        from stream_store.prepare.encoders.weightless import Pixels, Raw

        return Pixels() if settings.kind == "pixels" else Raw()

    require_pipeline(*_TORCH)
    from stream_store.prepare.encoders.compute import Compute
    from stream_store.prepare.encoders.pretrained import Pretrained

    # Only these two are known to keep their features in half precision.
    tolerates_half = settings.kind in ("vit", "gpt2")
    compute = Compute.choose(device, settings.precision, tolerates_half, compiled)
    if settings.kind == "convnet":
        from stream_store.prepare.encoders.convnet import Convnet

        assert network is not None
        return Convnet(network, compute)

    model = settings.model_id
    encoder: Encoder
    if settings.kind in ("conv1", "resnet18", "timm"):
        from stream_store.prepare.encoders.timm_models import Conv1, Pooled, hub_id

        pretrained = Pretrained(model := hub_id(model), settings.revision)
        encoder = (Conv1 if settings.kind == "conv1" else Pooled)(pretrained, compute)
    elif content == "images":
        from stream_store.prepare.encoders.vision import image_encoder

        encoder = image_encoder(pretrained := Pretrained(model, settings.revision), compute)
    else:
        from stream_store.prepare.encoders.text import TextTransformer

        encoder = TextTransformer(pretrained := Pretrained(model, settings.revision), compute)
    substitute = model != DEFAULT_MODELS.get(settings.kind, model)
    encoder.facts = pretrained.facts | {"substitute": substitute} | encoder.facts
    return encoder
