"""The `experiments` section of `params.yaml`."""

from collections.abc import Collection
from typing import Annotated, Any

from stream_store import detectors, learners, methods
from stream_store.errors import unknown
from stream_store.validation import OneOrMore, PositiveCount, Settings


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
        methods.checked_name("learner", self.learner, learners.NAMES)
        if self.detector and not self.detector.endswith(".safetensors"):
            methods.checked_name("detector", self.detector, detectors.BUILT_IN)
