"""Text backbones from transformers."""

import math
from typing import Any

import torch
import transformers
from transformers import AutoConfig, AutoModel, AutoTokenizer

from stream_store._util.errors import StreamStoreError
from stream_store._util.messages import Notice
from stream_store.prepare.encoders.models import padding, positions
from stream_store.prepare.encoders.models.batching import BatchedEncoder
from stream_store.prepare.encoders.models.blocks import BlockReader, states_of, unreadable_blocks
from stream_store.prepare.encoders.models.compute import Compute
from stream_store.prepare.encoders.models.pretrained import Pretrained
from stream_store.prepare.encoders.models.tokens import (
    TokenIds,
    TruncatingTokenizer,
    check_vocabulary,
    encodable,
)
from stream_store.prepare.encoders.options import OutputOptions, Pooling, TextOptions

MAX_TOKENS = 1024  # Unless `max_length` is given.
MAX_TOKEN_LENGTH = 256  # In characters. It is twice the length of GPT-2's longest token.
GPU_TOKENS = 8192  # In a batch. A larger batch mixes more lengths, and so has more padding.
EXAMPLE_TEXTS = ("a", "a b c d e f g")  # The reading of `layers` is checked on these.
# These pool the last position, which was padding when they were trained.
PADDED_IN_FULL = ("siglip_text_model", "siglip2_text_model")
# Text towers that can be saved alone with their projection, and the output that it gives.
_TOWERS = {
    "CLIPTextModelWithProjection": "text_embeds",
    "ClapTextModelWithProjection": "text_embeds",
    "MetaClip2TextModelWithProjection": "text_embeds",
    "SiglipTextModel": "pooler_output",
    "Siglip2TextModel": "pooler_output",
}
_OUTPUTS = {
    "cls": "last hidden state of the first token",
    "mean": "mean of the last hidden states over real tokens",
    "last": "last hidden state of the last real token",
}


class TextTransformer(BatchedEncoder):
    """Pools a text's last hidden states or, for CLIP and its kin, gives the projected embedding."""

    chunk_rows = 256
    sorted_batches = math.inf
    varied_shapes = True

    def __init__(
        self,
        pretrained: Pretrained,
        compute: Compute,
        output: OutputOptions | None = None,
        text: TextOptions | None = None,
    ) -> None:
        output, text, name = output or OutputOptions(), text or TextOptions(), pretrained.model
        model = pretrained.backbone(_model_class(pretrained))
        self._projects = hasattr(model, "get_text_features") or type(model).__name__ in _TOWERS
        if not self._projects and model.main_input_name != "input_ids":
            raise StreamStoreError(f"{name} is not a text model.")
        if self._projects and output.pooling:
            raise StreamStoreError(
                f"{name} was trained to project one particular token, so leave `pooling` out."
            )
        self._pooling: Pooling = output.pooling or "mean"
        self._config = model.config.get_text_config()
        self._config.use_cache = False
        self._is_gpt2 = _is_plain_gpt2(self._config)
        if self._config.model_type == "gpt2" and self._config.activation_function == "gelu_new":
            for block in model.h:
                block.mlp.act = torch.nn.GELU("tanh")  # This is the same function as one kernel.
        self._model = model.get_encoder() if model.config.is_encoder_decoder else model
        self._model.to(compute.device)
        kept = self._load_tokenizer(pretrained, model, text)
        super().__init__(
            compute,
            cpu_budget=1024,
            gpu_budget=GPU_TOKENS,
            preprocessing=f"{kept}; an empty text is one end token",
            output="projected embedding" if self._projects else _OUTPUTS[self._pooling],
            **recorded_options(output, text),
        )
        self._blocks = self._block_reader(output, name)
        self.metadata |= self._blocks.metadata
        self.notices = first_token_notices(self._model, output, text.prompt, name)
        if pretrained.has_file("modules.json"):
            summary = (
                f"{name} declares its own pooling, length and normalisation for "
                f"sentence-transformers, but they are ignored. The features are the "
                f"{self.metadata['output']}, from {kept}."
            )
            advice = f"For the declared embedding, use st:{name}."
            self.notices.append(Notice("declared-pooling-ignored", summary, advice))

    def _load_tokenizer(self, pretrained: Pretrained, model: Any, options: TextOptions) -> str:
        """Sets `prepare` and the way to pad, and returns a description of the tokens kept."""
        tokenizer = pretrained.from_transformers(AutoTokenizer)
        check_vocabulary(tokenizer, pretrained.model)
        if options.prompt:
            tokenizer.truncation_side = "right"  # Otherwise a long text could lose its prompt.
        usual = positions.token_limit(model, min(MAX_TOKENS, tokenizer.model_max_length))
        max_tokens, prompt = options.max_length or usual, options.prompt or ""
        positions.check_max_length(max_tokens, model, pretrained.model)
        # A space at the end of the prompt usually becomes part of the text's first token.
        reserved = len(tokenizer(encodable(prompt.rstrip(" ")))["input_ids"])
        positions.check_room_for_text(max_tokens, reserved, pretrained.model)
        self._padding_id = tokenizer.pad_token_id or 0
        end = tokenizer.eos_token_id
        longest = max(usual, max_tokens)
        self.prepare = TokenIds(
            TruncatingTokenizer(tokenizer, max_tokens),
            prompt,
            max_characters=longest * MAX_TOKEN_LENGTH,
            empty_id=self._padding_id if end is None else end,
        )
        in_full = self._projects and self._config.model_type in PADDED_IN_FULL
        self._full_length = longest if in_full else None
        self._pads_left = in_full and tokenizer.padding_side == "left"
        # SigLIP attends to its padding, unless its tokenizer gives a mask.
        unmasked = in_full and "attention_mask" not in tokenizer.model_input_names
        # GPT-2 never looks ahead at padding, and without a mask it can use flash attention.
        self._needs_mask = not unmasked and not self._is_gpt2
        kept = f"the first {max_tokens} tokens"
        if in_full:
            kept += f", padded to {'that length' if longest == max_tokens else longest}"
        return kept

    def _block_reader(self, options: OutputOptions, name: str) -> BlockReader:
        known_projection = self._config.model_type in ("clip_text_model", *PADDED_IN_FULL)
        if options.layers and self._projects and not known_projection:
            raise unreadable_blocks(name)
        example = self.collate(list(self.prepare(EXAMPLE_TEXTS))) if options.layers else ()
        tensors = [self.compute.upload(each) for each in example]
        return BlockReader(
            self._model,
            options,
            name,
            run=lambda: self._features(*tensors),
            pool=lambda states: self._pool(states, *tensors[:2]),
            first_tokens=1 if options.pooling == "cls" else None,
        )

    def size(self, prepared: Any) -> int:
        return self._full_length or len(prepared)

    def collate(self, inputs: list[Any]) -> tuple[Any, ...]:
        real = padding.real_positions([len(ids) for ids in inputs], self._full_length)
        if self._pads_left:
            real = real[:, ::-1].copy()
        ids, mask = padding.padded(inputs, real, self._padding_id), None
        if self._needs_mask:
            mask = padding.attention_mask(self._model.config, real, self.compute.compiled)
        return (ids, real) if mask is None else (ids, real, mask)

    def forward(self, *tensors: Any) -> torch.Tensor:
        with self.compute.autocast():
            return self._blocks.read(
                lambda: self._features(*tensors), lambda states: self._pool(states, *tensors[:2])
            )

    def _features(self, ids: torch.Tensor, real: torch.Tensor, mask: Any = None) -> torch.Tensor:
        if self._is_gpt2:
            return self._pool(_gpt2_states(self._model, ids), ids, real)
        if hasattr(self._model, "get_text_features"):
            return self._model.get_text_features(input_ids=ids, attention_mask=mask).pooler_output
        outputs = self._model(input_ids=ids, attention_mask=mask)
        if self._projects:
            return getattr(outputs, _TOWERS[type(self._model).__name__])
        return self._pool(outputs.last_hidden_state, ids, real)

    def _pool(self, states: torch.Tensor, ids: torch.Tensor, real: torch.Tensor) -> torch.Tensor:
        """Turns hidden states that have passed the final norm into features."""
        if not self._projects:
            return padding.pool(states, real, self._pooling)
        if self._config.model_type in PADDED_IN_FULL:
            return getattr(self._model, "text_model", self._model).head(states[:, -1])
        # CLIP reads the first end token. Old checkpoints wrongly give 2 as its id, which is really
        # the largest id.
        end = self._config.eos_token_id
        ends = (ids if end == 2 else (ids == end).int()).argmax(1)
        return self._model.text_projection(padding.at_positions(states, ends))


