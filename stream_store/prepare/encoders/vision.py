"""A vision transformer's last hidden state of the first token."""

import json
from collections.abc import Sequence
from typing import Any

from PIL import Image
from transformers import AutoImageProcessor, AutoModel

from stream_store.prepare.encoders.pretrained import Pretrained, exact_inference
from stream_store.store.reader import Features


class FirstToken:
    def __init__(self, pretrained: Pretrained) -> None:
        self._processor = pretrained.from_transformers(AutoImageProcessor)
        self._model = pretrained.backbone(AutoModel)
        self._device = pretrained.device
        self.chunk_rows = 8 if self._device.type == "cpu" else 128
        self.facts: dict[str, Any] = {
            "preprocessing": json.loads(self._processor.to_json_string()),
            "output": "last hidden state of the first token",
        }

    def encode(self, items: Sequence[Image.Image]) -> Features:
        images = [image.convert("RGB") for image in items]
        pixels = self._processor(images=images, return_tensors="pt")["pixel_values"]
        with exact_inference():
            # Not `pooler_output`: the checkpoint has no pooler, so its weights would be random.
            hidden = self._model(pixel_values=pixels.to(self._device)).last_hidden_state
            return hidden[:, 0].cpu().numpy()
