"""Image backbones from transformers."""

import inspect
import json
from collections.abc import Sequence
from typing import Any

import torch
from transformers import AutoImageProcessor, AutoModel

from stream_store._util.errors import StreamStoreError
from stream_store.prepare.encoders.models.batching import BatchedEncoder
from stream_store.prepare.encoders.models.compute import Compute
from stream_store.prepare.encoders.models.framing import Framing, resample
from stream_store.prepare.encoders.models.pixel_input import Normalise
from stream_store.prepare.encoders.models.pretrained import Pretrained
from stream_store.prepare.encoders.models.processor import Processor
from stream_store.prepare.encoders.models.vit import FirstTokenOfVit
from stream_store.prepare.encoders.preprocessing import Preprocessing
from stream_store.prepare.sources.images import resized

_FIRST_TOKEN = "last hidden state of the first token"
MASKS_AT_RANDOM = ("vit_mae",)


def image_encoder(
    pretrained: Pretrained, compute: Compute, options: Preprocessing
) -> BatchedEncoder:
    """The quick path for a plain ViT, or else the general one."""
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
    if plain_vit:
        return Vit(model, steps, compute, options, pretrained.model)
    backbone = AnyBackbone
    if "spatial_shapes" in processor.model_input_names:
        if options.resize:
            raise StreamStoreError(
                f"{pretrained.model} sizes each image to a number of patches. Leave out `resize`."
            )
        backbone = NaFlex
    elif model.config.model_type in MASKS_AT_RANDOM:
        backbone = WholeImageMae
    process = Processor(processor, options, pretrained.model, _needed_size(model))
    return backbone(model, process, options.recorded(steps), compute)


def _needed_size(model: Any) -> tuple[int, int] | None:
    """A model that must be told to interpolate its positions has them for one size alone."""
    config = getattr(model.config, "vision_config", model.config)
    size = getattr(config, "image_size", None)
    signatures = (inspect.signature(module.forward) for module in model.modules())
    if not size or not any("interpolate_pos_encoding" in each.parameters for each in signatures):
        return None
    return (size, size) if isinstance(size, int) else (size[0], size[1])


class Vit(BatchedEncoder):
    """A plain ViT's first token, with images normalised on the device."""

    def __init__(
        self, model: Any, steps: dict[str, Any], compute: Compute, options: Preprocessing, name: str
    ) -> None:
        super().__init__(
            compute, 4, 256, preprocessing=options.recorded(steps), output=_FIRST_TOKEN
        )
        self._size = steps["size"]["width"], steps["size"]["height"]
        self._resample = resample(options, steps["resample"])
        self._framing = None
        if options.resize:
            self._framing = Framing(options, self._resample, name, _needed_size(model))
        mean, deviation = options.statistics(steps["image_mean"], steps["image_std"])
        self._normalise = Normalise(mean, deviation).to(compute.device)
        self._model = FirstTokenOfVit(model).to(compute.device, compute.dtype)

    def prepare(self, items: Sequence[Any]) -> list[Any]:
        if self._framing:
            return [self._framing(item) for item in items]
        return [resized(item, self._size, self._resample) for item in items]

    def forward(self, *tensors: Any) -> torch.Tensor:
        return self._model(self._normalise(*tensors).to(self.compute.dtype))


class AnyBackbone(BatchedEncoder):
    """The class token's last hidden state or, in a model without one, the mean over positions."""

    def __init__(self, model: Any, processor: Processor, steps: Any, compute: Compute) -> None:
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
        return [self._processor(item)["pixel_values"] for item in items]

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


class WholeImageMae(AnyBackbone):
    """A masked autoencoder's class token, with every patch kept and in its place."""

    def __init__(self, model: Any, processor: Processor, steps: Any, compute: Compute) -> None:
        model.config.mask_ratio = 0.0
        super().__init__(model, processor, steps, compute)
        self.metadata["output"] = f"{_FIRST_TOKEN}, with no patch masked"

    def _features(self, pixels: torch.Tensor) -> torch.Tensor:
        # It still shuffles the patches by their noise, which would change the last bits.
        patches = self._model.embeddings.patch_embeddings.num_patches
        noise = torch.arange(patches, device=pixels.device).expand(len(pixels), -1)
        return self._model(pixel_values=pixels, noise=noise).last_hidden_state[:, 0]


class NaFlex(AnyBackbone):
    """SigLIP 2 at each image's own proportions. It takes patches, their mask and their grid."""

    _INPUTS = ("pixel_values", "pixel_attention_mask", "spatial_shapes")

    def prepare(self, items: Sequence[Any]) -> list[Any]:
        return [self._processor(item) for item in items]

    def collate(self, inputs: list[Any]) -> tuple[Any, ...]:
        return tuple(torch.cat([each[name] for each in inputs]) for name in self._INPUTS)

    def forward(self, *tensors: Any) -> torch.Tensor:
        patches, real, grids = tensors
        inputs = dict(zip(self._INPUTS, (patches.to(self.compute.dtype), real, grids), strict=True))
        if self._projects:
            return self._model.get_image_features(**inputs).pooler_output
        hidden = self._model(**inputs).last_hidden_state
        return (hidden.float() * real[..., None]).sum(1) / real.sum(1, keepdim=True)
