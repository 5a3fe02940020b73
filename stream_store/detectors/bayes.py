"""The divergence of the last few batches from the long run, as two Gaussians."""

from collections import deque
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from stream_store._util.validation import Count
from stream_store.detectors.base import SILENT, TINY, aggregated
from stream_store.detectors.recording import Scores
from stream_store.detectors.z import Z


@dataclass(eq=False, kw_only=True)
class Bayes(Z):
    """Raises an alarm when the last few batches diverge from the long run.

    One Gaussian is fitted to a window of batches, and another has the running mean and variance
    that `Z` keeps. The score is KL(window || running), for each entry of the statistic.

    Args:
        window: The number of batches in the window, this one included.

    Example:
        >>> detector = Bayes(threshold=3)
        >>> [detector.update({"loss": loss}) for loss in [1.0, 1.2] * 10 + [3.0]].index(True)
        20

    References:
        Fostiropoulos, Zhu and Itti, "Stream", equation 5.
    """

    window: Annotated[Count, Field(ge=2)] = 10

    def reset(self) -> None:
        """Forgets the running moments and the window."""
        super().reset()
        self._recent: deque[Scores] = deque(maxlen=self.window)

    def _novelty(self, value: Scores) -> float:
        self._recent.append(value)
        novelty = SILENT
        if self._moments.count >= 2:
            recent = np.array(self._recent)
            ratio = (recent.var(0) + TINY) / (self._moments.variance + TINY)
            shift = self._moments.standardised(recent.mean(0))
            novelty = aggregated((ratio - np.log(ratio) + shift**2 - 1) / 2, self.aggregate)
        self._moments.add(value)
        return novelty
