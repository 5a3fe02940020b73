"""Embeddings from sentence-transformers. It makes each one; only the batching is ours."""

import copy
import math
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import sentence_transformers
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.util.misc import ORIGINAL_TRANSFORMER_MODELS
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from stream_store.prepare.encoders.models.batching import BatchedEncoder
from stream_store.prepare.encoders.models.compute import Compute
from stream_store.prepare.encoders.models.positions import token_limit
from stream_store.prepare.encoders.models.pretrained import Pretrained
from stream_store.prepare.encoders.models.text import check_vocabulary, encodable

CHARACTERS_A_TOKEN = 4  # a guess, for a model whose tokenizer cannot be asked


def hub_id(model: str) -> str:
    """As in the library, `all-MiniLM-L6-v2` means `sentence-transformers/all-MiniLM-L6-v2`."""
    if "/" in model or Path(model).is_dir() or model.lower() in ORIGINAL_TRANSFORMER_MODELS:
        return model
    return f"sentence-transformers/{model}"


class _Text(NamedTuple):
    text: str
    tokens: int


class Sentences(BatchedEncoder):
    """Batches texts by their tokens, where the library goes by characters, and so pads less."""

    chunk_rows = 256
    sorted_batches = math.inf
    varied_shapes = True

    def __init__(self, pretrained: Pretrained, compute: Compute) -> None:
        with pretrained.loading():
            model = SentenceTransformer(
                pretrained.model,
                revision=pretrained.revision,
                device="cpu",
                trust_remote_code=False,
                model_kwargs={"dtype": torch.float32},
            )
        pretrained.frozen(model, skip=_never_loaded(model, pretrained))
        tokenizer = getattr(model[0], "tokenizer", None)
        self._counter = None
        if isinstance(tokenizer, PreTrainedTokenizerBase):
            check_vocabulary(tokenizer, pretrained.model)
            if model.transformers_model is not None and model.max_seq_length:
                model.max_seq_length = token_limit(model.transformers_model, model.max_seq_length)
            self._counter = copy.deepcopy(tokenizer)  # the model's thread is using the original
        self._counting = threading.Lock()
        self._prompt = model.prompts.get(model.default_prompt_name or "") or ""
        self._model = model.to(compute.device)
        if compute.compiled:
            self._model.compile()
        super().__init__(
            compute,
            cpu_budget=512,
            gpu_budget=32_768,
            preprocessing={
                "max_tokens": model.max_seq_length if self._counter else None,
                "prompt": self._prompt,
            },
            output=[_described(module) for module in model],
            truncated_to=model.truncate_dim,
            sentence_transformers=sentence_transformers.__version__,
        )

    def prepare(self, items: Sequence[str]) -> list[_Text]:
        texts = [encodable(text) for text in items]
        if self._counter is None:
            counts = [len(text) // CHARACTERS_A_TOKEN for text in texts]
        else:
            with self._counting:
                encoded = self._counter([self._prompt + text for text in texts], truncation=True)
            counts = [len(tokens) for tokens in encoded["input_ids"]]
        return [_Text(text, max(count, 1)) for text, count in zip(texts, counts, strict=True)]

    def size(self, prepared: Any) -> int:
        return prepared.tokens

    def run(self, inputs: list[Any]) -> torch.Tensor:
        texts = [each.text for each in inputs]
        with self.compute.autocast():
            features = self._model.encode(
                texts, batch_size=len(texts), convert_to_tensor=True, show_progress_bar=False
            )
        return features.float()


def _never_loaded(model: Any, pretrained: Pretrained) -> set[str]:
    """The weights that the checkpoint lacks, if none is needed. The library leaves them random."""
    skipped = set()
    for prefix, module in model.named_modules():
        if isinstance(module, PreTrainedModel):
            absent = [
                name
                for name, weight in module.named_parameters()
                if not getattr(weight, "_is_hf_initialized", False)  # transformers' own mark
            ]
            pretrained.check_complete(absent)
            skipped |= {f"{prefix}.{name}" for name in absent}
    return skipped


def _described(module: Any) -> str:
    """A module with its settings, such as the kind of pooling."""
    settings = module.get_config_dict() if hasattr(module, "get_config_dict") else ""
    return f"{type(module).__name__}({settings})"
