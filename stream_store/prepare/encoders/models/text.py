"""Text backbones from transformers."""

import math
from typing import Any

import torch
import transformers
from transformers import AutoConfig, AutoModel, AutoTokenizer

from stream_store._util.errors import StreamStoreError
from stream_store._util.messages import Notice
from stream_store.prepare.encoders.models import blocks, padding, positions, tokens
from stream_store.prepare.encoders.models.batching import BatchedEncoder
from stream_store.prepare.encoders.models.compute import Compute
from stream_store.prepare.encoders.models.pretrained import Pretrained
from stream_store.prepare.encoders.options import OutputOptions, Pooling, TextOptions

MAX_TOKENS = 1024  # The option `max_length` overrides this.
MAX_TOKEN_CHARACTERS = 256  # This is twice the length of GPT-2's longest token.
GPU_BATCH_TOKENS = 8192  # A larger batch mixes more lengths, and so has more padding.
EXAMPLE_TEXTS = ("a", "a b c d e f g")  # The reading of `layers` is checked on these.
# These pool the last position, which was padding when they were trained.
FULLY_PADDED_MODELS = ("siglip_text_model", "siglip2_text_model")
# Text towers that can be saved alone with their projection, and the output that it gives.
_TEXT_TOWER_OUTPUTS = {
    "CLIPTextModelWithProjection": "text_embeds",
    "ClapTextModelWithProjection": "text_embeds",
    "MetaClip2TextModelWithProjection": "text_embeds",
    "SiglipTextModel": "pooler_output",
    "Siglip2TextModel": "pooler_output",
}
_DESCRIPTIONS = {
    "cls": "last hidden state of the first token",
    "mean": "mean of the last hidden states over real tokens",
    "last": "last hidden state of the last real token",
}


