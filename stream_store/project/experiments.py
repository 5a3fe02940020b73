"""The `experiments` section of `params.yaml`."""

from collections.abc import Collection
from typing import Annotated, Any, Self

from pydantic import ConfigDict, model_validator

from stream_store import detectors, learners
from stream_store._util.errors import unknown_choice
from stream_store._util.validation import OneOrMore, Settings
from stream_store.evaluation.options import DEFAULTS
from stream_store.experiments.method_config import MethodConfig


class ExperimentSettings(Settings):
    """A method in the form that `compare` accepts. By default it runs on all chosen streams."""

    model_config = ConfigDict(extra="allow")  # The extra keys are fields of `RunOptions`.

    learner: str
    streams: Annotated[tuple[str, ...], OneOrMore] | None = None
    detector: str | None = None
    learner_options: dict[str, Any] | None = None
    detector_options: dict[str, Any] | None = None
    grid: dict[str, Any] | None = None
    choose_by: str | None = None

    @model_validator(mode="after")
    def _check_run_options(self) -> Self:
        for key in self.model_extra or {}:
            if key not in DEFAULTS:
                raise ValueError(
                    unknown_choice("parameter", key, [*type(self).model_fields, *DEFAULTS])
                )
        return self

    def check(self, recipes: Collection[str]) -> None:
        """Raises an error for a mistyped name before anything is built. Imports no user code."""
        MethodConfig.parse(self.as_json(), {})
        for stream in self.streams or ():
            if stream not in recipes:
                raise ValueError(unknown_choice("stream", stream, recipes))
        learners.REGISTRY.checked_name(self.learner)
        if self.detector and not self.detector.endswith(".safetensors"):
            detectors.REGISTRY.checked_name(self.detector)
