"""What an encoder declares, and what it does once it is loaded."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from pydantic import model_validator

from stream_store._util.errors import StreamStoreError, require_pipeline
from stream_store._util.validation import Settings
from stream_store.prepare.encoders.options import OutputOptions
from stream_store.prepare.encoders.preprocessing import Preprocessing
from stream_store.prepare.sources.base import Content, Rows
from stream_store.store.reader import Features

if TYPE_CHECKING:
    from stream_store.prepare.encoders.models.compute import Compute
    from stream_store.prepare.encoders.models.pretrained import Pretrained

DEFAULT_ENCODERS: dict[Content, str] = {
    "images": "vit",
    "texts": "gpt2",
    "audio": "wav2vec2",
    "features": "raw",
}


Advance = Callable[[int], object]
Preprocessor = Callable[[Sequence[Any]], Sequence[Any]]


class DeviceFull(StreamStoreError):
    """A device has too little free memory for the model."""


class Encoder:
    """A loaded encoder. Its features for some items are `encode(prepare(items))`.

    Attributes:
        metadata: What the manifest records. It also decides whether stored rows may be reused.
        notes: Messages that the user sees before a build.
        prepare: Decodes, resizes or tokenises items, and returns one input for each. It is pickled
            and called in worker processes, so it must hold no weights. Inputs should be numpy
            arrays, or tuples or dictionaries of them, which come back through shared memory.
        chunk_rows: How many items a worker prepares at a time. A few chunks for each worker are
            held in memory, so a chunk of inputs should take about 10 MB or less.
    """

    metadata: dict[str, Any]
    notes: Sequence[str] = ()
    prepare: Preprocessor
    chunk_rows: int = 64

    def encode(self, inputs: Iterable[Any], advance: Advance = int) -> Features:
        """Returns the features of prepared inputs, in their order.

        Args:
            inputs: What `prepare` returned. It is read lazily, so it need not fit in memory.
            advance: Is called with the number of rows in each batch.
        """
        raise NotImplementedError

    def submit(self, inputs: Iterable[Any], advance: Advance = int) -> Callable[[], Features]:
        """Starts `encode`, and returns a function that waits for the features.

        On a GPU this returns once the work is queued, so that the caller can queue more.
        """
        features = self.encode(inputs, advance)
        return lambda: features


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

    def compute(self, target: Target) -> "Compute":
        """The device and the precision."""
        require_pipeline("torch", "torchvision", "timm", "transformers")
        from stream_store.prepare.encoders.models.compute import Compute

        return Compute.choose(target.device, self.precision, target.compiled)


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

    def load(self, target: Target) -> Encoder:
        compute = self.compute(target)
        from stream_store.prepare.encoders.models.pretrained import Pretrained

        pretrained = Pretrained(self.model_id(), self.revision, self.model_files)
        encoder = self.wrap(pretrained, compute, target.content)
        substitute = not self.needs_model and pretrained.model != self.default_model
        encoder.metadata = pretrained.metadata | {"substitute": substitute} | encoder.metadata
        return encoder

    def planned(self) -> dict[str, Any]:
        return self.as_json() | {"model": self.model or self.default_model}


class ImageSettings(Preprocessing, PretrainedSettings):
    """A pretrained encoder that can read images."""

    def changed(self, where: str, /, **overrides: object) -> Self:
        # The command line reads `none` as None, which would leave the model's normalisation on.
        if "normalisation" in overrides and overrides["normalisation"] is None:
            overrides["normalisation"] = "none"
        return super().changed(where, **overrides)

    def check_reads(self, content: Content, dataset: str) -> None:
        super().check_reads(content, dataset)
        if content != "images" and self.chosen():
            raise StreamStoreError(
                f"{dataset} holds {content}, and these options are for images: "
                f"{', '.join(self.chosen())}. Leave them out."
            )
