"""Encoders from timm: a ResNet's first convolution, or any model's pooled output."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from PIL import Image
from timm.data.config import resolve_model_data_config
from timm.data.transforms_factory import create_transform

from stream_store._util.errors import StreamStoreError
from stream_store.prepare.encoders.models.batching import BatchedEncoder
from stream_store.prepare.encoders.models.blocks import BlockReader, no_blocks
from stream_store.prepare.encoders.models.compute import Compute
from stream_store.prepare.encoders.models.framing import Framing, resample
from stream_store.prepare.encoders.models.pixel_input import Normalise
from stream_store.prepare.encoders.models.pretrained import Pretrained
from stream_store.prepare.encoders.options import ImageOptions
from stream_store.prepare.encoders.preprocessing import IMAGENET, height_and_width
from stream_store.prepare.sources.images import as_image, resized

MEAN, DEVIATION = IMAGENET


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


class Conv1(BatchedEncoder):
    """The first convolution alone, with no batch norm or ReLU: 64x16x16 maps."""

    def __init__(self, pretrained: Pretrained, compute: Compute, options: ImageOptions) -> None:
        for option in ("layers", "pooling"):
            if getattr(options, option) is not None:
                raise no_blocks("conv1", option)
        layer = getattr(pretrained.from_timm(), "conv1", None)
        if not isinstance(layer, torch.nn.Conv2d):
            raise StreamStoreError(f"{pretrained.model} has no plain `conv1` layer; use a ResNet.")
        super().__init__(
            compute,
            cpu_budget=128,
            gpu_budget=1024,
            preprocessing=options.recorded(
                f"RGB, bilinear to 32x32, mean {MEAN}, deviation {DEVIATION}"
            ),
            output="conv1, before batch norm",
        )
        self._resample = resample(options, Image.Resampling.BILINEAR)
        self._framing = None
        if options.resize:
            size = height_and_width(options.crop or options.resize)  # all maps have one shape
            self._framing = Framing(options, self._resample, "conv1", size)
        self._normalise = Normalise(*options.statistics(MEAN, DEVIATION)).to(compute.device)
        self._layer = pretrained.frozen(layer).to(compute.device, compute.dtype)

    def prepare(self, items: Sequence[Any]) -> list[Any]:
        if self._framing:
            return [self._framing(item) for item in items]
        return [resized(item, (32, 32), self._resample) for item in items]

    def forward(self, *tensors: Any) -> torch.Tensor:
        return self._layer(self._normalise(*tensors).to(self.compute.dtype))


class Pooled(BatchedEncoder):
    """What the model's classifier would see, after the model's own preprocessing."""

    def __init__(self, pretrained: Pretrained, compute: Compute, options: ImageOptions) -> None:
        model = pretrained.frozen(pretrained.from_timm(num_classes=0))
        steps = resolve_model_data_config(model)
        super().__init__(
            compute, 8, 128, preprocessing=options.recorded(steps), output="pooled features"
        )
        self._side = max(steps["input_size"])
        interpolation = options.interpolation or steps["interpolation"]
        self._crop = create_transform(**steps | {"interpolation": interpolation}, normalize=False)
        self._framing = None
        if options.resize:
            fixed = model.pretrained_cfg.get("fixed_input_size")
            size = tuple(steps["input_size"][1:]) if fixed else None
            own = Image.Resampling[interpolation.upper()]
            self._framing = Framing(options, own, pretrained.model, size)
        mean, deviation = options.statistics(steps["mean"], steps["std"])
        self._normalise = Normalise(mean, deviation).to(compute.device)
        self._model = model.to(compute.device, compute.dtype)
        example = self.prepare(
            [np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype="u1")]
        )
        pixels = compute.upload(compute.stack(example))
        reads_class_token = getattr(model, "global_pool", None) == "token"
        self._blocks = BlockReader(
            model,
            options,
            pretrained.model,
            lambda: self._final(pixels),
            self._pool,
            getattr(model, "num_prefix_tokens", None) if reads_class_token else None,
        )
        self.metadata |= self._blocks.metadata

    def prepare(self, items: Sequence[Any]) -> list[Any]:
        if self._framing:
            return [self._framing(item) for item in items]
        return [self._crop(as_image(item, self._side)).permute(1, 2, 0).numpy() for item in items]

    def collate(self, inputs: list[Any]) -> tuple[Any, ...]:
        alike = len({pixels.shape for pixels in inputs}) == 1  # `resize` may keep proportions
        return (np.stack(inputs),) if alike else tuple(pixels[None] for pixels in inputs)

    def forward(self, *tensors: Any) -> torch.Tensor:
        runs = (partial(self._final, pixels) for pixels in tensors)
        return torch.cat([self._blocks.read(run, self._pool) for run in runs])

    def _final(self, pixels: torch.Tensor) -> torch.Tensor:
        return self._model(self._normalise(pixels).to(self.compute.dtype))

    def _pool(self, states: torch.Tensor) -> torch.Tensor:
        return self._model.forward_head(states)
