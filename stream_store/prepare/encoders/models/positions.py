"""How many tokens a text model has positions for, and how many of them a text may use."""

import sys
from typing import Any

from stream_store._util.errors import StreamStoreError

_LIMIT_ATTRIBUTES = ("max_position_embeddings", "max_encoder_position_embeddings", "max_seq_len")


def token_limit(model: Any, at_most: int = sys.maxsize) -> int:
    """Returns the length of the longest input that a model takes, up to `at_most`."""
    config = model.config.get_text_config()
    stated = [getattr(config, name, None) for name in _LIMIT_ATTRIBUTES]
    limits = [limit for limit in stated if limit and limit > 0]  # XLNet gives -1 for no limit.
    for module in model.modules():
        # RoBERTa and similar models count positions from just after the padding token's id.
        table = getattr(module, "position_embeddings", None)
        padding_id = getattr(table, "padding_idx", None)
        if table is not None and padding_id is not None and hasattr(module, "padding_idx"):
            limits.append(len(table.weight) - padding_id - 1)
    return min([at_most, *limits])


def check_max_length(max_length: int, model: Any, name: str) -> None:
    """Refuses a `max_length` that is more than the model has positions for."""
    limit = token_limit(model)
    if max_length > limit:
        raise StreamStoreError(
            f"max_length is {max_length}, but {name} has positions for only {limit} tokens."
        )


def check_room_for_text(max_tokens: int, reserved: int, name: str) -> None:
    """Refuses a limit that the prompt and the special tokens, `reserved` in all, would fill."""
    if reserved >= max_tokens:
        raise StreamStoreError(
            f"{name} would read none of each text, because the prompt and the special tokens take "
            f"{reserved} tokens and the limit is {max_tokens}. Raise max_length or use a shorter "
            "prompt."
        )
