"""Encoders whose models come from sentence-transformers."""

from typing import Any, ClassVar

from stream_store._util.errors import require_pipeline
from stream_store.prepare.encoders.base import PretrainedSettings
from stream_store.prepare.encoders.interface import Encoder
from stream_store.prepare.encoders.options import TextOptions
from stream_store.prepare.sources.base import Content


class SentenceSettings(TextOptions, PretrainedSettings):
    """Stores the embedding that `SentenceTransformer(ID).encode` returns."""

    reads: ClassVar[tuple[Content, ...]] = ("texts",)
    needs_model: ClassVar[bool] = True
    model_files: ClassVar[tuple[str, ...]] = ("modules.json", "config.json")

    def model_id(self) -> str:
        require_pipeline("sentence_transformers")
        from stream_store.prepare.encoders.models.sentences import hub_id

        return hub_id(super().model_id())

    def make_encoder(self, pretrained: Any, compute: Any, content: Content) -> Encoder:
        from stream_store.prepare.encoders.models.sentences import SentenceEncoder

        return SentenceEncoder(pretrained, compute, output=self, text=self)


class MiniLmSettings(SentenceSettings):
    """Stores the sentence embedding of all-MiniLM-L6-v2."""

    needs_model: ClassVar[bool] = False
    default_model: ClassVar[str] = "sentence-transformers/all-MiniLM-L6-v2"
