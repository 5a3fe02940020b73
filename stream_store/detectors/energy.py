"""The energy of the learner's scores."""

from dataclasses import dataclass

from stream_store.detectors.base import ThresholdDetector
from stream_store.detectors.recording import Scores


@dataclass(eq=False, kw_only=True)
class Energy(ThresholdDetector):
    """Liu et al., "Energy-based Out-of-distribution Detection", 2020, at temperature 1.

    >>> detector = Energy(threshold=-3)
    >>> [detector.update({"energy": energy}) for energy in [-5.0] * 20 + [-2.0]].index(True)
    20
    """

    statistic: str = "energy"

    def _novelty(self, value: Scores) -> float:
        return float(value.mean())
