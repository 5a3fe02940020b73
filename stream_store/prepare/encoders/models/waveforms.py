"""Runs wav2vec 2.0 and similar models on clips of different lengths in one batch."""

from typing import Any

import torch
from torch.nn.functional import pad

from stream_store.prepare.encoders.models.blocks import hidden_states_of
from stream_store.prepare.encoders.models.padding import uses_sdpa

# Once their first convolutions have seen each clip alone, a mask hides all padding from these.
MASKABLE_MODELS = ("wav2vec2", "hubert", "wavlm", "unispeech", "unispeech-sat")


def is_maskable(config: Any) -> bool:
    """Returns whether padding can be hidden from a model."""
    altered = getattr(config, "add_adapter", False) or getattr(config, "conv_pos_batch_norm", False)
    return config.model_type in MASKABLE_MODELS and not altered


def padded_frames(convolutions: Any, clips: list[torch.Tensor]) -> tuple[torch.Tensor, list[int]]:
    """Returns the clips' frames as (rows, channels, frames), and each clip's number of frames.

    The convolutions see one clip at a time, because their norm over time would see any padding.
    """
    frames = [convolutions(clip[None])[0] for clip in clips]
    counts = [clip_frames.shape[1] for clip_frames in frames]
    longest = max(counts)
    return torch.stack(
        [pad(clip_frames, (0, longest - clip_frames.shape[1])) for clip_frames in frames]
    ), counts


def last_states(model: Any, frames: torch.Tensor, is_real: torch.Tensor) -> torch.Tensor:
    """Returns the last hidden states for padded frames. `is_real` is false at the padding.

    It takes the steps of the model's encoder, which would wait for the device to inspect the mask.
    """
    encoder, config = model.encoder, model.config
    states = hidden_states_of(model.feature_projection(frames.transpose(1, 2)))
    if config.model_type == "wavlm" or not uses_sdpa(config):
        return encoder(states, attention_mask=is_real)[0]
    states = states.masked_fill(~is_real[..., None], 0)
    states = states + encoder.pos_conv_embed(states)
    if not config.do_stable_layer_norm:
        states = encoder.layer_norm(states)
    for block in encoder.layers:
        states = hidden_states_of(block(states, attention_mask=is_real[:, None, None]))
    return encoder.layer_norm(states) if config.do_stable_layer_norm else states
