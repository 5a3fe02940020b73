"""The `experiments` section of `params.yaml`."""

from collections.abc import Collection
from typing import Annotated, Any

from stream_store import detectors, learners
from stream_store._util.errors import unknown
from stream_store._util.validation import OneOrMore, PositiveCount, Settings


class Experiment(Settings):
    """All but `streams` are arguments of `evaluate`. `streams` are by default all chosen ones."""

    learner: str
    streams: Annotated[tuple[str, ...], OneOrMore] | None = None
    detector: str | None = None
    learner_options: dict[str, Any] | None = None
    detector_options: dict[str, Any] | None = None
    batch_size: PositiveCount | None = None
    whole_tasks: bool | None = None
    checkpoints: PositiveCount | None = None
    split: str | None = None
    device: str | None = None

    def check(self, recipes: Collection[str]) -> None:
        """Finds a mistyped name before anything is built, and imports nobody's code."""
        for stream in self.streams or ():
            if stream not in recipes:
                raise ValueError(unknown("stream", stream, recipes))
        learners.REGISTRY.checked_name(self.learner)
        if self.detector and not self.detector.endswith(".safetensors"):
            detectors.REGISTRY.checked_name(self.detector)
