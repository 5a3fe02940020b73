"""Encoders from timm: a ResNet's first convolution, or any model's pooled output."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from PIL import Image
from timm.data.config import resolve_model_data_config
from timm.data.transforms_factory import create_transform

from stream_store.errors import StreamStoreError
from stream_store.prepare.encoders.pretrained import Pretrained, exact_inference
from stream_store.store.reader import Features

MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def hub_id(model: str) -> str:
    """`resnet18` and `resnet18.a1_in1k` both mean `timm/resnet18.a1_in1k`."""
    if "/" in model or Path(model).is_dir():
        return model
    try:
        known = timm.get_pretrained_cfg(model, allow_unregistered=False)
    except RuntimeError:
        known = None
    if not (known and known.hf_hub_id):
        raise StreamStoreError(
            f"timm has no pretrained model {model!r}. `timm.list_pretrained()` gives the choices."
        )
    return known.hf_hub_id


class Conv1:
    """The first convolution alone, with no batch norm or ReLU: 64x16x16 maps."""

    chunk_rows = 128

    def __init__(self, pretrained: Pretrained) -> None:
        layer = getattr(pretrained.from_timm(), "conv1", None)
        if not isinstance(layer, torch.nn.Conv2d):
            raise StreamStoreError(f"{pretrained.model} has no plain `conv1` layer; use a ResNet.")
        self._layer = pretrained.frozen(layer)
        self._device = pretrained.device
        self._mean = torch.tensor(MEAN, device=self._device).view(3, 1, 1)
        self._deviation = torch.tensor(DEVIATION, device=self._device).view(3, 1, 1)
        self.facts: dict[str, Any] = {
            "preprocessing": f"RGB, bilinear to 32x32, mean {MEAN}, deviation {DEVIATION}",
            "output": "conv1, before batch norm",
        }

    def prepare(self, item: Image.Image) -> Any:
        return np.asarray(item.convert("RGB").resize((32, 32), Image.Resampling.BILINEAR))

    def encode(self, inputs: Sequence[Any]) -> Features:
        pixels = torch.from_numpy(np.stack(inputs)).to(self._device)
        with exact_inference():
            scaled = pixels.permute(0, 3, 1, 2).contiguous() / 255
            return self._layer((scaled - self._mean) / self._deviation).cpu().numpy()


class Pooled:
    """What the model's classifier would see, after the model's own preprocessing."""

    def __init__(self, pretrained: Pretrained) -> None:
        self._model = pretrained.frozen(pretrained.from_timm(num_classes=0))
        self._device = pretrained.device
        preprocessing = resolve_model_data_config(self._model)
        self._transform = create_transform(**preprocessing)
        self.chunk_rows = 8 if self._device.type == "cpu" else 128
        self.facts: dict[str, Any] = {"preprocessing": preprocessing, "output": "pooled features"}

    def prepare(self, item: Image.Image) -> Any:
        return self._transform(item.convert("RGB"))

    def encode(self, inputs: Sequence[Any]) -> Features:
        with exact_inference():
            return self._model(torch.stack(list(inputs)).to(self._device)).cpu().numpy()
