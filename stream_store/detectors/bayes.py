"""The divergence of the last few batches from the long run, as two Gaussians."""

from collections import deque
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from stream_store._util.validation import Count, Share
from stream_store.detectors.base import (
    SILENT,
    TINY,
    Aggregate,
    RunningMoments,
    ThresholdDetector,
    aggregated,
)
from stream_store.detectors.recording import Scores


@dataclass(eq=False, kw_only=True)
class Bayes(ThresholdDetector):
    """Fostiropoulos, Zhu and Itti, "Stream", equation 5: KL(window || running moments).

    >>> detector = Bayes(threshold=3)
    >>> [detector.update({"loss": loss}) for loss in [1.0, 1.2] * 10 + [3.0]].index(True)
    20
    """

    aggregate: Aggregate = "mean"
    momentum: Share = 0.01
    window: Annotated[Count, Field(ge=2)] = 10

    def reset(self) -> None:
        super().reset()
        self._moments = RunningMoments(self.momentum)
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
