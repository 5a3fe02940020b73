"""A detector that uses the KL divergence between recent batches and all earlier ones."""

from collections import deque
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from stream_store._util.validation import Count
from stream_store.detectors.base import EPSILON, NO_SCORE
from stream_store.detectors.recording import Scores
from stream_store.detectors.z import Z


@dataclass(eq=False, kw_only=True)
class Bayes(Z):
    """Raises an alarm when the last few batches diverge from the long-run distribution.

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

    def _entry_scores(self, value: Scores) -> Scores:
        self._recent.append(value)
        if self._moments.count < 2:
            return np.full_like(value, NO_SCORE)
        recent = np.array(self._recent)
        ratio = (recent.var(0) + EPSILON) / (self._moments.variance + EPSILON)
        shift = self._moments.z_scores(recent.mean(0))
        return (ratio - np.log(ratio) + shift**2 - 1) / 2
