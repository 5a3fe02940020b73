"""How far the mean of a batch's inputs lies from that of the current task."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from stream_store._util.devices import to_host
from stream_store._util.errors import StreamStoreError
from stream_store._util.validation import Count, Real
from stream_store.detectors.base import SILENT, ThresholdDetector
from stream_store.detectors.contexts import Context, Moments
from stream_store.detectors.meta_statistics import FROM_INPUT
from stream_store.detectors.recording import Scores

THRESHOLD = 6.0
MIN_ROWS = 32  # in a test; smaller batches are gathered


@dataclass(eq=False, kw_only=True)
class MeanShift(ThresholdDetector):
    """Raises an alarm when the inputs' mean leaves that of the batches since the last alarm.

    This is the z-test of the learner `routed`. It needs no labels, no network and no tuning, so it
    can watch any learner. Batches of under 32 rows are tested together, once there are so many.

    Args:
        statistic: Always "input-mean". It also reads "input-variance" and "rows".
        threshold: The z-score above which it raises an alarm. With None, `fit` chooses one.

    Example:
        >>> detector, spread = MeanShift(), {"input-variance": [1, 1], "rows": 64}
        >>> means = [[0, 0]] * 20 + [[3, 0]] * 5
        >>> [detector.update({"input-mean": mean, **spread}) for mean in means].index(True)
        20
    """

    statistic: str = "input-mean"
    threshold: Real | None = THRESHOLD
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
        self._gathered: Moments | None = None

    def _read(self, statistics: Mapping[str, Any]) -> Any:
        return np.hstack([np.ravel(to_host(statistics[name])) for name in FROM_INPUT])

    def _novelty(self, value: Scores) -> float:
        batch = Moments(int(value[-1]), *np.split(value[:-1], 2))
        batch = self._gathered.plus(batch) if self._gathered else batch
        self._gathered = batch if batch.rows < MIN_ROWS else None
        if self._gathered:
            return SILENT
        novelty = self._context.surprise(batch) if self._context else SILENT
        if self._context and novelty <= (THRESHOLD if self.threshold is None else self.threshold):
            self._context.add(batch)
        else:
            self._context = Context(batch)
        return novelty
