"""The parameters that decide what a feature set holds."""

import codecs
import os
import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from stream_store._util.errors import StreamStoreError, unknown
from stream_store._util.validation import Count, OneOrMore, PositiveCount, Settings
from stream_store.prepare.sources import SOURCES
from stream_store.prepare.sources.base import Content

EncoderKind = Literal["pixels", "conv1", "vit", "gpt2", "resnet18", "convnet", "raw", "timm", "hf"]

# The encoders that have a name of their own, each with its model.
DEFAULT_MODELS: dict[str, str | None] = {
    "pixels": None,
    "conv1": "timm/resnet18.tv_in1k",
    "vit": "google/vit-base-patch16-224",
    "gpt2": "openai-community/gpt2",
    "resnet18": "timm/resnet18.tv_in1k",
    "convnet": None,
    "raw": None,
}
DEFAULT_ENCODERS: dict[Content, EncoderKind] = {"images": "vit", "texts": "gpt2", "features": "raw"}

_BUILT_IN_ONLY = ("source", "folder", "unofficial", "use", "categories", "full")
_OWN_ONLY = ("text_column", "label_column", "encoding", "subset", "modality", "skip_unreadable")
# What the files' receipt does not depend on.
READING_OPTIONS = {"limit", *_OWN_ONLY} - {"subset"}


class DatasetSettings(Settings):
    limit: PositiveCount | None = None
    # A built-in dataset, or files in the layout of one.
    source: str | None = None
    folder: str | None = None  # in the mirror
    unofficial: bool | None = None
    use: Literal["official", "hub"] | None = None
    categories: Annotated[tuple[str, ...], OneOrMore, Field(min_length=1)] | None = None
    full: bool | None = None
    # The user's own data.
    path: str | None = None
    text_column: str | None = None
    label_column: str | None = None
    encoding: str | None = None
    subset: str | None = None
    modality: str | None = None
    skip_unreadable: bool | None = None

    @field_validator("source")
    @classmethod
    def _known_source(cls, source: str | None) -> str | None:
        if source is not None and source not in SOURCES:
            raise ValueError(unknown("source", source, SOURCES))
        return source

    @field_validator("categories")
    @classmethod
    def _file_stems(cls, categories: tuple[str, ...] | None) -> tuple[str, ...] | None:
        for category in categories or ():
            if not re.fullmatch(r"[A-Za-z_]+", category):
                raise ValueError(f"{category!r} is not spelt as in a file name, like Video_Games.")
        return categories

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, encoding: str | None) -> str | None:
        try:
            "".encode(encoding or "utf-8")
            return encoding and codecs.lookup(encoding).name
        except LookupError:
            raise ValueError(unknown("encoding", encoding, ["utf-8", "utf-16", "cp1252"])) from None

    def check(self, name: str) -> None:
        """Refuses options that this dataset would ignore."""
        if not self.path and (self.source or name) not in SOURCES:
            raise ValueError(f"{unknown('dataset', name, SOURCES)} Your own needs a `path`.")
        unused = list(_BUILT_IN_ONLY if self.path else _OWN_ONLY)
        if not self.path:
            source = self.source or name
            unused += [] if source == "amazon" else ["categories", "full"]
            if self.use and self.use not in [copy.name for copy in SOURCES[source].copies]:
                raise ValueError(f"{name} has no {self.use} copy.")
        for option in unused:
            if getattr(self, option):
                raise ValueError(f"`{option}` does not apply to {name}.")


class EncoderSettings(Settings):
    kind: EncoderKind
    model: str | None = None
    revision: str | None = None
    precision: Literal["auto", "float32", "float16", "bfloat16"] | None = None
    epochs: PositiveCount | None = None  # of `convnet`, which is trained here
    seed: Count | None = None

    @model_validator(mode="before")
    @classmethod
    def _shorthand(cls, given: object) -> object:
        if isinstance(given, str):  # timm:ID or hf:ID
            kind, _, model = given.partition(":")
            return {"kind": kind, "model": model or None}
        return given

    @model_validator(mode="after")
    def _options_fit(self) -> Self:
        if self.kind in ("timm", "hf") and not self.model:
            raise ValueError(f"name the model, as in {self.kind}:ID.")
        if DEFAULT_MODELS.get(self.kind, "") is None and (self.model or self.revision):
            raise ValueError(f"{self.kind} uses no model.")
        if not self.uses_torch and self.precision not in (None, "auto", "float32"):
            raise ValueError(f"{self.kind} is always float32.")
        if self.kind != "convnet" and (self.epochs or self.seed is not None):
            raise ValueError("`epochs` and `seed` apply to convnet alone.")
        return self

    @property
    def model_id(self) -> str:
        return self.model or DEFAULT_MODELS[self.kind] or ""

    @property
    def uses_torch(self) -> bool:
        return self.kind not in ("pixels", "raw")

    def check_reads(self, content: Content, dataset: str) -> None:
        reads = {"gpt2": ["texts"], "raw": ["features"], "hf": ["images", "texts"]}
        if content not in reads.get(self.kind, ["images"]):
            raise StreamStoreError(
                f"{dataset} holds {content}, which {self.kind} does not encode. "
                f"Use {DEFAULT_ENCODERS[content]}."
            )


class Execution(Settings):
    """Where and how extraction runs. Changing these extracts nothing again."""

    device: str = "auto"
    compile: bool = False
    engine: Literal["local", "ray"] = "local"
    ray_address: str | None = None
    ray_actors: PositiveCount | None = None

    @field_validator("device")
    @classmethod
    def _known_device(cls, name: str) -> str:
        if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", name.lower()):
            raise ValueError(unknown("device", name, ["auto", "cpu", "cuda", "cuda:N", "mps"]))
        return name.lower()


def mirror_folder(given: str | Path | None, in_params: str | None, project: Path) -> Path | None:
    """The flag wins, then params.yaml, then the environment."""
    if given:
        return Path(given).expanduser()
    if in_params:
        return project / Path(in_params).expanduser()
    from_environment = os.environ.get("STREAM_STORE_MIRROR")
    return Path(from_environment).expanduser() if from_environment else None
