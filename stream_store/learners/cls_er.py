"""Replay with a fast and a slow average of the network."""

import copy
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from stream_store._util.validation import NotNegative, Share
from stream_store.learners.base import Floats
from stream_store.learners.er import ER
from stream_store.learners.memory import Rows

WARM_UP, RAMP = 10, 100  # steps


@dataclass(eq=False, kw_only=True)
class CLSER(ER):
    """Experience replay with two moving averages of the network, a plastic and a stable one.

    Besides the loss of `ER`, a mean squared error holds each replayed row to the logits of
    whichever average gives its label the higher probability. The stable average predicts.

    Early logits can be large enough to make training diverge. So for ten steps it is plain replay,
    and the averages copy the network. Then the squared error comes in evenly over 100 steps, and
    the n-th step's update gives the network a weight of at least 1 / n.

    Args:
        consistency_weight: The weight of the mean squared error.
        plastic_frequency: The probability that a step updates the plastic average.
        plastic_decay: The share of itself that the plastic average keeps in an update.
        stable_frequency: The probability that a step updates the stable average.
        stable_decay: The share of itself that the stable average keeps in an update.

    Example:
        >>> learner = CLSER(shape=(2,), num_classes=2)
        >>> for _ in range(50):
        ...     learner.learn([[1, 0], [0, 1]] * 8, [0, 1] * 8)
        >>> learner.predict([[1, 0], [0, 1]]).argmax(1).tolist()
        [0, 1]

    References:
        Arani, Sarfraz and Zonooz, "Learning Fast, Learning Slow: A General Continual Learning
        Method based on Complementary Learning System", 2022.
    """

    consistency_weight: NotNegative = 1.0
    plastic_frequency: Share = 1.0
    plastic_decay: Share = 0.99
    stable_frequency: Share = 0.9
    stable_decay: Share = 0.99

    def _start(self) -> None:
        super()._start()
        self.plastic = copy.deepcopy(self.network).eval().requires_grad_(False)
        self.stable = copy.deepcopy(self.plastic)
        self._working_state = _state(self.network)
        self._plastic_state, self._stable_state = _state(self.plastic), _state(self.stable)
        self._steps_taken = 0

    def _replay_loss(self, scores: Tensor, replayed: Rows) -> Tensor:
        loss, share = (
            super()._replay_loss(scores, replayed),
            (self._steps_taken + 1 - WARM_UP) / RAMP,
        )
        if share <= 0:
            return loss
        x, y = replayed
        plastic, stable = self.plastic(x), self.stable(x)
        stable_is_surer = (stable.softmax(1) > plastic.softmax(1)).gather(1, y[:, None])
        consistency = mse_loss(scores, torch.where(stable_is_surer, stable, plastic))
        return loss + min(share, 1) * self.consistency_weight * consistency

    def _remember(self, x: Tensor, y: Tensor, scores: Tensor) -> None:
        super()._remember(x, y, scores)
        self._steps_taken += 1
        self._update(self._plastic_state, self.plastic_frequency, self.plastic_decay)
        self._update(self._stable_state, self.stable_frequency, self.stable_decay)

    def _update(self, average: list[Tensor], frequency: float, decay: float) -> None:
        """With probability `frequency`, moves an average towards the working network."""
        if torch.rand(1, generator=self._random) < frequency:
            averaged = max(self._steps_taken - WARM_UP, 1)
            torch._foreach_lerp_(average, self._working_state, max(1 - decay, 1 / averaged))

    def _predict(self, x: Floats) -> Floats:
        return self._scores(self.stable, x)


def _state(network: nn.Module) -> list[Tensor]:
    """Weights, and batch norm's running moments."""
    return [values for values in network.state_dict().values() if values.is_floating_point()]
