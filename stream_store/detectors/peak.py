"""A rise of the loss just after a plateau."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from stream_store._util.validation import Positive, PositiveCount
from stream_store.detectors.base import SILENT, ThresholdDetector
from stream_store.detectors.recording import Scores


@dataclass(eq=False, kw_only=True)
class Peak(ThresholdDetector):
    """Aljundi, Kelchtermans and Tuytelaars, "Task-Free Continual Learning", 2019.

    The loss is averaged over `smoothing` batches. A plateau is `window` such averages with a
    deviation under `plateau`. The score is the rise above one that ended within `smoothing`.

    >>> detector = Peak(threshold=0.3)
    >>> [detector.update({"loss": loss}) for loss in [1.0, 1.2] * 10 + [3.0]].index(True)
    20
    """

    smoothing: PositiveCount = 5
    window: PositiveCount = 5
    plateau: Positive = 0.1

    def reset(self) -> None:
        super().reset()
        self._losses: deque[float] = deque(maxlen=self.smoothing)
        self._smoothed: deque[float] = deque(maxlen=self.window)
        self._level, self._level_until = 0.0, -1

    def _novelty(self, value: Scores) -> float:
        self._losses.append(float(value.mean()))
        smoothed = sum(self._losses) / len(self._losses)
        novelty = smoothed - self._level if self._seen <= self._level_until else SILENT
        self._smoothed.append(smoothed)
        if len(self._smoothed) == self.window and np.std(self._smoothed) < self.plateau:
            self._level = sum(self._smoothed) / self.window
            self._level_until = self._seen + self.smoothing
        return novelty
