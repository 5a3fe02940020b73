"""ViT's first token, computed from transformers' own layers with less work."""

from typing import Any

import torch
from torch import nn
from torch.nn.functional import scaled_dot_product_attention


class FirstTokenOfVit(nn.Module):
    """Gives what `ViTModel` gives for its first token."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        layers = [module for module in model.modules() if type(module).__name__ == "ViTLayer"]
        self.embeddings = model.embeddings
        self.blocks = nn.ModuleList(
            _Block(layer, model.config.num_attention_heads) for layer in layers
        )
        self.norm = model.layernorm

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        hidden = self.embeddings(pixels)
        for block in self.blocks:
            # Nothing reads the last block's other tokens, so they need only keys and values.
            hidden = block(hidden, first_only=block is self.blocks[-1])
        return self.norm(hidden[:, 0])


class _Block(nn.Module):
    def __init__(self, layer: Any, heads: int) -> None:
        super().__init__()
        # By order, since transformers has renamed these between releases.
        linears = [module for module in layer.modules() if isinstance(module, nn.Linear)]
        self.query, self.key, self.value, self.mix, self.widen, self.narrow = linears
        self.before, self.after = layer.layernorm_before, layer.layernorm_after
        self.heads = heads

    def forward(self, hidden: torch.Tensor, first_only: bool) -> torch.Tensor:
        normed = self.before(hidden)
        asking = normed[:, :1] if first_only else normed
        query, key, value = (
            projected.unflatten(2, (self.heads, -1)).transpose(1, 2)
            for projected in (self.query(asking), self.key(normed), self.value(normed))
        )
        attended = scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        hidden = self.mix(attended).add_(hidden[:, :1] if first_only else hidden)
        widened = torch.ops.aten.gelu_(self.widen(self.after(hidden)))
        return self.narrow(widened).add_(hidden)
