"""Text backbones from transformers."""

import math
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import transformers
from transformers import AutoConfig, AutoModel, AutoTokenizer

from stream_store._util.errors import StreamStoreError
from stream_store.prepare.encoders.models.batching import BatchedEncoder
from stream_store.prepare.encoders.models.compute import Compute
from stream_store.prepare.encoders.models.positions import token_limit
from stream_store.prepare.encoders.models.pretrained import Pretrained

MAX_TOKENS = 1024
MAX_TOKEN_LENGTH = 256  # in characters, and twice GPT-2's longest
# These pool the last position, which was padding when they were trained.
PADDED_IN_FULL = ("siglip_text_model", "siglip2_text_model")


def encodable(text: str) -> str:
    """JSON can hold half a surrogate pair, which a tokenizer refuses."""
    return text.encode(errors="replace").decode()


def check_vocabulary(tokenizer: Any, model: str) -> None:
    """Without a tokenizer's files, transformers makes one to which every word is unknown."""
    if len(tokenizer) <= len(set(tokenizer.all_special_ids)):
        raise StreamStoreError(f"{model} has no vocabulary. Save its tokenizer beside its weights.")


def _model_class(pretrained: Pretrained) -> Any:
    """For the encoder of a T5 or its kin, saved alone, AutoModel would want a decoder too."""
    saved_as = pretrained.from_transformers(AutoConfig).architectures or [""]
    if saved_as[0].endswith("EncoderModel"):
        return getattr(transformers, saved_as[0], AutoModel)
    return AutoModel


class TextTransformer(BatchedEncoder):
    """The mean of the last hidden states over a text's real tokens."""

    chunk_rows = 256
    sorted_batches = math.inf
    varied_shapes = True

    def __init__(self, pretrained: Pretrained, compute: Compute) -> None:
        model = pretrained.backbone(_model_class(pretrained))
        self._projects = hasattr(model, "get_text_features")  # CLIP and its kin
        if not self._projects and model.main_input_name != "input_ids":
            raise StreamStoreError(f"{pretrained.model} is not a text model.")
        self._tokenizer = pretrained.from_transformers(AutoTokenizer)
        check_vocabulary(self._tokenizer, pretrained.model)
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
        self._max_tokens = token_limit(model, min(MAX_TOKENS, self._tokenizer.model_max_length))
        self._in_full = self._projects and config.model_type in PADDED_IN_FULL
        kept = f"the first {self._max_tokens} tokens"
        if self._in_full:
            kept += ", padded to that length"
        averaged = "mean of the last hidden states over real tokens"
        super().__init__(
            compute,
            cpu_budget=1024,
            gpu_budget=32_768,
            preprocessing=f"{kept}; an empty text is one end token",
            output="projected embedding" if self._projects else averaged,
        )
        if pretrained.has_file("modules.json"):
            self.notes = [
                f"{pretrained.model} declares its own pooling, length and normalising for "
                f"sentence-transformers. They are ignored: this takes the {self.metadata['output']}"
                f", from {kept}. For the declared embedding, use st:{pretrained.model}."
            ]

    def prepare(self, items: Sequence[str]) -> list[list[int]]:
        longest = self._max_tokens * MAX_TOKEN_LENGTH
        texts = [encodable(text[:longest]) for text in items]
        with self._tokenising:
            encoded = self._tokenizer(texts, truncation=True, max_length=self._max_tokens)
        end = self._tokenizer.eos_token_id
        empty = [self._tokenizer.pad_token_id or 0] if end is None else [end]
        return [tokens or empty for tokens in encoded["input_ids"]]

    def size(self, prepared: Any) -> int:
        return self._max_tokens if self._in_full else len(prepared)

    def collate(self, inputs: list[Any]) -> tuple[Any, ...]:
        lengths = np.array([len(tokens) for tokens in inputs])
        real = np.arange(max(map(self.size, inputs))) < lengths[:, None]
        if self._in_full and self._tokenizer.padding_side == "left":
            real = real[:, ::-1]
        ids = np.full(real.shape, self._tokenizer.pad_token_id or 0, np.int64)
        ids[real] = np.concatenate(inputs)
        return ids, real.astype(np.int64)

    def forward(self, *tensors: Any) -> torch.Tensor:
        ids, real = tensors
        with self.compute.autocast():
            if self._projects:
                # SigLIP attends to its padding, unless its tokenizer gives a mask.
                masked = not self._in_full or "attention_mask" in self._tokenizer.model_input_names
                return self._model.get_text_features(
                    input_ids=ids, attention_mask=real if masked else None
                ).pooler_output
            # A causal model never looks ahead at padding, and without a mask attention is fused.
            mask = None if self._causal else real
            hidden = self._model(input_ids=ids, attention_mask=mask).last_hidden_state
        return (hidden.float() * real[..., None]).sum(1) / real.sum(1, keepdim=True)
