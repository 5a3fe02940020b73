"""Text backbones from transformers."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from transformers import AutoModel, AutoTokenizer

from stream_store.errors import StreamStoreError
from stream_store.prepare.encoders.pretrained import Pretrained, exact_inference
from stream_store.store.reader import Features

MAX_TOKENS = 1024
MAX_TOKEN_LENGTH = 256  # in characters, and twice GPT-2's longest


class TextTransformer:
    """The mean of the last hidden states over a text's real tokens."""

    def __init__(self, pretrained: Pretrained) -> None:
        model = pretrained.backbone(AutoModel)
        self._projects = hasattr(model, "get_text_features")  # CLIP and its kin
        if not self._projects and model.main_input_name != "input_ids":
            raise StreamStoreError(f"{pretrained.model} is not a text model.")
        self._tokenizer = pretrained.from_transformers(AutoTokenizer)
        config = model.config.get_text_config()
        config.use_cache = False
        self._model = model.get_encoder() if model.config.is_encoder_decoder else model
        self._device = pretrained.device
        positions = getattr(config, "max_position_embeddings", MAX_TOKENS)
        self._max_tokens = min(MAX_TOKENS, positions, self._tokenizer.model_max_length)
        on_cpu = self._device.type == "cpu"
        self._token_budget = 1024 if on_cpu else 16_384
        self.chunk_rows = 64 if on_cpu else 1024
        averaged = "mean of the last hidden states over real tokens"
        self.facts: dict[str, Any] = {
            "preprocessing": f"the first {self._max_tokens} tokens; an empty text is one end token",
            "output": "projected embedding" if self._projects else averaged,
        }

    def prepare(self, item: str) -> list[int]:
        # JSON can hold half a surrogate pair, which the tokenizer refuses.
        text = item[: self._max_tokens * MAX_TOKEN_LENGTH].encode(errors="replace").decode()
        tokens = self._tokenizer.encode(text, truncation=True, max_length=self._max_tokens)
        return tokens or [self._tokenizer.eos_token_id]

    def encode(self, inputs: Sequence[list[int]]) -> Features:
        batches = list(_by_length([len(tokens) for tokens in inputs], self._token_budget))
        features = np.concatenate(
            [self._forward([inputs[row] for row in rows]) for rows in batches]
        )
        return features[np.concatenate(batches).argsort()]

    def _forward(self, tokens: list[list[int]]) -> Features:
        pad = torch.nn.utils.rnn.pad_sequence
        padding = self._tokenizer.pad_token_id or 0  # masked, so GPT-2 needs no real one
        ids = pad([torch.tensor(row) for row in tokens], True, padding).to(self._device)
        mask = pad([torch.ones(len(row), dtype=torch.long) for row in tokens], True).to(
            self._device
        )
        with exact_inference():
            if self._projects:
                projected = self._model.get_text_features(input_ids=ids, attention_mask=mask)
                return projected.pooler_output.cpu().numpy()
            hidden = self._model(input_ids=ids, attention_mask=mask).last_hidden_state
            return ((hidden * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)).cpu().numpy()


def _by_length(lengths: list[int], budget: int) -> Iterator[list[int]]:
    """Groups texts of like length, so that little of a batch is padding."""
    batch: list[int] = []
    for row in sorted(range(len(lengths)), key=lengths.__getitem__):
        if batch and (len(batch) + 1) * lengths[row] > budget:
            yield batch
            batch = []
        batch.append(row)
    yield batch
