"""Text backbones from transformers."""

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from transformers import AutoModel, AutoTokenizer

from stream_store._util.errors import StreamStoreError
from stream_store.prepare.encoders.models.compute import BatchedEncoder, Compute
from stream_store.prepare.encoders.models.pretrained import Pretrained

MAX_TOKENS = 1024
MAX_TOKEN_LENGTH = 256  # in characters, and twice GPT-2's longest


class TextTransformer(BatchedEncoder):
    """The mean of the last hidden states over a text's real tokens."""

    def __init__(self, pretrained: Pretrained, compute: Compute) -> None:
        model = pretrained.backbone(AutoModel)
        self._projects = hasattr(model, "get_text_features")  # CLIP and its kin
        if not self._projects and model.main_input_name != "input_ids":
            raise StreamStoreError(f"{pretrained.model} is not a text model.")
        self._tokenizer = pretrained.from_transformers(AutoTokenizer)
        self._tokenising = threading.Lock()  # it has threads of its own, and is not re-entrant
        config = model.config.get_text_config()
        config.use_cache = False
        self._causal = config.model_type == "gpt2"
        if self._causal and config.activation_function == "gelu_new":
            for block in model.h:
                block.mlp.act = torch.nn.GELU("tanh")  # the same function, as one kernel
        self._model = (model.get_encoder() if model.config.is_encoder_decoder else model).to(
            compute.device
        )
        positions = getattr(config, "max_position_embeddings", MAX_TOKENS)
        self._max_tokens = min(MAX_TOKENS, positions, self._tokenizer.model_max_length)
        averaged = "mean of the last hidden states over real tokens"
        super().__init__(
            compute,
            cpu_budget=1024,
            gpu_budget=32_768,
            preprocessing=f"the first {self._max_tokens} tokens; an empty text is one end token",
            output="projected embedding" if self._projects else averaged,
        )

    def prepare(self, items: Sequence[str]) -> list[list[int]]:
        longest = self._max_tokens * MAX_TOKEN_LENGTH
        # JSON can hold half a surrogate pair, which the tokenizer refuses.
        texts = [text[:longest].encode(errors="replace").decode() for text in items]
        with self._tokenising:
            encoded = self._tokenizer(texts, truncation=True, max_length=self._max_tokens)
        return [tokens or [self._tokenizer.eos_token_id] for tokens in encoded["input_ids"]]

    def size(self, prepared: Any) -> int:
        return len(prepared)

    def collate(self, inputs: list[Any]) -> tuple[Any, ...]:
        lengths = np.array([len(tokens) for tokens in inputs])
        real = np.arange(lengths.max()) < lengths[:, None]
        ids = np.full(real.shape, self._tokenizer.pad_token_id or 0, np.int64)
        ids[real] = np.concatenate(inputs)
        return ids, real.astype(np.int64)

    def forward(self, *tensors: Any) -> torch.Tensor:
        ids, real = tensors
        dtype = self.compute.dtype
        # Only the matrix products are halved: GPT-2's sums reach thousands beside values of 0.1.
        with torch.autocast(ids.device.type, dtype, enabled=dtype != torch.float32):
            if self._projects:
                return self._model.get_text_features(
                    input_ids=ids, attention_mask=real
                ).pooler_output
            # A causal model never looks ahead at padding, and without a mask attention is fused.
            mask = None if self._causal else real
            hidden = self._model(input_ids=ids, attention_mask=mask).last_hidden_state
        return (hidden.float() * real[..., None]).sum(1) / real.sum(1, keepdim=True)