class TextTransformer(BatchedEncoder):
    """Pools a text's last hidden states or, for models like CLIP, gives the projected embedding."""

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
        output = output or OutputOptions()
        text = text or TextOptions()
        name = pretrained.model
        model = pretrained.backbone(_model_class(pretrained))
        self._has_projection = (
            hasattr(model, "get_text_features") or type(model).__name__ in _TEXT_TOWER_OUTPUTS
        )
        if not self._has_projection and model.main_input_name != "input_ids":
            raise StreamStoreError(f"{name} is not a text model.")
        if self._has_projection and output.pooling:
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
        truncation = self._load_tokenizer(pretrained, model, text)
        super().__init__(
            compute,
            cpu_budget=1024,
            gpu_budget=GPU_BATCH_TOKENS,
            preprocessing=f"{truncation}; an empty text is one end token",
            output="projected embedding" if self._has_projection else _DESCRIPTIONS[self._pooling],
            **option_metadata(output, text),
        )
        self._blocks = self._block_reader(output, name)
        self.metadata |= self._blocks.metadata
        self.notices = first_token_notices(self._model, output, text.prompt, name)
        if pretrained.has_file("modules.json"):
            summary = (
                f"{name} declares its own pooling, length and normalisation for "
                f"sentence-transformers, but they are ignored. The features are the "
                f"{self.metadata['output']}, from {truncation}."
            )
            advice = f"For the declared embedding, use st:{name}."
            self.notices.append(Notice("declared-pooling-ignored", summary, advice))

    def _load_tokenizer(self, pretrained: Pretrained, model: Any, options: TextOptions) -> str:
        """Sets `prepare` and the way to pad, and returns a description of the tokens kept."""
        tokenizer = pretrained.from_transformers(AutoTokenizer)
        tokens.check_vocabulary(tokenizer, pretrained.model)
        if options.prompt:
            tokenizer.truncation_side = "right"  # Otherwise a long text could lose its prompt.
        default_limit = positions.token_limit(model, min(MAX_TOKENS, tokenizer.model_max_length))
        max_tokens = options.max_length or default_limit
        prompt = options.prompt or ""
        positions.check_max_length(max_tokens, model, pretrained.model)
        # A space at the end of the prompt usually becomes part of the text's first token.
        reserved = len(tokenizer(tokens.replace_surrogates(prompt.rstrip(" ")))["input_ids"])
        positions.check_room_for_text(max_tokens, reserved, pretrained.model)
        self._padding_id = tokenizer.pad_token_id or 0
        end_id = tokenizer.eos_token_id
        longest = max(default_limit, max_tokens)
        self.prepare = tokens.TokenIds(
            tokens.TruncatingTokenizer(tokenizer, max_tokens),
            prompt,
            max_characters=longest * MAX_TOKEN_CHARACTERS,
            empty_id=self._padding_id if end_id is None else end_id,
        )
        is_fully_padded = self._has_projection and self._config.model_type in FULLY_PADDED_MODELS
        self._full_length = longest if is_fully_padded else None
        self._pads_left = is_fully_padded and tokenizer.padding_side == "left"
        # SigLIP attends to its padding, unless its tokenizer gives a mask.
        unmasked = is_fully_padded and "attention_mask" not in tokenizer.model_input_names
        # GPT-2 never looks ahead at padding, and without a mask it can use flash attention.
        self._needs_mask = not unmasked and not self._is_gpt2
        truncation = f"the first {max_tokens} tokens"
        if is_fully_padded:
            truncation += f", padded to {'that length' if longest == max_tokens else longest}"
        return truncation

    def _block_reader(self, options: OutputOptions, name: str) -> blocks.BlockReader:
        known_projection = self._config.model_type in ("clip_text_model", *FULLY_PADDED_MODELS)
        if options.layers and self._has_projection and not known_projection:
            raise blocks.unreadable_blocks_error(name)
        example = self.collate(list(self.prepare(EXAMPLE_TEXTS))) if options.layers else ()
        tensors = [self.compute.upload(array) for array in example]
        return blocks.BlockReader(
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
        is_real = padding.non_padding_mask([len(ids) for ids in inputs], self._full_length)
        if self._pads_left:
            is_real = is_real[:, ::-1].copy()
        ids = padding.pad_ids(inputs, is_real, self._padding_id)
        mask = None
        if self._needs_mask:
            mask = padding.attention_mask(self._model.config, is_real, self.compute.compiled)
        return (ids, is_real) if mask is None else (ids, is_real, mask)

    def forward(self, *tensors: Any) -> torch.Tensor:
        with self.compute.autocast():
            return self._blocks.read(
                lambda: self._features(*tensors), lambda states: self._pool(states, *tensors[:2])
            )

    def _features(self, ids: torch.Tensor, is_real: torch.Tensor, mask: Any = None) -> torch.Tensor:
        if self._is_gpt2:
            return self._pool(_gpt2_states(self._model, ids), ids, is_real)
        if hasattr(self._model, "get_text_features"):
            return self._model.get_text_features(input_ids=ids, attention_mask=mask).pooler_output
        outputs = self._model(input_ids=ids, attention_mask=mask)
        if self._has_projection:
            return getattr(outputs, _TEXT_TOWER_OUTPUTS[type(self._model).__name__])
        return self._pool(outputs.last_hidden_state, ids, is_real)

    def _pool(self, states: torch.Tensor, ids: torch.Tensor, is_real: torch.Tensor) -> torch.Tensor:
        """Turns hidden states that have passed the final norm into features."""
        if not self._has_projection:
            return padding.pool(states, is_real, self._pooling)
        if self._config.model_type in FULLY_PADDED_MODELS:
            return getattr(self._model, "text_model", self._model).head(states[:, -1])
        # CLIP reads the first end token. Old checkpoints wrongly give 2 as its id, which is really
        # the largest id.
        end_id = self._config.eos_token_id
        end_positions = ids.argmax(1) if end_id == 2 else (ids == end_id).int().argmax(1)
        return self._model.text_projection(padding.at_positions(states, end_positions))


def option_metadata(output: OutputOptions, text: TextOptions) -> dict[str, Any]:
    """Returns the metadata for those of `pooling`, `prompt` and `max_length` that are set."""
    options = {"pooling": output.pooling, "prompt": text.prompt, "max_length": text.max_length}
    return {name: value for name, value in options.items() if value is not None}


def first_token_notices(
    model: Any, options: OutputOptions, prompt: str | None, name: str
) -> list[Notice]:
    """Returns a warning if `pooling=cls` is used with a causal model.

    The first token of such a model sees no later token. With a prompt it would see none of the
    text, so an error is raised instead.
    """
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
    saved_class = (pretrained.from_transformers(AutoConfig).architectures or [""])[0]
    if saved_class.endswith("EncoderModel") or saved_class in _TEXT_TOWER_OUTPUTS:
        return getattr(transformers, saved_class, AutoModel)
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
        states = blocks.hidden_states_of(block(states))
    return model.ln_f(states)
