"""How many tokens a text model has positions for."""

from typing import Any

_LIMITS = ("max_position_embeddings", "max_encoder_position_embeddings", "max_seq_len")


def token_limit(model: Any, at_most: int) -> int:
    """The longest input that a model of transformers takes, up to `at_most`."""
    config = model.config.get_text_config()
    stated = [getattr(config, name, None) for name in _LIMITS]
    limits = [limit for limit in stated if limit and limit > 0]  # XLNet has none, and says -1
    for module in model.modules():
        # RoBERTa and its kin count positions from just after the padding token's number.
        table = getattr(module, "position_embeddings", None)
        padding = getattr(table, "padding_idx", None)
        if table is not None and padding is not None and hasattr(module, "padding_idx"):
            limits.append(len(table.weight) - padding - 1)
    return min([at_most, *limits])
