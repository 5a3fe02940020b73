"""How many running deviations a statistic lies above its running mean."""

from dataclasses import dataclass

from stream_store._util.validation import Share
from stream_store.detectors.base import Aggregate, RunningMoments, ThresholdDetector, aggregated
from stream_store.detectors.recording import Scores


@dataclass(eq=False, kw_only=True)
class Z(ThresholdDetector):
    """Raises an alarm when a statistic lies far above its running mean.

    The score is the z-score against an exponential moving mean and variance of the earlier batches.
    It has a sign, so a fall raises no alarm at a positive threshold.

    Args:
        aggregate: How the scores of a vector's entries become one: "mean" or "max".
        momentum: The weight of the newest batch in the running mean and variance. For the first 1 /
            `momentum` batches, all weigh the same.

    Example:
        >>> detector = Z(threshold=4)
        >>> [detector.update({"loss": loss}) for loss in [1.0, 1.2] * 10 + [3.0]].index(True)
        20

    References:
        Fostiropoulos, Zhu and Itti, "Stream", equation 3, whose two updates are printed swapped.
    """

    aggregate: Aggregate = "mean"
    momentum: Share = 0.01

    def reset(self) -> None:
        """Forgets the running mean and variance."""
        super().reset()
        self._moments = RunningMoments(self.momentum)

    def _novelty(self, value: Scores) -> float:
        novelty = aggregated(self._moments.standardised(value), self.aggregate)
        self._moments.add(value)
        return novelty
