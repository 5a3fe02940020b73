"""Image backbones from transformers."""

import json
from collections.abc import Sequence
from typing import Any

import torch
from PIL import Image
from transformers import AutoImageProcessor, AutoModel

from stream_store.errors import StreamStoreError
from stream_store.prepare.encoders.pretrained import Pretrained, exact_inference
from stream_store.store.reader import Features


class VisionTransformer:
    """The class token's last hidden state or, in a model without one, the mean over positions."""

    def __init__(self, pretrained: Pretrained) -> None:
        self._model = pretrained.backbone(AutoModel)
        self._projects = hasattr(self._model, "get_image_features")  # CLIP and its kin
        if not self._projects and self._model.main_input_name != "pixel_values":
            raise StreamStoreError(f"{pretrained.model} is not an image model.")
        self._processor = pretrained.from_transformers(AutoImageProcessor)
        self._device = pretrained.device
        names = [name for name, _ in self._model.named_parameters()]
        self._has_class_token = any(
            name.endswith(("cls_token", "class_embedding")) for name in names
        )
        self.chunk_rows = 8 if self._device.type == "cpu" else 128
        output = "the first token" if self._has_class_token else "all positions, averaged"
        self.facts: dict[str, Any] = {
            "preprocessing": json.loads(self._processor.to_json_string()),
            "output": "projected embedding" if self._projects else f"last hidden state of {output}",
        }

    def prepare(self, item: Image.Image) -> Any:
        return self._processor(images=[item.convert("RGB")], return_tensors="pt")["pixel_values"]

    def encode(self, inputs: Sequence[Any]) -> Features:
        with exact_inference():
            if len({pixels.shape for pixels in inputs}) > 1:  # this processor keeps proportions
                return torch.cat([self._forward(pixels) for pixels in inputs]).numpy()
            return self._forward(torch.cat(list(inputs))).numpy()

    def _forward(self, pixels: torch.Tensor) -> torch.Tensor:
        pixels = pixels.to(self._device)
        if self._projects:
            return self._model.get_image_features(pixel_values=pixels).pooler_output.cpu()
        # Not `pooler_output`: ViT's checkpoint has no pooler, so its weights would be random.
        hidden = self._model(pixel_values=pixels).last_hidden_state
        if hidden.ndim == 4:
            return hidden.mean((2, 3)).cpu()
        return (hidden[:, 0] if self._has_class_token else hidden.mean(1)).cpu()
