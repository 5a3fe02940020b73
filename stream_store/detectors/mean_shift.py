"""A detector that tests whether the mean of the inputs has changed."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from stream_store._util.devices import to_host
from stream_store._util.errors import StreamStoreError
from stream_store._util.validation import Count, Real
from stream_store.detectors.base import NO_SCORE, ThresholdDetector
from stream_store.detectors.contexts import Context, Moments
from stream_store.detectors.meta_statistics import FROM_INPUT
from stream_store.detectors.recording import Scores

DEFAULT_THRESHOLD = 6.0
MIN_TEST_ROWS = 32


@dataclass(eq=False, kw_only=True)
class MeanShift(ThresholdDetector):
    """Raises an alarm when the mean of the inputs differs from their mean since the last alarm.

    This is the z-test of the learner `routed`. It needs no labels, no network and no tuning, so it
    works with any learner. Small batches are buffered until there are 32 rows to test.

    Args:
        statistic: Always "input-mean". It also reads "input-variance" and "rows".
        threshold: The z-score above which it raises an alarm. With None, `fit` chooses one.

    Example:
        >>> detector, others = MeanShift(), {"input-variance": [1, 1], "rows": 64}
        >>> means = [[0, 0]] * 20 + [[3, 0]] * 5
        >>> [detector.update({"input-mean": mean, **others}) for mean in means].index(True)
        20
    """

    statistic: str = "input-mean"
    threshold: Real | None = DEFAULT_THRESHOLD
    warm_up: Count = 0

    def _start(self) -> None:
        super()._start()
        if self.statistic != "input-mean":
            raise StreamStoreError(f"mean-shift reads input-mean, not {self.statistic}.")
        self.statistics = FROM_INPUT

    def reset(self) -> None:
        """Forgets the current task's moments."""
        super().reset()
        self._context: Context | None = None
        self._buffered: Moments | None = None

    def _read_statistic(self, statistics: Mapping[str, Any]) -> Any:
        return np.hstack([np.ravel(to_host(statistics[name])) for name in FROM_INPUT])

    def _novelty(self, value: Scores) -> float:
        batch = Moments(int(value[-1]), *np.split(value[:-1], 2))  # The rows, means and variances.
        if self._buffered:
            batch = self._buffered.plus(batch)
        self._buffered = batch if batch.rows < MIN_TEST_ROWS else None
        if self._buffered:
            return NO_SCORE
        threshold = DEFAULT_THRESHOLD if self.threshold is None else self.threshold
        novelty = self._context.z_score(batch) if self._context else NO_SCORE
        if self._context and novelty <= threshold:
            self._context.add(batch)
        else:
            self._context = Context(batch)
        return novelty
