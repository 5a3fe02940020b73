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
    """What an encoder is loaded for."""

    content: Content
    device: str
    compiled: bool = False
    network: Path | None = None  # what `train` wrote


class EncoderSettings(Settings):
    """A subclass's fields are an encoder's options."""

    reads: ClassVar[tuple[Content, ...]] = ("images",)
    needs_model: ClassVar[bool] = False  # it is named as kind:ID
    worth_reusing: ClassVar[bool] = True  # a row costs more to encode than to look up
    is_trained: ClassVar[bool] = False  # on each dataset, by `train`

    kind: str
    precision: Literal["auto", "float32"] | None = None

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: object) -> object:
        if not isinstance(given, dict):
            return given
        if given.get("model") and "model" not in cls.model_fields and cls.refuses_unknown_keys():
            raise ValueError(f"{given.get('kind')} uses no model.")
        return {key: value for key, value in given.items() if value is not None}

    def load(self, target: Target) -> Encoder:
        """Makes the encoder."""
        raise NotImplementedError

    def train(self, rows: Rows, origin: str, path: Path) -> None:
        """Learns from a training split, and writes the network. `origin` identifies the data."""
        raise NotImplementedError

    def title(self) -> str:
        """What a message calls it."""
        return f"the encoder {self.kind}"

    def uses_device(self) -> bool:
        """Whether it can run on a GPU."""
        return False

    def chooses_precision(self) -> bool:
        """Whether its precision is `auto`, and it can compute in float16."""
        return False

    def devices(self, asked: str) -> list[str]:
        """The devices that should each get a copy of it."""
        if not self.uses_device():
            return ["cpu"]
        require_pipeline("torch")
        from stream_store.prepare.encoders.models.compute import available_devices

        return available_devices(asked)

    def code(self) -> str | None:
        """A hash of its source, if that is the user's."""
        return None

    def planned(self) -> dict[str, Any]:
        """Its settings as the pipeline tracks them."""
        return self.as_json()

    def check_reads(self, content: Content, dataset: str) -> None:
        """Refuses a dataset that it cannot encode."""
        if content not in self._reads():
            raise StreamStoreError(
                f"{dataset} holds {content}, which {self.kind} does not encode. "
                f"Use {DEFAULT_ENCODERS[content]}."
            )

    def _reads(self) -> Sequence[str]:
        return self.reads


class TorchSettings(EncoderSettings):
    """An encoder that runs a network."""

    precision: Literal["auto", "float32", "float16", "bfloat16"] | None = None  # type: ignore[assignment]

    def uses_device(self) -> bool:
        return True

    def chooses_precision(self) -> bool:
        return self.precision in (None, "auto")

    def load(self, target: Target) -> Encoder:
        require_pipeline("torch", "torchvision", "timm", "transformers")
        from stream_store.prepare.encoders.models.backends import reporting_full_device
        from stream_store.prepare.encoders.models.compute import Compute

        compute = Compute.choose(target.device, self.precision, target.compiled)
        with reporting_full_device(compute):
            return self.load_on(compute, target)

    def load_on(self, compute: "Compute", target: Target) -> Encoder:
        """Makes the encoder on a device, in a precision."""
        raise NotImplementedError


class PretrainedSettings(OutputOptions, TorchSettings):
    """An encoder whose weights are on the Hugging Face Hub, or in a folder."""

    default_model: ClassVar[str] = ""
    model_files: ClassVar[tuple[str, ...]] = ("config.json",)  # every model has one of these

    model: str | None = None
    revision: str | None = None

    @model_validator(mode="after")
    def _has_a_model(self) -> Self:
        if self.needs_model and not self.model:
            raise ValueError(f"name the model, as in {self.kind}:ID.")
        return self

    def model_id(self) -> str:
        """What to load."""
        return self.model or self.default_model

    def title(self) -> str:
        return f"the model {self.model or self.default_model}"

    def wrap(self, pretrained: "Pretrained", compute: "Compute", content: Content) -> Encoder:
        """The encoder around those weights."""
        raise NotImplementedError

    def load_on(self, compute: "Compute", target: Target) -> Encoder:
        from stream_store.prepare.encoders.models.pretrained import Pretrained

        pretrained = Pretrained(self.model_id(), self.revision, self.model_files)
        encoder = self.wrap(pretrained, compute, target.content)
        substitute = not self.needs_model and pretrained.model != self.default_model
        encoder.metadata = pretrained.metadata | {"substitute": substitute} | encoder.metadata
        return encoder

    def planned(self) -> dict[str, Any]:
        return self.as_json() | {"model": self.model or self.default_model}


class ImageSettings(ImageOptions, PretrainedSettings):
    """A pretrained encoder that can read images."""

    def changed(self, where: str, /, **overrides: object) -> Self:
        # The command line reads `none` as None, which would leave the model's normalisation on.
        if "normalisation" in overrides and overrides["normalisation"] is None:
            overrides["normalisation"] = "none"
        return super().changed(where, **overrides)

    def check_reads(self, content: Content, dataset: str) -> None:
        super().check_reads(content, dataset)
        if content == "images" and self.pooling == "last":
            raise StreamStoreError(
                f"{dataset} holds images, whose last token is only a corner. Use pooling=cls or "
                "pooling=mean."
            )
        if content != "images" and self.chosen():
            raise StreamStoreError(
                f"{dataset} holds {content}, and these options are for images: "
                f"{', '.join(self.chosen())}. Leave them out."
            )
