"""The `pooling` option for transformers that read images."""

import torch

from stream_store._util.errors import StreamStoreError
from stream_store.prepare.encoders.options import Pooling

DESCRIPTIONS = {
    "cls": "last hidden state of the first token",
    "mean": "mean of the last hidden states of the patch tokens",
}


def check_class_token(pooling: Pooling | None, has_class_token: bool, name: str) -> None:
    """Refuses `cls` for a model whose first token is an ordinary patch."""
    if pooling == "cls" and not has_class_token:
        raise StreamStoreError(f"{name} has no class token. Use pooling=mean, or leave it out.")


def pool_tokens(
    states: torch.Tensor, pooling: Pooling, prefix_tokens: int, is_real: torch.Tensor | None = None
) -> torch.Tensor:
    """Returns the class token, or the mean of the patch tokens, of (rows, tokens, width) states.

    Args:
        states: The hidden states.
        pooling: `cls` or `mean`.
        prefix_tokens: The number of class, distillation and register tokens before the patches.
        is_real: Is 0 at each patch that is padding, and otherwise 1. None means no padding.
    """
    if pooling == "cls":
        return states[:, 0]
    patches = states[:, prefix_tokens:]
    if is_real is None:
        return patches.mean(1)
    return (patches.float() * is_real[..., None]).sum(1) / is_real.sum(1, keepdim=True)
