"""The parameters that decide what a feature set holds."""

import os
from pathlib import Path
from typing import Literal, Self

from pydantic import field_validator, model_validator

from stream_store.errors import unknown
from stream_store.prepare.sources import SOURCES
from stream_store.validation import PositiveCount, Settings

EncoderKind = Literal["pixels", "conv1", "vit", "gpt2"]

DEFAULT_MODELS: dict[str, str | None] = {
    "pixels": None,
    "conv1": "timm/resnet18.tv_in1k",
    "vit": "google/vit-base-patch16-224",
    "gpt2": "openai-community/gpt2",
}


class DatasetSettings(Settings):
    source: str | None = None  # the built-in dataset whose layout these files have
    folder: str | None = None  # their folder in the mirror
    unofficial: bool = False
    limit: PositiveCount | None = None

    @field_validator("source")
    @classmethod
    def _known_source(cls, source: str | None) -> str | None:
        if source is not None and source not in SOURCES:
            raise ValueError(unknown("source", source, SOURCES))
        return source


class EncoderSettings(Settings):
    kind: EncoderKind
    model: str | None = None
    revision: str | None = None

    @model_validator(mode="after")
    def _model_fits(self) -> Self:
        if self.kind == "pixels" and (self.model or self.revision):
            raise ValueError("pixels uses no model.")
        return self

    @property
    def model_id(self) -> str:
        return self.model or DEFAULT_MODELS[self.kind] or ""

    @property
    def modality(self) -> str:
        return "text" if self.kind == "gpt2" else "vision"


def mirror_folder(given: str | Path | None, in_params: str | None, project: Path) -> Path | None:
    """The flag wins, then params.yaml, then the environment."""
    if given:
        return Path(given).expanduser()
    if in_params:
        return project / Path(in_params).expanduser()
    from_environment = os.environ.get("STREAM_STORE_MIRROR")
    return Path(from_environment).expanduser() if from_environment else None
