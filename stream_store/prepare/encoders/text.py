"""A language model's last hidden states, averaged over a text's real tokens."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from transformers import AutoModel, AutoTokenizer

from stream_store.prepare.encoders.pretrained import Pretrained, exact_inference
from stream_store.store.reader import Features

MAX_TOKENS = 1024


class MeanOfTokens:
    def __init__(self, pretrained: Pretrained) -> None:
        self._tokenizer = pretrained.from_transformers(AutoTokenizer)
        self._model = pretrained.backbone(AutoModel)
        self._model.config.use_cache = False
        self._device = pretrained.device
        positions = getattr(self._model.config, "max_position_embeddings", MAX_TOKENS)
        self._max_tokens = min(MAX_TOKENS, positions, self._tokenizer.model_max_length)
        on_cpu = self._device.type == "cpu"
        self._token_budget = 1024 if on_cpu else 16_384
        self.chunk_rows = 64 if on_cpu else 1024
        self.facts: dict[str, Any] = {
            "preprocessing": f"the first {self._max_tokens} tokens; an empty text is one end token",
            "output": "mean of the last hidden states over real tokens",
        }

    def encode(self, items: Sequence[str]) -> Features:
        encoded = self._tokenizer(list(items), truncation=True, max_length=self._max_tokens)
        tokens = [ids or [self._tokenizer.eos_token_id] for ids in encoded["input_ids"]]
        features = np.empty((len(tokens), self._model.config.hidden_size), np.float32)
        for rows in _by_length([len(ids) for ids in tokens], self._token_budget):
            features[rows] = self._forward([tokens[row] for row in rows])
        return features

    def _forward(self, tokens: list[list[int]]) -> Features:
        pad = torch.nn.utils.rnn.pad_sequence
        padding = self._tokenizer.pad_token_id or 0  # masked, so GPT-2 needs no real one
        ids = pad([torch.tensor(row) for row in tokens], True, padding).to(self._device)
        mask = pad([torch.ones(len(row), dtype=torch.long) for row in tokens], True).to(
            self._device
        )
        with exact_inference():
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
