"""A ResNet's first convolution alone, with no batch norm or ReLU: 64x16x16 maps."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image

from stream_store.errors import StreamStoreError
from stream_store.prepare.encoders.pretrained import Pretrained, exact_inference
from stream_store.store.reader import Features

MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Conv1:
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

    def encode(self, items: Sequence[Image.Image]) -> Features:
        small = [
            image.convert("RGB").resize((32, 32), Image.Resampling.BILINEAR) for image in items
        ]
        pixels = torch.from_numpy(np.stack([np.asarray(image) for image in small]))
        with exact_inference():
            scaled = pixels.to(self._device).permute(0, 3, 1, 2).contiguous() / 255
            return self._layer((scaled - self._mean) / self._deviation).cpu().numpy()
