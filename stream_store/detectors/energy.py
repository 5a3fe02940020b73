"""A detector that uses the energy of the learner's logits."""

from dataclasses import dataclass

from stream_store.detectors.base import ThresholdDetector
from stream_store.detectors.recording import Scores


@dataclass(eq=False, kw_only=True)
class Energy(ThresholdDetector):
    """Raises an alarm when the energy of the learner's logits is high.

    A row's energy is minus the log-sum-exp of its logits, and tends to be higher for unfamiliar
    rows. The score is the batch's mean energy, at temperature 1.

    Args:
        statistic: The name of the statistic whose mean is the score.

    Example:
        >>> detector = Energy(threshold=-3)
        >>> [detector.update({"energy": energy}) for energy in [-5.0] * 20 + [-2.0]].index(True)
        20

    References:
        Liu et al., "Energy-based Out-of-distribution Detection", 2020.
    """

    statistic: str = "energy"

    def _novelty(self, value: Scores) -> float:
        return float(value.mean())
