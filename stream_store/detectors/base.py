"""A detector that scores each batch's novelty, and raises an alarm above a threshold."""

import copy
import dataclasses
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np

from stream_store._util import tensor_files
from stream_store._util.devices import to_host
from stream_store._util.errors import StreamStoreError
from stream_store._util.methods import Method
from stream_store._util.validation import Count, Real
from stream_store.detectors import REGISTRY
from stream_store.detectors.meta_statistics import checked_names
from stream_store.detectors.recording import Recording, Scores, best_threshold, recorded

SILENT = -math.inf
TINY = 1e-30  # a variance's floor; some statistics are as small as 1e-10
Aggregate = Literal["mean", "max"]


@dataclasses.dataclass(eq=False, kw_only=True)
class ThresholdDetector(Method):
    """The base of the built-in detectors.

    It scores each batch's novelty from one statistic, and raises an alarm when the score is above a
    threshold. A subclass implements `_novelty`, and makes its running state in `reset`.

    Args:
        statistic: The name of the statistic that it reads, such as "loss" or "gradient-norm".
        threshold: The score above which it raises an alarm. If None, `fit` must choose one.
        warm_up: The number of batches at the start that raise no alarm.

    Attributes:
        score: The last batch's novelty; minus infinity during the warm-up.
        tuned_on: The fingerprints of the streams that it was fitted on.
    """

    statistic: str = "loss"
    threshold: Real | None = None
    warm_up: Count = 10

    def _start(self) -> None:
        self.statistics = checked_names(self.statistic)
        self.tuned_on: list[str] = []
        self.reset()

    @property
    def ready(self) -> bool:
        """Whether it has a threshold, so that `update` can be called."""
        return self.threshold is not None

    def reset(self) -> None:
        """Forgets the batches that it has seen, but not its training."""
        self.score = SILENT
        self._seen = 0

    def update(self, statistics: Mapping[str, Any]) -> bool:
        """Scores the next batch, and says whether a new task has begun.

        Args:
            statistics: The batch's statistics by name. It reads the one named by `statistic`, which
                may be a number, an array, or a tensor on any device.

        Raises:
            StreamStoreError: If the detector is not `ready`.
        """
        if self.threshold is None:
            raise StreamStoreError(f"{type(self).__name__} needs `fit`, or a threshold.")
        return self._advance(self._read(statistics)) > self.threshold

    def scores(self, recording: Recording) -> Scores:
        """What `score` would be after each batch, starting afresh. The detector is not changed.

        Args:
            recording: The batches' statistics.
        """
        fresh = copy.copy(self)
        fresh.reset()
        needed = {name: recorded(recording, name) for name in self.statistics}
        values = map(self._read, Recording(needed, [], []))
        return np.array([fresh._advance(value) for value in values])  # noqa: SLF001

    def fit(self, recordings: Sequence[Recording]) -> Self:
        """Sets the threshold that has the highest F1, and returns the detector.

        Args:
            recordings: Statistics with their true boundaries, as `stream_store.record` gives them.

        Raises:
            StreamStoreError: If no recording has a boundary.
        """
        self.threshold = best_threshold([self.scores(each) for each in recordings], recordings)
        return self._tuned(recordings)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes its options and training, but not its running state, for `detectors.load`.

        Args:
            path: The safetensors file to write.

        Raises:
            StreamStoreError: If the detector's class is not a built-in one.
        """
        name = REGISTRY.name_of(type(self))
        if name not in REGISTRY.built_in:
            raise StreamStoreError("only built-in detectors are saved: loading one runs no code.")
        metadata = {"name": name, "options": dataclasses.asdict(self), "tuned_on": self.tuned_on}
        tensor_files.write(Path(path), "detector", metadata, self._arrays())

    def _tuned(self, recordings: Sequence[Recording]) -> Self:
        self.tuned_on = [each.fingerprint for each in recordings if each.fingerprint]
        return self

    def _read(self, statistics: Mapping[str, Any]) -> Any:
        """What `_novelty` is given."""
        return to_host(statistics[self.statistic])

    def _advance(self, value: Any) -> float:
        novelty = self._novelty(np.array(value, np.float64, ndmin=1))
        self._seen += 1
        self.score = SILENT if self._seen <= self.warm_up or math.isnan(novelty) else novelty
        return self.score

    def _novelty(self, value: Scores) -> float:
        """Scores one batch's statistic, given as a vector, and updates the running state."""
        raise NotImplementedError

    def _arrays(self) -> tensor_files.Arrays:
        """What `save` writes besides the options."""
        return {}

    def _restore(self, arrays: tensor_files.Arrays) -> None:
        """Takes back what `_arrays` gave."""


class RunningMoments:
    """An exponential moving mean and variance. Until 1 / `momentum` values, the plain ones."""

    def __init__(self, momentum: float) -> None:
        self.mean: Any = 0.0
        self.variance: Any = 0.0
        self.count = 0
        self._momentum = momentum

    def add(self, value: Scores) -> None:
        """Moves the mean and variance towards a new value."""
        self.count += 1
        weight, change = max(self._momentum, 1 / self.count), value - self.mean
        self.mean = self.mean + weight * change
        self.variance = (1 - weight) * (self.variance + weight * change * change)

    def standardised(self, value: Scores) -> Scores:
        """The value's z-scores; zeros until two values have been added."""
        if self.count < 2:
            return np.zeros_like(value)
        return (value - self.mean) / np.sqrt(self.variance + TINY)


def aggregated(values: Scores, how: Aggregate) -> float:
    """The mean or the maximum of a vector."""
    return float(values.max() if how == "max" else values.sum() / len(values))
