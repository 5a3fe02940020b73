"""Turns texts into token ids. Worker processes import this module, so it must not import torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from stream_store._util.errors import StreamStoreError

# Every method through which a tokenizer of transformers could change what its backend gives.
_ENCODING_METHODS = ("__call__", "_encode_plus", "_batch_encode_plus", "_convert_encoding")


def replace_surrogates(text: str) -> str:
    """Replaces any half of a surrogate pair, which JSON can hold but a tokenizer refuses."""
    return text.encode(errors="replace").decode()


def check_vocabulary(tokenizer: Any, model: str) -> None:
    """Refuses the empty tokenizer that transformers makes when a model has no tokenizer files."""
    if len(tokenizer) <= len(set(tokenizer.all_special_ids)):
        raise StreamStoreError(f"{model} has no vocabulary. Save its tokenizer beside its weights.")


class TruncatingTokenizer:
    """A tokenizer of transformers with a fixed limit on the number of tokens.

    If the `tokenizers` library does all of the work, only its part is kept. A worker process then
    does not import transformers and torch, which takes seconds and hundreds of megabytes.
    """

    def __init__(self, tokenizer: Any, max_tokens: int) -> None:
        self._max_tokens = max_tokens
        # This call configures the backend. Later calls change nothing, so threads can share it.
        tokenizer([""], truncation=True, max_length=max_tokens)
        self._tokenizer = _equivalent_backend(tokenizer) or tokenizer

    def __call__(self, texts: list[str], with_types: bool = False) -> list[Any]:
        """Returns each text's ids or, if `with_types` is set, its ids and its token types."""
        if isinstance(self._tokenizer, Tokenizer):
            encodings = self._tokenizer.encode_batch_fast(texts)
            return [(row.ids, row.type_ids) if with_types else row.ids for row in encodings]
        encoded = self._tokenizer(texts, truncation=True, max_length=self._max_tokens)
        if with_types:
            return list(zip(encoded["input_ids"], encoded["token_type_ids"], strict=True))
        return encoded["input_ids"]


@dataclass(frozen=True)
class TokenIds:
    """Prepares texts for a model of transformers, as one array of token ids for each.

    Attributes:
        tokenizer: Gives the ids.
        prompt: Is put before each text.
        max_characters: Longer texts are cut first, so that a huge one is not tokenised in full.
        empty_id: The one token that stands for a text with no tokens.
    """

    tokenizer: TruncatingTokenizer
    prompt: str
    max_characters: int
    empty_id: int

    def __call__(self, items: Sequence[str]) -> list[NDArray[np.int32]]:
        texts = [replace_surrogates(self.prompt + text[: self.max_characters]) for text in items]
        return [np.array(ids or [self.empty_id], np.int32) for ids in self.tokenizer(texts)]


@dataclass(frozen=True)
class SentenceTokens:
    """Prepares texts for sentence-transformers.

    Each text becomes an array with a row of ids and, if `with_types` is set, a row of token types.
    """

    tokenizer: TruncatingTokenizer
    prompt: str
    with_types: bool

    def __call__(self, items: Sequence[str]) -> list[NDArray[np.int32]]:
        texts = [replace_surrogates(self.prompt + text) for text in items]
        return [np.array(row, np.int32, ndmin=2) for row in self.tokenizer(texts, self.with_types)]


def as_utf8(text: str) -> NDArray[np.uint8]:
    """Returns a text's bytes, for a model that must tokenise a whole batch by itself."""
    return np.frombuffer(text.encode(errors="replace"), np.uint8)


def _equivalent_backend(tokenizer: Any) -> Tokenizer | None:
    """Returns a copy of a tokenizer's backend, if transformers adds nothing to what that does."""
    from transformers import PreTrainedTokenizerFast as Wrapper

    with_overrides = any(
        getattr(type(tokenizer), name, None) is not getattr(Wrapper, name, None)
        for name in _ENCODING_METHODS
    )
    # A copy of the backend forgets `split_special_tokens`.
    if with_overrides or not isinstance(tokenizer, Wrapper) or tokenizer.split_special_tokens:
        return None
    try:
        return Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
    except Exception:  # A part that is written in Python raises this base class.
        return None
