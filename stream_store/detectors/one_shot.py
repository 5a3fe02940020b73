"""A detector that looks for a jump in the entropy of the learner's predictions."""

from collections import deque
from dataclasses import dataclass

from stream_store._util.validation import PositiveCount
from stream_store.detectors.base import EPSILON, NO_SCORE, ThresholdDetector
from stream_store.detectors.recording import Scores


@dataclass(eq=False, kw_only=True)
class OneShot(ThresholdDetector):
    """Raises an alarm when the entropy of the learner's predictions jumps.

    In the paper, one Frank-Wolfe step picks the task mask with the lowest entropy. A single network
    has no masks, so here the step picks among the last few batches. The score is this batch's
    entropy divided by the lowest entropy of those batches.

    Args:
        statistic: The name of the statistic whose sum is taken as the entropy.
        window: The number of earlier batches to compare with.

    Example:
        >>> detector = OneShot(threshold=1.5)
        >>> [detector.update({"uncertainty": h}) for h in [1.0, 1.2] * 10 + [2.0]].index(True)
        20

    References:
        After Wortsman et al., "Supermasks in Superposition", 2020.
    """

    statistic: str = "uncertainty"
    window: PositiveCount = 5

    def reset(self) -> None:
        """Forgets the recent entropies."""
        super().reset()
        self._entropies: deque[float] = deque(maxlen=self.window)

    def _novelty(self, value: Scores) -> float:
        entropy = float(value.sum())
        novelty = entropy / max(min(self._entropies), EPSILON) if self._entropies else NO_SCORE
        self._entropies.append(entropy)
        return novelty
