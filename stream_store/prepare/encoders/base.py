"""The settings that name an encoder, declare its options and load it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from pydantic import model_validator

from stream_store._util.errors import StreamStoreError, require_pipeline
from stream_store._util.validation import Settings
from stream_store.prepare.encoders.interface import Encoder
from stream_store.prepare.encoders.options import ImageOptions, OutputOptions
from stream_store.prepare.sources.base import Content, Rows

if TYPE_CHECKING:
    from stream_store.prepare.encoders.models.compute import Compute
    from stream_store.prepare.encoders.models.pretrained import Pretrained

DEFAULT_ENCODERS: dict[Content, str] = {
    "images": "vit",
    "texts": "gpt2",
    "audio": "wav2vec2",
    "features": "raw",
}


@dataclass(frozen=True)
class Target:
    """The type of data that an encoder is loaded for, and how it should run."""

    content: Content
    device: str
    compiled: bool = False
    network: Path | None = None  # The file that `EncoderSettings.train` wrote.


class EncoderSettings(Settings):
    """Describes and loads an encoder. The fields of a subclass are the encoder's options."""

    reads: ClassVar[tuple[Content, ...]] = ("images",)  # The types of data that it can encode.
    needs_model: ClassVar[bool] = False  # Whether it must be named as kind:ID.
    worth_reusing: ClassVar[bool] = True  # Whether a row costs more to encode than to look up.
    is_trained: ClassVar[bool] = False  # Whether `train` must be called on each dataset.

    kind: str
    precision: Literal["auto", "float32"] | None = None

    @model_validator(mode="before")
    @classmethod
    def _drop_null_options(cls, values: object) -> object:
        if not isinstance(values, dict):
            return values
        if values.get("model") and "model" not in cls.model_fields and cls.refuses_unknown_keys():
            raise ValueError(f"{values.get('kind')} uses no model.")
        return {key: value for key, value in values.items() if value is not None}

    def load(self, target: Target) -> Encoder:
        """Loads the encoder."""
        raise NotImplementedError

    def train(self, rows: Rows, origin: str, path: Path) -> None:
        """Trains the network on `rows` and writes it to `path`. `origin` identifies the data."""
        raise NotImplementedError

    def title(self) -> str:
        """Returns the encoder's name for use in messages."""
        return f"the encoder {self.kind}"

    def uses_device(self) -> bool:
        """Returns whether the encoder can run on a GPU."""
        return False

    def has_auto_precision(self) -> bool:
        """Returns whether the precision is `auto` and the encoder can compute in float16."""
        return False

    def devices(self, requested: str) -> list[str]:
        """Returns the devices that should each get a copy of the encoder."""
        if not self.uses_device():
            return ["cpu"]
        require_pipeline("torch")
        from stream_store.prepare.encoders.models.compute import available_devices

        return available_devices(requested)

    def code(self) -> str | None:
        """Returns a hash of the encoder's source code, or None if the encoder is built in."""
        return None

    def planned(self) -> dict[str, Any]:
        """Returns the settings that the DVC pipeline tracks."""
        return self.as_json()

    def check_content(self, content: Content, dataset: str) -> None:
        """Raises an error if the encoder cannot encode a dataset's type of data."""
        if content not in self.supported_content():
            raise StreamStoreError(
                f"{dataset} holds {content}, which {self.kind} does not encode. "
                f"Use {DEFAULT_ENCODERS[content]}."
            )

    def model_reads(self) -> Sequence[str]:
        """Returns the content to prefer if the data has several kinds. It loads no weights."""
        return self.reads

    def supported_content(self) -> Sequence[str]:
        """Returns every kind of content that the encoder may be able to read."""
        return self.reads


class TorchSettings(EncoderSettings):
    """The settings of an encoder that runs a torch network."""

    precision: Literal["auto", "float32", "float16", "bfloat16"] | None = None  # type: ignore[assignment]

    def uses_device(self) -> bool:
        return True

    def has_auto_precision(self) -> bool:
        return self.precision in (None, "auto")

    def load(self, target: Target) -> Encoder:
        require_pipeline("torch", "torchvision", "timm", "transformers")
        from stream_store.prepare.encoders.models.backends import report_full_device
        from stream_store.prepare.encoders.models.compute import Compute

        compute = Compute.choose(target.device, self.precision, target.compiled)
        with report_full_device(compute):
            return self.load_on(compute, target)

    def load_on(self, compute: "Compute", target: Target) -> Encoder:
        """Loads the encoder with the device and precision of `compute`."""
        raise NotImplementedError


class PretrainedSettings(OutputOptions, TorchSettings):
    """The settings of an encoder whose weights are on the Hugging Face Hub or in a folder."""

    default_model: ClassVar[str] = ""
    model_files: ClassVar[tuple[str, ...]] = ("config.json",)  # Every model has one of these.

    model: str | None = None
    revision: str | None = None

    @model_validator(mode="after")
    def _check_model_is_named(self) -> Self:
        if self.needs_model and not self.model:
            raise ValueError(f"name the model, as in {self.kind}:ID.")
        return self

    def model_id(self) -> str:
        """Returns the Hub ID or the folder of the model to load."""
        return self.model or self.default_model

    def title(self) -> str:
        return f"the model {self.model or self.default_model}"

    def make_encoder(
        self, pretrained: "Pretrained", compute: "Compute", content: Content
    ) -> Encoder:
        """Returns an encoder that runs the pretrained model."""
        raise NotImplementedError

    def load_on(self, compute: "Compute", target: Target) -> Encoder:
        from stream_store.prepare.encoders.models.pretrained import Pretrained

        pretrained = Pretrained(self.model_id(), self.revision, self.model_files)
        encoder = self.make_encoder(pretrained, compute, target.content)
        substitute = not self.needs_model and pretrained.model != self.default_model
        encoder.metadata = pretrained.metadata | {"substitute": substitute} | encoder.metadata
        return encoder

    def planned(self) -> dict[str, Any]:
        return self.as_json() | {"model": self.model or self.default_model}


class ImageSettings(ImageOptions, PretrainedSettings):
    """The settings of a pretrained encoder that can read images."""

    def changed(self, where: str, /, **overrides: object) -> Self:
        # The command line reads `none` as None, which would leave the model's normalisation on.
        if "normalisation" in overrides and overrides["normalisation"] is None:
            overrides["normalisation"] = "none"
        return super().changed(where, **overrides)

    def check_content(self, content: Content, dataset: str) -> None:
        super().check_content(content, dataset)
        if content == "images" and self.pooling == "last":
            raise StreamStoreError(
                f"{dataset} holds images, whose last token is only the patch in one corner. Use "
                "pooling=cls or pooling=mean."
            )
        if content != "images" and self.overrides():
            raise StreamStoreError(
                f"{dataset} holds {content}, and these options are for images: "
                f"{', '.join(self.overrides())}. Leave them out."
            )
