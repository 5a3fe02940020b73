"""Computes embeddings with the modules of sentence-transformers, in batches that we form."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import sentence_transformers
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Pooling, Transformer
from sentence_transformers.util.misc import ORIGINAL_TRANSFORMER_MODELS
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from stream_store._util.errors import StreamStoreError
from stream_store.prepare.encoders.models import blocks, padding, positions, tokens
from stream_store.prepare.encoders.models.batching import BatchedEncoder
from stream_store.prepare.encoders.models.compute import Compute
from stream_store.prepare.encoders.models.pretrained import Pretrained
from stream_store.prepare.encoders.models.text import (
    EXAMPLE_TEXTS,
    GPU_BATCH_TOKENS,
    first_token_notices,
    option_metadata,
)
from stream_store.prepare.encoders.options import OutputOptions, TextOptions
from stream_store.prepare.sources.items import MapOverItems

BYTES_PER_TOKEN = 4  # An estimate, for texts that are not tokenised before they are batched.
_MAX_TOKENS = 2**31 - 1  # A tokenizer that has no limit states one that is too large to use.
_POOLING_MODES = {"cls": "cls", "mean": "mean", "last": "lasttoken"}
_MODEL_MASK = "model_attention_mask"  # Holds what the transformer gets as its `attention_mask`.

Batch = dict[str, Any]  # What the library's modules pass to each other.


def hub_id(model: str) -> str:
    """Returns a model's full ID. As in the library, the default owner is sentence-transformers."""
    if "/" in model or Path(model).is_dir() or model.lower() in ORIGINAL_TRANSFORMER_MODELS:
        return model
    return f"sentence-transformers/{model}"


