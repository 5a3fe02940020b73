"""A detector that uses a control chart of the loss."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from stream_store._util.validation import PositiveCount, Share
from stream_store.detectors.base import EPSILON, NO_SCORE, RunningMoments, ThresholdDetector
from stream_store.detectors.recording import Scores


@dataclass(eq=False, kw_only=True)
class EWMA(ThresholdDetector):
    """A control chart: raises an alarm when the loss rises above its moving average.

    The score is the loss minus its exponentially weighted average, in standard deviations of the
    recent losses. A vector statistic is averaged first.

    Args:
        smoothing: The weight of the newest loss in the average.
        window: The number of earlier losses that the standard deviation is taken over.

    Example:
        >>> detector = EWMA(threshold=4)
        >>> [detector.update({"loss": loss}) for loss in [1.0, 1.2] * 10 + [3.0]].index(True)
        20

    References:
        Zhu et al., "TAME: Task Agnostic Continual Learning using Multiple Experts", 2022.
    """

    smoothing: Share = 0.2
    window: PositiveCount = 100

    def reset(self) -> None:
        """Forgets the average and the recent losses."""
        super().reset()
        self._average = RunningMoments(self.smoothing)
        self._losses: deque[float] = deque(maxlen=self.window)

    def _novelty(self, value: Scores) -> float:
        loss = value.mean()
        novelty = NO_SCORE
        if len(self._losses) >= 2:
            novelty = float((loss - self._average.mean) / np.sqrt(np.var(self._losses) + EPSILON))
        self._average.add(loss)
        self._losses.append(float(loss))
        return novelty
