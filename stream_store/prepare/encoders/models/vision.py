"""Image backbones from transformers."""

import json
from collections.abc import Sequence
from typing import Any

import torch
from transformers import AutoImageProcessor, AutoModel

from stream_store._util.errors import StreamStoreError
from stream_store.prepare.encoders.models.compute import BatchedEncoder, Compute
from stream_store.prepare.encoders.models.pixel_input import Normalise
from stream_store.prepare.encoders.models.pretrained import Pretrained
from stream_store.prepare.encoders.models.vit import FirstTokenOfVit
from stream_store.prepare.sources.images import as_image, resized

_FIRST_TOKEN = "last hidden state of the first token"


def image_encoder(pretrained: Pretrained, compute: Compute) -> "Vit | AnyBackbone":
    model = pretrained.backbone(AutoModel)
    if not hasattr(model, "get_image_features") and model.main_input_name != "pixel_values":
        raise StreamStoreError(f"{pretrained.model} is not an image model.")
    processor = pretrained.from_transformers(AutoImageProcessor)
    steps = json.loads(processor.to_json_string())
    plain_vit = (
        model.config.model_type == "vit"
        and model.config.hidden_act == "gelu"
        and type(processor).__name__.startswith("ViTImageProcessor")
        and all(steps.get(f"do_{step}") for step in ("resize", "rescale", "normalize"))
        and not steps.get("do_center_crop")
        and "height" in steps["size"]
        and abs(steps["rescale_factor"] * 255 - 1) < 1e-6
    )
    return (
        Vit(model, steps, compute) if plain_vit else AnyBackbone(model, processor, steps, compute)
    )


class Vit(BatchedEncoder):
    def __init__(self, model: Any, steps: dict[str, Any], compute: Compute) -> None:
        super().__init__(compute, 4, 256, preprocessing=steps, output=_FIRST_TOKEN)
        self._size = steps["size"]["width"], steps["size"]["height"]
        self._resample = steps["resample"]
        self._normalise = Normalise(steps["image_mean"], steps["image_std"]).to(compute.device)
        self._model = FirstTokenOfVit(model).to(compute.device, compute.dtype)

    def prepare(self, items: Sequence[Any]) -> list[Any]:
        return [resized(item, self._size, self._resample) for item in items]

    def forward(self, *tensors: Any) -> torch.Tensor:
        return self._model(self._normalise(*tensors).to(self.compute.dtype))


class AnyBackbone(BatchedEncoder):
    """The class token's last hidden state or, in a model without one, the mean over positions."""

    def __init__(self, model: Any, processor: Any, steps: dict[str, Any], compute: Compute) -> None:
        self._projects = hasattr(model, "get_image_features")  # CLIP and its kin
        names = [name for name, _ in model.named_parameters()]
        self._has_class_token = any(
            name.endswith(("cls_token", "class_embedding")) for name in names
        )
        output = _FIRST_TOKEN if self._has_class_token else "last hidden state, averaged"
        output = "projected embedding" if self._projects else output
        super().__init__(compute, 8, 128, preprocessing=steps, output=output)
        self._model = model.to(compute.device, compute.dtype)
        self._processor = processor

    def prepare(self, items: Sequence[Any]) -> list[Any]:
        return [
            self._processor(images=[as_image(item)], return_tensors="pt")["pixel_values"]
            for item in items
        ]

    def collate(self, inputs: list[Any]) -> tuple[Any, ...]:
        alike = len({pixels.shape for pixels in inputs}) == 1  # some processors keep proportions
        return (torch.cat(inputs),) if alike else tuple(inputs)

    def forward(self, *tensors: Any) -> torch.Tensor:
        return torch.cat([self._features(pixels.to(self.compute.dtype)) for pixels in tensors])

    def _features(self, pixels: torch.Tensor) -> torch.Tensor:
        if self._projects:
            return self._model.get_image_features(pixel_values=pixels).pooler_output
        # Not `pooler_output`: many checkpoints have no pooler, so its weights would be random.
        hidden = self._model(pixel_values=pixels).last_hidden_state
        if hidden.ndim == 4:
            return hidden.mean((2, 3))
        return hidden[:, 0] if self._has_class_token else hidden.mean(1)