class SentenceEncoder(BatchedEncoder):
    """Gives what `SentenceTransformer.encode` gives, from batches that are sorted by tokens.

    Most models only call a tokenizer on each text, and `prepare` does that. Any other model, such
    as one with a chat template or static embeddings, preprocesses each batch by itself.
    """

    chunk_rows = 256
    sorted_batches = math.inf
    varied_shapes = True

    def __init__(
        self, pretrained: Pretrained, compute: Compute, output: OutputOptions, text: TextOptions
    ) -> None:
        model = _load_model(pretrained)
        name = pretrained.model
        declared_prompt = model.prompts.get(model.default_prompt_name or "") or ""
        self._prompt = tokens.replace_surrogates(
            declared_prompt if text.prompt is None else text.prompt
        )
        tokenizer = getattr(model[0], "tokenizer", None)
        has_tokenizer = isinstance(tokenizer, PreTrainedTokenizerBase)
        if has_tokenizer:
            tokens.check_vocabulary(tokenizer, name)
            _ensure_padding_token(tokenizer)
            if text.prompt:
                model[0].tokenizer.truncation_side = "right"  # A long text must keep its prompt.
        _limit_length(model, text, self._prompt, name)
        if output.pooling:
            _replace_pooling(model, output.pooling, name)
        self._model = model.to(compute.device)
        self._is_tokenised = _only_tokenises(model[0])
        self.prepare = MapOverItems(tokens.as_utf8)
        if self._is_tokenised:
            self._use_tokenizer(tokenizer)
        super().__init__(
            compute,
            cpu_budget=512,
            gpu_budget=GPU_BATCH_TOKENS,
            preprocessing={
                "max_tokens": model.max_seq_length if has_tokenizer else None,
                "prompt": self._prompt,
            },
            output=[_describe_module(module) for module in model],
            truncated_to=model.truncate_dim,
            sentence_transformers=sentence_transformers.__version__,
            **option_metadata(output, text),
        )
        self._blocks = self._block_reader(output, name)
        self.metadata |= self._blocks.metadata
        self.notices = first_token_notices(model, output, self._prompt, name)

    def _use_tokenizer(self, tokenizer: Any) -> None:
        example = self._model.preprocess([EXAMPLE_TEXTS[0]], prompt=self._prompt)
        # These entries, such as the prompt's length, are the same for every batch.
        self._constants = {
            key: value for key, value in example.items() if not torch.is_tensor(value)
        }
        self._padding_ids = {"input_ids": tokenizer.pad_token_id}
        if "token_type_ids" in example:
            self._padding_ids["token_type_ids"] = tokenizer.pad_token_type_id
        self.prepare = tokens.SentenceTokens(
            tokens.TruncatingTokenizer(tokenizer, min(self._model.max_seq_length, _MAX_TOKENS)),
            self._prompt,
            with_types="token_type_ids" in example,
        )

    def _block_reader(self, options: OutputOptions, name: str) -> blocks.BlockReader:
        first = self._model[0]
        example = {}
        if options.layers:
            if not isinstance(first, Transformer):
                raise blocks.no_blocks_error(name, "layers")
            # A model that asks for all hidden states has a module that mixes them.
            if first.module_output_name != "token_embeddings" or first.config.output_hidden_states:
                raise blocks.unreadable_blocks_error(name)
            example = self._batch(list(self.prepare(EXAMPLE_TEXTS)))
        return blocks.BlockReader(
            first,
            options,
            name,
            run=lambda: self._embedding(example),
            pool=lambda states: self._after_first_module(example | {"token_embeddings": states}),
        )

    def size(self, prepared: Any) -> int:
        if self._is_tokenised:
            return max(prepared.shape[1], 1)
        estimate = (len(self._prompt) + len(prepared)) // BYTES_PER_TOKEN + 1
        return min(estimate, self._model.max_seq_length or estimate)

    def run(self, inputs: list[Any]) -> torch.Tensor:
        return self._forward(self._batch(inputs)).float().contiguous()

    def _batch(self, inputs: list[Any]) -> Batch:
        """Returns the input of the model's first module, on the device."""
        if self._is_tokenised:
            batch = self._pad_batch(inputs)
        else:
            texts = [utf8.tobytes().decode() for utf8 in inputs]
            batch = dict(self._model.preprocess(texts, prompt=self._prompt or None))
        for key, value in batch.items():
            if isinstance(value, np.ndarray | torch.Tensor):
                batch[key] = self.compute.upload(value)
        return batch

    def _pad_batch(self, inputs: list[Any]) -> Batch:
        """Pads on the right, whatever the tokenizer prefers, so that no token's position moves."""
        is_real = padding.non_padding_mask(
            [ids.shape[1] for ids in inputs], width=max(map(self.size, inputs))
        )
        mask = padding.attention_mask(self._model[0].config, is_real, self.compute.compiled)
        batch = self._constants | {"attention_mask": is_real.astype(np.int64), _MODEL_MASK: mask}
        for row, (key, padding_id) in enumerate(self._padding_ids.items()):
            batch[key] = padding.pad_ids([ids[row] for ids in inputs], is_real, padding_id)
        return batch

    def forward(self, *tensors: Any) -> torch.Tensor:
        (batch,) = tensors
        with self.compute.autocast():
            return self._blocks.read(
                lambda: self._embedding(batch),
                lambda states: self._after_first_module(batch | {"token_embeddings": states}),
            )

    def _embedding(self, batch: Batch) -> torch.Tensor:
        inputs = dict(batch)  # The modules change their input.
        if not self._is_tokenised:
            return self._after_first_module(self._model[0](inputs))
        inputs["attention_mask"] = inputs.pop(_MODEL_MASK)
        outputs = self._model[0](inputs)
        return self._after_first_module(outputs | {"attention_mask": batch["attention_mask"]})

    def _after_first_module(self, batch: Batch) -> torch.Tensor:
        for module in list(self._model)[1:]:
            batch = module(batch)
        return batch["sentence_embedding"][:, : self._model.truncate_dim]


