"""Pads sequences into a batch, and hides the padding from attention and from pooling."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from stream_store.prepare.encoders.options import Pooling

# These models use their attention mask for nothing but full, bidirectional attention.
PLAIN_ATTENTION_MODELS = ("bert", "camembert", "distilbert", "electra", "roberta", "xlm-roberta")


def non_padding_mask(lengths: Sequence[int], width: int | None = None) -> NDArray[np.bool_]:
    """Returns a (rows, width) array that is false where a row is padded on the right."""
    return np.arange(width or max(lengths)) < np.array(lengths)[:, None]


def pad_ids(rows: Sequence[Any], is_real: NDArray[np.bool_], padding_id: int) -> NDArray[np.int64]:
    """Returns the rows' ids at the real positions, and the padding id at all others."""
    ids = np.full(is_real.shape, padding_id, np.int64)
    ids[is_real] = np.concatenate(rows)
    return ids


def uses_sdpa(config: Any) -> bool:
    """Returns whether a model computes attention with torch's `scaled_dot_product_attention`."""
    return config._attn_implementation == "sdpa"  # noqa: SLF001


def attention_mask(config: Any, is_real: NDArray[np.bool_], compiled: bool) -> NDArray[Any] | None:
    """Returns the attention mask to give a text model, or None if it needs none.

    Given a mask of two dimensions, transformers waits for the device to learn whether any token is
    padding. The host already knows, and a mask of four dimensions is used as it is. A compiled
    model does not wait.
    """
    plain = config.model_type in PLAIN_ATTENTION_MODELS and not getattr(config, "is_decoder", False)
    if compiled or not plain or not uses_sdpa(config):
        return is_real.astype(np.int64)
    return None if is_real.all() else is_real[:, None, None]


def pool(states: torch.Tensor, is_real: torch.Tensor | None, pooling: Pooling) -> torch.Tensor:
    """Returns one float32 vector for each row of (rows, tokens, width) states.

    Args:
        states: The hidden states, padded on the right.
        is_real: Is true at each position that is not padding. None means that none is.
        pooling: Whether to take the first token, the mean of the real ones or the last real one.
    """
    if pooling == "cls":
        return states[:, 0].float()
    if is_real is None:
        return states.float().mean(1) if pooling == "mean" else states[:, -1].float()
    if pooling == "last":
        return at_positions(states, is_real.sum(1) - 1).float()
    states = states[:, : is_real.shape[1]]  # Longformer, for example, adds padding of its own.
    return torch.where(is_real[..., None], states.float(), 0).sum(1) / is_real.sum(1, keepdim=True)


def at_positions(states: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
    """Returns each row's state at that row's position."""
    return states[torch.arange(len(states), device=states.device), positions]
