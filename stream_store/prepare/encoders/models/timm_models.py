"""Encoders from timm: a ResNet's first convolution, or any model's pooled output."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import timm
import torch
from PIL import Image
from timm.data.config import resolve_model_data_config
from timm.data.transforms_factory import create_transform
from torchvision.transforms import CenterCrop, Resize

from stream_store._util.errors import StreamStoreError
from stream_store.prepare.encoders.models import image_pooling
from stream_store.prepare.encoders.models.batching import BatchedEncoder
from stream_store.prepare.encoders.models.blocks import BlockReader, no_blocks_error
from stream_store.prepare.encoders.models.compute import Compute
from stream_store.prepare.encoders.models.pixel_input import Normalise, example_image
from stream_store.prepare.encoders.models.pretrained import Pretrained
from stream_store.prepare.encoders.models.resizing import ResizeAndCrop, make_resizer
from stream_store.prepare.encoders.options import ImageOptions
from stream_store.prepare.encoders.preprocessing import (
    IMAGENET_DEVIATION,
    IMAGENET_MEAN,
    height_and_width,
)
from stream_store.prepare.sources.images import as_image
from stream_store.prepare.sources.items import MapOverItems


def hub_id(model: str) -> str:
    """Returns a model's Hub ID: `timm/resnet18.a1_in1k` for `resnet18` or `resnet18.a1_in1k`."""
    if "/" in model or Path(model).is_dir():
        return model
    try:
        config = timm.get_pretrained_cfg(model, allow_unregistered=False)
    except RuntimeError:
        config = None
    if not (config and config.hf_hub_id):
        raise StreamStoreError(
            f"timm has no pretrained model {model!r}. `timm.list_pretrained()` gives the choices."
        )
    return config.hf_hub_id


class Conv1(BatchedEncoder):
    """Gives the 64x16x16 maps of a ResNet's first convolution, before batch norm and ReLU."""

    def __init__(self, pretrained: Pretrained, compute: Compute, options: ImageOptions) -> None:
        for option in ("layers", "pooling"):
            if getattr(options, option) is not None:
                raise no_blocks_error("conv1", option)
        layer = getattr(pretrained.from_timm(), "conv1", None)
        if not isinstance(layer, torch.nn.Conv2d):
            raise StreamStoreError(f"{pretrained.model} has no plain `conv1` layer; use a ResNet.")
        super().__init__(
            compute,
            cpu_budget=128,
            gpu_budget=1024,
            preprocessing=options.describe_preprocessing(
                f"RGB, bilinear to 32x32, mean {IMAGENET_MEAN}, deviation {IMAGENET_DEVIATION}"
            ),
            output="conv1, before batch norm",
        )
        size = height_and_width(options.crop or options.resize or 32)  # All maps have one shape.
        self.prepare = make_resizer(options, size, Image.Resampling.BILINEAR, "conv1", size)
        mean, deviation = options.mean_and_deviation(IMAGENET_MEAN, IMAGENET_DEVIATION)
        self._normalise = Normalise(mean, deviation).to(compute.device)
        self._layer = pretrained.freeze(layer).to(compute.device, compute.dtype)

    def forward(self, *tensors: Any) -> torch.Tensor:
        return self._layer(self._normalise(*tensors).to(self.compute.dtype))


class PooledTimmEncoder(BatchedEncoder):
    """Gives what the model's classifier would read, after the model's own preprocessing."""

    def __init__(self, pretrained: Pretrained, compute: Compute, options: ImageOptions) -> None:
        model = pretrained.freeze(pretrained.from_timm(num_classes=0))
        name = pretrained.model
        data_config = resolve_model_data_config(model)
        self._pooling = options.pooling
        output = image_pooling.DESCRIPTIONS[self._pooling] if self._pooling else "pooled features"
        steps = options.describe_preprocessing(data_config)
        super().__init__(compute, cpu_budget=8, gpu_budget=128, preprocessing=steps, output=output)
        self.prepare = MapOverItems(_choose_resize_and_crop(model, data_config, options, name))
        mean, deviation = options.mean_and_deviation(data_config["mean"], data_config["std"])
        self._normalise = Normalise(mean, deviation).to(compute.device)
        self._model = model.to(compute.device, compute.dtype)
        self._prefix_tokens = getattr(model, "num_prefix_tokens", 0)
        pixels = compute.upload(compute.stack(self.prepare([example_image()])))
        if self._pooling:
            self._check_pooling(pixels, name)
        reads_prefix = (self._pooling or getattr(model, "global_pool", None)) in ("cls", "token")
        first_tokens = self._prefix_tokens if reads_prefix and self._prefix_tokens else None
        run = partial(self._features, pixels)
        self._blocks = BlockReader(model, options, name, run, self._pool, first_tokens)
        self.metadata |= self._blocks.metadata

    def collate(self, inputs: list[Any]) -> tuple[Any, ...]:
        if len({pixels.shape for pixels in inputs}) == 1:
            return (self.compute.stack(inputs),)
        # `resize` may keep proportions, and each image is then a batch by itself.
        return tuple(self.compute.stack([pixels]) for pixels in inputs)

    def forward(self, *tensors: Any) -> torch.Tensor:
        runs = (partial(self._features, pixels) for pixels in tensors)
        return torch.cat([self._blocks.read(run, self._pool) for run in runs])

    def _features(self, pixels: torch.Tensor) -> torch.Tensor:
        planes = self._normalise(pixels).to(self.compute.dtype)
        if self._pooling:
            return self._pool(self._model.forward_features(planes))
        return self._model(planes)

    def _pool(self, states: torch.Tensor) -> torch.Tensor:
        if self._pooling:
            return image_pooling.pool_tokens(states, self._pooling, self._prefix_tokens)
        return self._model.forward_head(states)

    def _check_pooling(self, pixels: torch.Tensor, name: str) -> None:
        states = self._model.forward_features(self._normalise(pixels).to(self.compute.dtype))
        # Only a model that states its number of prefix tokens tells us which tokens are patches.
        if not hasattr(self._model, "num_prefix_tokens") or states.ndim != 3:
            raise no_blocks_error(name, "pooling")
        image_pooling.check_class_token(
            self._pooling, getattr(self._model, "cls_token", None) is not None, name
        )


def _choose_resize_and_crop(
    model: Any, data_config: dict[str, Any], options: ImageOptions, name: str
) -> Callable[[Any], Any]:
    """Returns the function that resizes and crops an item for a model."""
    interpolation = options.interpolation or data_config["interpolation"]
    mode = Image.Resampling[interpolation.upper()].value
    size = tuple(data_config["input_size"][1:])
    if options.resize:
        required_size = size if model.pretrained_cfg.get("fixed_input_size") else None
        return ResizeAndCrop.of(options, mode, name, required_size)
    changes: dict[str, Any] = {"interpolation": interpolation, "normalize": False}
    transform = create_transform(**data_config | changes)
    resize, crop = transform.transforms[:2]
    if type(resize) is Resize and type(crop) is CenterCrop and data_config["crop_pct"] <= 1:
        return ResizeAndCrop(resize.size, size, mode, max(size))  # The workers then need no torch.
    return partial(_apply_transform, transform, max(size))


def _apply_transform(transform: Any, final_side: int, item: Any) -> Any:
    return transform(as_image(item, final_side)).permute(1, 2, 0).contiguous().numpy()