def _load_model(pretrained: Pretrained) -> Any:
    with pretrained.loading():
        model = SentenceTransformer(
            pretrained.model,
            revision=pretrained.revision,
            device="cpu",
            trust_remote_code=False,
            model_kwargs={"dtype": torch.float32},
        )
    return pretrained.freeze(model, skip=_missing_weights(model, pretrained))


def _missing_weights(model: Any, pretrained: Pretrained) -> set[str]:
    """Returns the names of the weights that the checkpoint lacks, which the library leaves random.

    It raises an error if any of them is needed.
    """
    skipped = set()
    for prefix, module in model.named_modules():
        if isinstance(module, PreTrainedModel):
            missing = [
                name
                for name, weight in module.named_parameters()
                if not getattr(weight, "_is_hf_initialized", False)  # transformers sets this.
            ]
            pretrained.check_complete(missing)
            skipped |= {f"{prefix}.{name}" for name in missing}
    return skipped


def _ensure_padding_token(tokenizer: Any) -> None:
    """Gives a tokenizer a padding token if it has none. Padding is masked, so any token will do."""
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token or tokenizer.convert_ids_to_tokens(0)


def _only_tokenises(module: Any) -> bool:
    """Returns whether a model's first module prepares a text by one plain call of a tokenizer."""
    return (
        type(module) is Transformer
        and isinstance(module.processor, PreTrainedTokenizerBase)
        and module.transformer_task == "feature-extraction"
        and set(module.modality_config) == {"text"}
        and not module.processing_kwargs
        and not module.can_flatten_inputs
        and set(module.processor.model_input_names) - {"token_type_ids"}
        == {"input_ids", "attention_mask"}
    )


def _limit_length(model: Any, options: TextOptions, prompt: str, name: str) -> None:
    """Sets the largest number of tokens that the model reads."""
    first = model[0]
    backbone = model.transformers_model
    tokenizer: Any = getattr(first, "tokenizer", None)
    has_limit = isinstance(tokenizer, PreTrainedTokenizerBase) and backbone is not None
    if has_limit and model.max_seq_length:
        model.max_seq_length = positions.token_limit(backbone, model.max_seq_length)
    if options.max_length:
        if not has_limit or not isinstance(first, Transformer) or _fixes_length(first):
            raise StreamStoreError(
                f"{name} does not let the length of its input be set, so leave `max_length` out."
            )
        positions.check_max_length(options.max_length, backbone, name)
    if has_limit and (options.max_length or options.prompt):
        max_tokens = options.max_length or model.max_seq_length
        model.max_seq_length = _MAX_TOKENS  # The prompt is counted in full.
        # A space at the end of the prompt usually becomes part of the text's first token.
        reserved = model.preprocess([""], prompt=prompt.rstrip(" "))["input_ids"].shape[-1]
        if not _fixes_length(first):
            positions.check_room_for_text(max_tokens, reserved, name)
        model.max_seq_length = max_tokens


def _fixes_length(module: Any) -> bool:
    """Returns whether a module's own settings override its tokenizer's limit on tokens."""
    settings = getattr(module, "processing_kwargs", None) or {}
    options = {**settings.get("common", {}), **settings.get("text", {})}
    pads_to_max_length = options.get("padding") == "max_length"
    return pads_to_max_length or "max_length" in options or not options.get("truncation", True)


def _replace_pooling(model: Any, pooling: str, name: str) -> None:
    """Changes the mode of the model's pooling module, and keeps the modules after it."""
    pooling_modules = [module for module in model if isinstance(module, Pooling)]
    if len(pooling_modules) != 1 or not isinstance(pooling_modules[0].pooling_mode, str):
        raise StreamStoreError(
            f"{name} does not pool its tokens in exactly one way that could be replaced, so leave "
            "`pooling` out."
        )
    pooling_modules[0].pooling_mode = _POOLING_MODES[pooling]


def _describe_module(module: Any) -> str:
    """Returns a module's name with its settings, such as the type of pooling."""
    settings = module.get_config_dict() if hasattr(module, "get_config_dict") else ""
    return f"{type(module).__name__}({settings})"
