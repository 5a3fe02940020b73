"""A detector that looks for a rise of the loss just after a plateau."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from stream_store._util.validation import Positive, PositiveCount
from stream_store.detectors.base import NO_SCORE, ThresholdDetector
from stream_store.detectors.recording import Scores


@dataclass(eq=False, kw_only=True)
class Peak(ThresholdDetector):
    """Raises an alarm when the loss rises just after a plateau.

    The loss is smoothed by a moving average, and a plateau is a run of smoothed losses that hardly
    vary. The score is the rise above the last plateau's mean. Without a recent plateau there is no
    alarm.

    Args:
        smoothing: The number of batches that the loss is averaged over, and for which a plateau
            still counts after it ends.
        window: The number of smoothed losses in a plateau.
        plateau: The maximum standard deviation of the smoothed losses in a plateau.

    Example:
        >>> detector = Peak(threshold=0.3)
        >>> [detector.update({"loss": loss}) for loss in [1.0, 1.2] * 10 + [3.0]].index(True)
        20

    References:
        Aljundi, Kelchtermans and Tuytelaars, "Task-Free Continual Learning", 2019.
    """

    smoothing: PositiveCount = 5
    window: PositiveCount = 5
    plateau: Positive = 0.1

    def reset(self) -> None:
        """Forgets the recent losses and the last plateau."""
        super().reset()
        self._losses: deque[float] = deque(maxlen=self.smoothing)
        self._smoothed: deque[float] = deque(maxlen=self.window)
        self._plateau_mean = 0.0
        self._plateau_expiry = -1  # The last batch that is compared with the plateau.

    def _novelty(self, value: Scores) -> float:
        self._losses.append(float(value.mean()))
        smoothed = sum(self._losses) / len(self._losses)
        has_plateau = self._batches_seen <= self._plateau_expiry
        novelty = smoothed - self._plateau_mean if has_plateau else NO_SCORE
        self._smoothed.append(smoothed)
        if len(self._smoothed) == self.window and np.std(self._smoothed) < self.plateau:
            self._plateau_mean = sum(self._smoothed) / self.window
            self._plateau_expiry = self._batches_seen + self.smoothing
        return novelty
