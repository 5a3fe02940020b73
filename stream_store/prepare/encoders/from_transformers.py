"""Encoders whose models come from transformers."""

from typing import Any, ClassVar

from stream_store._util.errors import StreamStoreError
from stream_store.prepare.encoders.base import ImageSettings, PretrainedSettings
from stream_store.prepare.encoders.interface import Encoder
from stream_store.prepare.encoders.options import OutputOptions, TextOptions
from stream_store.prepare.sources.base import Content


class _Backbone(ImageSettings):
    def wrap(self, pretrained: Any, compute: Any, content: Content) -> Encoder:
        from stream_store.prepare.encoders.models.vision import image_encoder

        return image_encoder(pretrained, compute, self)


class VitSettings(_Backbone):
    """ViT's first token."""

    default_model: ClassVar[str] = "google/vit-base-patch16-224"


class Gpt2Settings(TextOptions, PretrainedSettings):
    """The mean of GPT-2's last hidden states."""

    reads: ClassVar[tuple[Content, ...]] = ("texts",)
    default_model: ClassVar[str] = "openai-community/gpt2"

    def wrap(self, pretrained: Any, compute: Any, content: Content) -> Encoder:
        return _text_encoder(pretrained, compute, self, self)


class Wav2Vec2Settings(PretrainedSettings):
    """The mean of wav2vec 2.0's last hidden states."""

    reads: ClassVar[tuple[Content, ...]] = ("audio",)
    default_model: ClassVar[str] = "facebook/wav2vec2-base-960h"

    def wrap(self, pretrained: Any, compute: Any, content: Content) -> Encoder:
        return _audio_encoder(pretrained, compute, self)


class HubSettings(TextOptions, _Backbone):
    """Any image, text or audio backbone."""

    reads: ClassVar[tuple[Content, ...]] = ("images", "texts", "audio")
    needs_model: ClassVar[bool] = True

    def wrap(self, pretrained: Any, compute: Any, content: Content) -> Encoder:
        if content == "texts":
            return _text_encoder(pretrained, compute, self, self)
        if content == "audio":
            return _audio_encoder(pretrained, compute, self)
        return super().wrap(pretrained, compute, content)

    def check_reads(self, content: Content, dataset: str) -> None:
        super().check_reads(content, dataset)
        text_options = [name for name in TextOptions.model_fields if name in self.as_json()]
        if content != "texts" and text_options:
            raise StreamStoreError(
                f"{dataset} holds {content}, and these options are for texts: "
                f"{', '.join(text_options)}. Leave them out."
            )


def _text_encoder(
    pretrained: Any, compute: Any, output: OutputOptions, text: TextOptions
) -> Encoder:
    from stream_store.prepare.encoders.models.text import TextTransformer

    return TextTransformer(pretrained, compute, output, text)


def _audio_encoder(pretrained: Any, compute: Any, options: OutputOptions) -> Encoder:
    from stream_store.prepare.encoders.models.audio import AudioTransformer

    return AudioTransformer(pretrained, compute, options)
