"""Encoders whose models come from transformers.

`hf:ID` stores what the checkpoint was trained to give, and records which output that was in
`provenance.encoder.output`:

- CLIP, SigLIP or one of their towers: the projected embedding.
- An image classifier: the input of its classifier.
- An audio classifier: the pooled states that its head reads. A linear `projector` counts as part of
  the head.
- A speaker model: its x-vector.
- Any other image model: its pooled output, or else the class token, or else the mean. A masked
  autoencoder sees whole images.
- Any other text or audio model: the mean of the last hidden states. An encoder-decoder gives the
  states of its encoder.

An older set may record a different output. It still opens, and building it again replaces its
features.

Texts are cut at 1,024 tokens, or at the model's own limit if that is lower. SigLIP's texts are
padded to its full length. Settings that a model declares for sentence-transformers are ignored,
with a warning.

For sound, `hf:` has been tested on tiny models of the wav2vec2, HuBERT, WavLM, UniSpeech, data2vec,
Whisper and AST families. CLAP is refused. Padding never changes a clip's features. Whisper reads
the first 30 seconds of a clip, and AST the first 10.
"""

from collections.abc import Sequence
from typing import Any, ClassVar

from stream_store._util.errors import StreamStoreError
from stream_store.prepare.encoders.base import ImageSettings, PretrainedSettings
from stream_store.prepare.encoders.interface import Encoder
from stream_store.prepare.encoders.options import TextOptions
from stream_store.prepare.sources.base import Content


class _TransformersSettings(PretrainedSettings):
    def make_encoder(self: Any, pretrained: Any, compute: Any, content: Content) -> Encoder:
        if content == "texts":
            from stream_store.prepare.encoders.models.text import TextTransformer

            return TextTransformer(pretrained, compute, output=self, text=self)
        if content == "audio":
            from stream_store.prepare.encoders.models.audio import AudioTransformer

            return AudioTransformer(pretrained, compute, self)
        from stream_store.prepare.encoders.models.vision import image_encoder

        return image_encoder(pretrained, compute, self)


class VitSettings(ImageSettings, _TransformersSettings):
    """Stores the last hidden state of ViT's class token."""

    default_model: ClassVar[str] = "google/vit-base-patch16-224"


class Gpt2Settings(TextOptions, _TransformersSettings):
    """Stores the mean of GPT-2's last hidden states."""

    reads: ClassVar[tuple[Content, ...]] = ("texts",)
    default_model: ClassVar[str] = "openai-community/gpt2"


class Wav2Vec2Settings(_TransformersSettings):
    """Stores the mean of wav2vec 2.0's last hidden states."""

    reads: ClassVar[tuple[Content, ...]] = ("audio",)
    default_model: ClassVar[str] = "facebook/wav2vec2-base-960h"


class HubSettings(TextOptions, ImageSettings, _TransformersSettings):
    """Stores the features of any image, text or audio backbone."""

    reads: ClassVar[tuple[Content, ...]] = ("images", "texts", "audio")
    needs_model: ClassVar[bool] = True

    def model_reads(self) -> Sequence[str]:
        import transformers

        from stream_store.prepare.encoders.models.pretrained import Pretrained

        config = Pretrained(self.model_id(), self.revision).from_transformers(
            transformers.AutoConfig
        )
        is_audio = type(config) in transformers.FEATURE_EXTRACTOR_MAPPING
        return ("audio",) if is_audio else ("images", "texts")

    def check_content(self, content: Content, dataset: str) -> None:
        super().check_content(content, dataset)
        text_options = [name for name in TextOptions.model_fields if name in self.as_json()]
        if content != "texts" and text_options:
            raise StreamStoreError(
                f"{dataset} holds {content}, and these options are for texts: "
                f"{', '.join(text_options)}. Leave them out."
            )
