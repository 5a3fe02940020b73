"""A detector that uses the z-score of a statistic against its running mean and variance."""

from dataclasses import dataclass
from typing import Literal

from stream_store._util.validation import Share
from stream_store.detectors.base import RunningMoments, ThresholdDetector
from stream_store.detectors.recording import Scores


@dataclass(eq=False, kw_only=True)
class Z(ThresholdDetector):
    """Raises an alarm when a statistic lies far above its running mean.

    The score is the z-score against an exponential moving mean and variance of the earlier batches.
    It is signed, so a decrease raises no alarm at a positive threshold.

    Args:
        aggregate: How the scores of a vector's entries are combined: "mean" or "max".
        momentum: The weight of the newest batch in the running mean and variance. The first 1 /
            `momentum` batches all have the same weight.

    Example:
        >>> detector = Z(threshold=4)
        >>> [detector.update({"loss": loss}) for loss in [1.0, 1.2] * 10 + [3.0]].index(True)
        20

    References:
        Fostiropoulos, Zhu and Itti, "Stream", equation 3, whose two updates are printed swapped.
    """

    aggregate: Literal["mean", "max"] = "mean"
    momentum: Share = 0.01

    def reset(self) -> None:
        """Forgets the running mean and variance."""
        super().reset()
        self._moments = RunningMoments(self.momentum)

    def _novelty(self, value: Scores) -> float:
        scores = self._entry_scores(value)
        self._moments.add(value)
        return float(scores.max() if self.aggregate == "max" else scores.sum() / len(scores))

    def _entry_scores(self, value: Scores) -> Scores:
        """Returns a score for each entry of the statistic, before the moments are updated."""
        return self._moments.z_scores(value)
