"""A detector that uses the cosine distance between a vector statistic and its recent values."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from stream_store._util.errors import StreamStoreError
from stream_store._util.validation import PositiveCount
from stream_store.detectors.base import EPSILON, NO_SCORE, ThresholdDetector
from stream_store.detectors.meta_statistics import SCALARS
from stream_store.detectors.recording import Scores


@dataclass(eq=False, kw_only=True)
class Similarity(ThresholdDetector):
    """Raises an alarm when a vector of statistics changes direction.

    The score is one minus the mean cosine between this batch's vector and each of the last few, so
    it lies between 0 and 2.

    Args:
        statistic: The name of the statistic that it reads. It must be a vector, so not "loss" or
            "energy".
        window: The number of earlier batches to compare with.

    Example:
        >>> detector = Similarity(threshold=0.5)
        >>> [detector.update({"feature-mean": v}) for v in [[1, 0]] * 20 + [[0, 1]]].index(True)
        20

    References:
        Fostiropoulos, Zhu and Itti, "Stream", equation 4, which gives the mean cosine.
    """

    statistic: str = "feature-mean"
    window: PositiveCount = 10

    def reset(self) -> None:
        """Forgets the recent directions."""
        if self.statistic in SCALARS:
            raise StreamStoreError(f"similarity needs a vector, but {self.statistic} is a number.")
        super().reset()
        self._directions: deque[Scores] = deque(maxlen=self.window)

    def _novelty(self, value: Scores) -> float:
        direction = value / np.sqrt(value @ value + EPSILON)
        earlier = np.array(self._directions)
        self._directions.append(direction)
        return 1 - float((earlier @ direction).mean()) if len(earlier) else NO_SCORE
