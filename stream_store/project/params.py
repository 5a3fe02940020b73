"""Reads and validates `params.yaml`."""

import re
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from stream_store._util.errors import StreamStoreError, unknown_choice
from stream_store._util.messages import warn
from stream_store._util.validation import Count, OneOrMore, PositiveCount, read_yaml
from stream_store.prepare.concepts import ConceptSettings
from stream_store.prepare.encoders import (
    encoder_settings,
    encoders_without_model,
    unknown_encoder_message,
)
from stream_store.prepare.encoders.base import EncoderSettings
from stream_store.prepare.encoders.registry import ENCODERS
from stream_store.prepare.settings import DatasetSettings, Execution
from stream_store.prepare.sources import SOURCES
from stream_store.project.experiments import ExperimentSettings
from stream_store.project.params_file import params_beside
from stream_store.streams.recipe import Recipe


def _check_name(name: str) -> str:
    """Restricts names, which are used in DVC stages, parameter paths, file names and commands."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,47}", name):
        raise ValueError("a name takes up to 48 letters, digits, '-' and '_'.")
    return name


Name = Annotated[str, AfterValidator(_check_name)]


class Params(Execution):
    """The content of `params.yaml`. docs/pipeline.md explains each key."""

    streams: Annotated[tuple[str, ...], OneOrMore] = ()
    seeds: Annotated[tuple[Count, ...], OneOrMore] = (0,)
    mirror: str | None = None
    recipes: dict[Name, Recipe] = Field(default_factory=dict)
    datasets: dict[Name, DatasetSettings] = Field(default_factory=dict)
    encoders: dict[Name, EncoderSettings] = Field(default_factory=dict)
    concepts: dict[Name, ConceptSettings] = Field(default_factory=dict)
    experiments: dict[Name, ExperimentSettings] = Field(default_factory=dict)
    jobs: PositiveCount | None = None
    threads: PositiveCount = 1
    report: bool = True
    custom: Any = None  # The user's own stages keep their parameters here.

    @classmethod
    def read(cls, path: Path) -> Self:
        """Reads and validates the file at `path`."""
        return cls.parse(read_yaml(path), str(path))

    @classmethod
    def beside(cls, root: Path) -> Self:
        """Returns the parameters of the project that holds a store, or else the defaults."""
        path = root.parent / "params.yaml"
        if content := params_beside(root):
            return cls.parse(content, str(path))
        # A file without recipes may belong to another tool. It is used only if all of it is valid.
        try:
            return cls.read(path) if path.is_file() else cls()
        except StreamStoreError as error:
            if re.search(rb"(?m)^(datasets|encoders)\s*:", path.read_bytes()):
                warn(
                    "params-ignored",
                    f"This file is ignored, because it may belong to another tool: {error}",
                )
            return cls()

    @field_validator("recipes", "datasets", "concepts", "experiments", mode="before")
    @classmethod
    def _none_as_empty(cls, content: object) -> object:
        return {} if content is None else content

    @field_validator("encoders", mode="before")
    @classmethod
    def _parse_encoders(cls, content: object) -> object:
        if not isinstance(content, dict):
            return {} if content is None else content
        parsed = {}
        for name, settings in content.items():
            is_known = name in encoders_without_model()
            if isinstance(settings, str) and is_known and ":" not in settings:
                settings = {"model": settings}
            if isinstance(settings, dict | None) and "kind" not in (settings or {}):
                if not is_known:
                    choices = unknown_choice("encoder", name, encoders_without_model())
                    raise ValueError(f"{choices} An encoder of your own needs a `kind`.")
                settings = {"kind": name, **(settings or {})}
            try:
                parsed[name] = encoder_settings(settings, name)
            except StreamStoreError as error:
                raise ValueError(str(error)) from None
        return parsed

    @model_validator(mode="after")
    def _check_references(self) -> Self:
        for stream in self.streams:
            if stream not in self.recipes:
                raise ValueError(f"streams: {unknown_choice('stream', stream, self.recipes)}")
        for name, experiment in self.experiments.items():
            try:
                experiment.check(self.recipes)
            except (StreamStoreError, ValueError) as error:
                raise ValueError(f"experiments.{name}: {error}") from None
        for name, dataset in self.datasets.items():
            try:
                dataset.check(name)
            except ValueError as error:
                raise ValueError(f"datasets.{name}: {error}") from None
        return self

    @property
    def dataset_names(self) -> list[str]:
        """Returns the names of the built-in, installed and project datasets."""
        return list(dict.fromkeys([*SOURCES, *self.datasets]))

    @property
    def encoder_names(self) -> list[str]:
        """Returns the names of the built-in, installed and project encoders."""
        return list(dict.fromkeys([*encoders_without_model(), *self.encoders]))

    def execution(self, device: str | None = None, workers: int | None = None) -> Execution:
        """Returns where extraction runs. Arguments that are given override the project's."""
        fields = {key: getattr(self, key) for key in Execution.model_fields}
        execution = Execution.parse(fields, "params.yaml")
        return execution.changed("options", device=device, workers=workers)

    def dataset(self, name: str) -> DatasetSettings:
        """Returns the settings for a dataset's name, or for `module:Class`."""
        if name not in self.datasets and name not in SOURCES:
            raise StreamStoreError(
                unknown_choice("dataset", name, [*self.dataset_names, "module:Class"])
            )
        return self.datasets.get(name, DatasetSettings())

    def encoder(self, name: str) -> EncoderSettings:
        """Returns the settings for an encoder's name, a form such as `hf:ID`, or `module:Class`."""
        if name not in self.encoders and name not in ENCODERS:
            raise StreamStoreError(unknown_encoder_message(name, list(self.encoders)))
        return self.encoders.get(name) or encoder_settings(name, "encoder")

    def dataset_and_encoder(self, feature_set: str) -> tuple[str, str] | None:
        """Splits a name such as `mnist-pixels` into a dataset and an encoder, or returns None."""
        for encoder in sorted(self.encoder_names, key=len, reverse=True):
            dataset = feature_set.removesuffix(f"-{encoder}")
            if dataset != feature_set and dataset in self.dataset_names:
                return dataset, encoder
        return None
