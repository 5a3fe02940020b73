"""A plain ViT, computed from transformers' own layers with less work."""

from typing import Any

import torch
from torch import nn
from torch.nn.functional import scaled_dot_product_attention

from stream_store.prepare.encoders.models.batching import BatchedEncoder
from stream_store.prepare.encoders.models.compute import Compute
from stream_store.prepare.encoders.models.image_pooling import DESCRIPTIONS, pool_tokens
from stream_store.prepare.encoders.models.pixel_input import Normalise
from stream_store.prepare.encoders.models.resizing import make_resizer
from stream_store.prepare.encoders.options import ImageOptions


def is_plain_vit(model: Any, processor: Any, steps: dict[str, Any]) -> bool:
    """Returns whether `Vit` can run a model, given its image processor and its `steps`."""
    return bool(
        model.config.model_type == "vit"
        and model.config.hidden_act == "gelu"
        and type(processor).__name__.startswith("ViTImageProcessor")
        and all(steps.get(f"do_{step}") for step in ("resize", "rescale", "normalize"))
        and not steps.get("do_center_crop")
        and "height" in steps["size"]
        and abs(steps["rescale_factor"] * 255 - 1) < 1e-6
    )


class Vit(BatchedEncoder):
    """Gives what `ViTModel` gives. Images are resized by Pillow and normalised on the device."""

    def __init__(
        self, model: Any, steps: dict[str, Any], compute: Compute, options: ImageOptions, name: str
    ) -> None:
        layers = [module for module in model.modules() if type(module).__name__ == "ViTLayer"]
        self._stored_blocks = options.block_numbers(len(layers), name)
        self._pooling = options.pooling or "cls"
        super().__init__(
            compute,
            cpu_budget=4,
            gpu_budget=256,
            preprocessing=options.describe_preprocessing(steps),
            output=DESCRIPTIONS[self._pooling],
            **options.layer_metadata(len(layers), name),
        )
        size = steps["size"]["height"], steps["size"]["width"]
        required_size = tuple(model.embeddings.patch_embeddings.image_size)
        self.prepare = make_resizer(options, size, steps["resample"], name, required_size)
        mean, deviation = options.mean_and_deviation(steps["image_mean"], steps["image_std"])
        self._normalise = Normalise(mean, deviation).to(compute.device)
        self._embeddings = model.embeddings
        self._norm = model.layernorm
        heads = model.config.num_attention_heads
        self._blocks = [_ViTBlock(layer, heads) for layer in layers[: self._stored_blocks[-1] + 1]]
        for module in (self._embeddings, self._norm, *self._blocks):
            module.to(compute.device, compute.dtype)

    def forward(self, *tensors: Any) -> torch.Tensor:
        hidden = self._embeddings(self._normalise(*tensors).to(self.compute.dtype))
        first_only = self._pooling == "cls"
        features = []
        for number, block in enumerate(self._blocks):
            # If nothing reads the last block's other tokens, they need only keys and values.
            hidden = block(hidden, first_only=first_only and block is self._blocks[-1])
            if number in self._stored_blocks:
                states = self._norm(hidden[:, :1] if first_only else hidden)
                features.append(pool_tokens(states, self._pooling, prefix_tokens=1))
        return torch.cat(features, 1)


class _ViTBlock(nn.Module):
    def __init__(self, layer: Any, heads: int) -> None:
        super().__init__()
        # The layers are found by their order, because transformers has renamed them over time.
        linears = [module for module in layer.modules() if isinstance(module, nn.Linear)]
        self.query, self.key, self.value, self.attention_out, self.mlp_in, self.mlp_out = linears
        self.norm_before, self.norm_after = layer.layernorm_before, layer.layernorm_after
        self.heads = heads

    def forward(self, hidden: torch.Tensor, first_only: bool) -> torch.Tensor:
        normed = self.norm_before(hidden)
        query_tokens = normed[:, :1] if first_only else normed
        query, key, value = (
            projected.unflatten(2, (self.heads, -1)).transpose(1, 2)
            for projected in (self.query(query_tokens), self.key(normed), self.value(normed))
        )
        attended = scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        hidden = self.attention_out(attended).add_(hidden[:, :1] if first_only else hidden)
        mlp_hidden = torch.ops.aten.gelu_(self.mlp_in(self.norm_after(hidden)))
        return self.mlp_out(mlp_hidden).add_(hidden)