def recorded_options(output: OutputOptions, text: TextOptions) -> dict[str, Any]:
    """Returns the metadata for those of `pooling`, `prompt` and `max_length` that are set."""
    given = {"pooling": output.pooling, "prompt": text.prompt, "max_length": text.max_length}
    return {name: value for name, value in given.items() if value is not None}


def first_token_notices(
    model: Any, options: OutputOptions, prompt: str | None, name: str
) -> list[Notice]:
    """Warns if `pooling` picks a token that sees little of its text, and refuses if none."""
    is_causal = any(getattr(module, "is_causal", False) for module in model.modules())
    if options.pooling != "cls" or not is_causal:
        return []
    if prompt:
        raise StreamStoreError(
            f"{name} reads from left to right, so with pooling=cls it would see only the prompt, "
            "and every text would get the same features. Use mean or last."
        )
    summary = (
        f"{name} reads from left to right, so with pooling=cls a text's features depend on its "
        "first token alone."
    )
    return [Notice("first-token-only", summary, "Use mean or last to cover the whole text.")]


def _model_class(pretrained: Pretrained) -> Any:
    """Returns the class to load. AutoModel would want T5's decoder, or drop CLIP's projection."""
    saved_as = (pretrained.from_transformers(AutoConfig).architectures or [""])[0]
    if saved_as.endswith("EncoderModel") or saved_as in _TOWERS:
        return getattr(transformers, saved_as, AutoModel)
    return AutoModel


def _is_plain_gpt2(config: Any) -> bool:
    """Returns whether the model is a GPT-2 whose attention is causal without any mask."""
    is_causal = getattr(config, "is_causal", True)
    return config.model_type == "gpt2" and is_causal and padding.uses_sdpa(config)


def _gpt2_states(model: Any, ids: torch.Tensor) -> torch.Tensor:
    """Returns GPT-2's last hidden states.

    The model's own `forward` waits for the device while it looks for packed sequences. When it is
    compiled, it builds a dense mask instead, which rules out flash attention.
    """
    states = model.wte(ids) + model.wpe(torch.arange(ids.shape[1], device=ids.device))
    for block in model.h:
        states = states_of(block(states))
    return model.ln_f(states)
