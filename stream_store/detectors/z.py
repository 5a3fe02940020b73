"""How many running deviations a statistic lies above its running mean."""

from dataclasses import dataclass

from stream_store._util.validation import Share
from stream_store.detectors.base import Aggregate, RunningMoments, ThresholdDetector, aggregated
from stream_store.detectors.recording import Scores


@dataclass(eq=False, kw_only=True)
class Z(ThresholdDetector):
    """Fostiropoulos, Zhu and Itti, "Stream", equation 3, whose two updates are printed swapped.

    >>> detector = Z(threshold=4)
    >>> [detector.update({"loss": loss}) for loss in [1.0, 1.2] * 10 + [3.0]].index(True)
    20
    """

    aggregate: Aggregate = "mean"
    momentum: Share = 0.01

    def reset(self) -> None:
        super().reset()
        self._moments = RunningMoments(self.momentum)

    def _novelty(self, value: Scores) -> float:
        novelty = aggregated(self._moments.standardised(value), self.aggregate)
        self._moments.add(value)
        return novelty
