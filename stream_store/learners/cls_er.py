"""Replay with a fast and a slow average of the network."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from stream_store._util.validation import NotNegative, Share
from stream_store.learners import torch_state
from stream_store.learners.base import Floats
from stream_store.learners.er import ER
from stream_store.learners.memory import Rows
from stream_store.learners.state import State

WARM_UP_STEPS = 10
RAMP_STEPS = 100


@dataclass(eq=False, kw_only=True)
class CLSER(ER):
    """Experience replay with two moving averages of the network, a plastic and a stable one.

    In addition to the loss of `ER`, a mean squared error pulls each replayed row towards the logits
    of the average that gives its label the higher probability. The stable average predicts.

    Early logits can be large enough to make training diverge. So the first ten steps are plain
    replay, and the averages copy the network. The weight of the squared error then rises linearly
    over 100 steps, and the update of the n-th step gives the network a weight of at least 1 / n.

    Args:
        consistency_weight: The weight of the mean squared error. The default is 1 with "resmlp",
            and 0.1 with the other networks.
        plastic_frequency: The probability that a step updates the plastic average.
        plastic_decay: The decay rate of the plastic average: the weight of its old value. The
            default is 0.99 with "resmlp", and 0.8 with the other networks.
        stable_frequency: The probability that a step updates the stable average.
        stable_decay: The decay rate of the stable average. The default is 0.99 with "resmlp", and
            0.9 with the other networks.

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

    consistency_weight: NotNegative | None = None
    plastic_frequency: Share = 1.0
    plastic_decay: Share | None = None
    stable_frequency: Share = 0.9
    stable_decay: Share | None = None

    def _start(self) -> None:
        super()._start()
        self._fill_default("consistency_weight", resmlp=1.0, others=0.1)
        self._fill_default("plastic_decay", resmlp=0.99, others=0.8)
        self._fill_default("stable_decay", resmlp=0.99, others=0.9)
        self.plastic = copy.deepcopy(self.network).eval().requires_grad_(False)
        self.stable = copy.deepcopy(self.plastic)
        self._working_state = _float_tensors(self.network)
        self._plastic_state, self._stable_state = (
            _float_tensors(self.plastic),
            _float_tensors(self.stable),
        )
        self._steps_taken = 0

    def state_dict(self) -> State:
        return super().state_dict() | {
            "plastic": torch_state.network_state(self.plastic),
            "stable": torch_state.network_state(self.stable),
            "steps_taken": self._steps_taken,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        torch_state.load_network_state(self.plastic, state["plastic"])
        torch_state.load_network_state(self.stable, state["stable"])
        self._steps_taken = state["steps_taken"]

    def _replay_loss(self, scores: Tensor, replayed: Rows) -> Tensor:
        loss = super()._replay_loss(scores, replayed)
        ramp = (self._steps_taken + 1 - WARM_UP_STEPS) / RAMP_STEPS
        if ramp <= 0:
            return loss
        x, y = replayed
        plastic, stable = self.plastic(x), self.stable(x)
        prefer_stable = (stable.softmax(1) > plastic.softmax(1)).gather(1, y[:, None])
        consistency = mse_loss(scores, torch.where(prefer_stable, stable, plastic))
        assert self.consistency_weight is not None
        return loss + min(ramp, 1) * self.consistency_weight * consistency

    def _remember(self, x: Tensor, y: Tensor, scores: Tensor) -> None:
        super()._remember(x, y, scores)
        self._steps_taken += 1
        assert self.plastic_decay is not None
        assert self.stable_decay is not None
        self._update_average(self._plastic_state, self.plastic_frequency, self.plastic_decay)
        self._update_average(self._stable_state, self.stable_frequency, self.stable_decay)

    def _update_average(self, average: list[Tensor], frequency: float, decay: float) -> None:
        """Moves an average towards the working network, with probability `frequency`."""
        if torch.rand(1, generator=self._random) < frequency:
            steps_averaged = max(self._steps_taken - WARM_UP_STEPS, 1)
            torch._foreach_lerp_(average, self._working_state, max(1 - decay, 1 / steps_averaged))

    def _predict(self, x: Floats) -> Floats:
        return self._scores(self.stable, x)


def _float_tensors(network: nn.Module) -> list[Tensor]:
    """Returns a network's weights and the running moments of its batch norm layers."""
    return [values for values in network.state_dict().values() if values.is_floating_point()]
