"""The base class of the built-in detectors, and the arithmetic that they share."""

import copy
import dataclasses
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from stream_store._util import tensor_files
from stream_store._util.devices import to_host
from stream_store._util.errors import StreamStoreError
from stream_store._util.methods import Method
from stream_store._util.validation import Count, Real
from stream_store.detectors import REGISTRY
from stream_store.detectors.meta_statistics import check_statistic_names
from stream_store.detectors.recording import Recording, Scores, best_threshold, get_statistic

NO_SCORE = -math.inf  # This is below every threshold, so it never raises an alarm.
EPSILON = 1e-30  # Prevents division by zero. Some statistics are as small as 1e-10.


@dataclasses.dataclass(eq=False, kw_only=True)
class ThresholdDetector(Method):
    """The base class of the built-in detectors.

    It scores each batch's novelty from one statistic, and raises an alarm when the score is above a
    threshold. A subclass implements `_novelty`, and creates its running state in `reset`.

    Args:
        statistic: The name of the statistic that it reads, such as "loss" or "gradient-norm".
        threshold: The score above which it raises an alarm. If None, `fit` must choose one.
        warm_up: The number of batches at the start that raise no alarm.

    Attributes:
        score: The novelty of the last batch. It is minus infinity during the warm-up.
        tuned_on: The fingerprints of the streams that it was fitted on.
    """

    statistic: str = "loss"
    threshold: Real | None = None
    warm_up: Count = 10

    def _start(self) -> None:
        self.statistics = check_statistic_names(self.statistic)
        self.tuned_on: list[str] = []
        self.reset()

    @property
    def ready(self) -> bool:
        """Whether it has a threshold, so that `update` can be called."""
        return self.threshold is not None

    def reset(self) -> None:
        """Forgets the batches that it has seen, but not its training."""
        self.score = NO_SCORE
        self._batches_seen = 0

    def update(self, statistics: Mapping[str, Any]) -> bool:
        """Scores the next batch, and returns whether a new task has begun.

        Args:
            statistics: The batch's statistics by name. It reads the one named by `statistic`, which
                may be a number, an array, or a tensor on any device.

        Raises:
            StreamStoreError: If the detector is not `ready`.
        """
        if self.threshold is None:
            raise StreamStoreError(f"{type(self).__name__} needs a threshold. Call `fit` first.")
        return self._score_next(self._read_statistic(statistics)) > self.threshold

    def scores(self, recording: Recording) -> Scores:
        """Returns the score of each batch of a recording, starting from a reset state.

        The detector is not changed.

        Args:
            recording: The batches' statistics.
        """
        clone = copy.copy(self)
        clone.reset()
        needed = {name: get_statistic(recording, name) for name in self.statistics}
        values = map(self._read_statistic, Recording(needed, [], []))
        return np.array([clone._score_next(value) for value in values])  # noqa: SLF001

    def fit(self, recordings: Sequence[Recording]) -> Self:
        """Sets the threshold that has the highest F1, and returns the detector.

        Args:
            recordings: Statistics with their true boundaries, as `stream_store.record` gives them.

        Raises:
            StreamStoreError: If no recording has a boundary.
        """
        self.threshold = best_threshold(list(map(self.scores, recordings)), recordings)
        self._store_fingerprints(recordings)
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Saves the options and training for `detectors.load`. The running state is not saved.

        Args:
            path: The safetensors file to write.

        Raises:
            StreamStoreError: If the detector's class is not a built-in one.
        """
        name = REGISTRY.name_of(type(self))
        if name not in REGISTRY.built_in:
            raise StreamStoreError("only built-in detectors can be saved, as loading runs no code.")
        metadata = {"name": name, "options": dataclasses.asdict(self), "tuned_on": self.tuned_on}
        tensor_files.write(Path(path), "detector", metadata, self._arrays_to_save())

    def _store_fingerprints(self, recordings: Sequence[Recording]) -> None:
        self.tuned_on = [recording.fingerprint for recording in recordings if recording.fingerprint]

    def _read_statistic(self, statistics: Mapping[str, Any]) -> Any:
        """Returns the value that `_novelty` receives for one batch."""
        return to_host(statistics[self.statistic])

    def _score_next(self, value: Any) -> float:
        novelty = self._novelty(np.array(value, np.float64, ndmin=1))
        self._batches_seen += 1
        has_score = self._batches_seen > self.warm_up and not math.isnan(novelty)
        self.score = novelty if has_score else NO_SCORE
        return self.score

    def _novelty(self, value: Scores) -> float:
        """Scores one batch's statistic, given as a vector, and updates the running state."""
        raise NotImplementedError

    def _arrays_to_save(self) -> tensor_files.Arrays:
        """Returns the arrays that `save` writes in addition to the options."""
        return {}

    def _restore(self, arrays: tensor_files.Arrays) -> None:
        """Restores the training from the arrays that were saved."""


class RunningMoments:
    """An exponential moving mean and variance. The first 1 / `momentum` values weigh equally."""

    def __init__(self, momentum: float) -> None:
        self.mean: Any = 0.0
        self.variance: Any = 0.0
        self.count = 0
        self._momentum = momentum

    def add(self, value: Scores) -> None:
        """Moves the mean and variance towards a new value."""
        self.count += 1
        weight = max(self._momentum, 1 / self.count)
        change = value - self.mean
        self.mean = self.mean + weight * change
        self.variance = (1 - weight) * (self.variance + weight * change * change)

    def z_scores(self, value: Scores) -> Scores:
        """Returns the z-scores of a value, or zeros until two values have been added."""
        if self.count < 2:
            return np.zeros_like(value)
        return (value - self.mean) / np.sqrt(self.variance + EPSILON)
