"""Gradient descent with momentum, for networks so small that bookkeeping outweighs arithmetic."""

from collections.abc import Iterable

import torch
from torch import Tensor


class Momentum:
    """The steps of `torch.optim.SGD`, whose first use would cost a second of imports."""

    def __init__(self, weights: Iterable[Tensor], learning_rate: float, momentum: float) -> None:
        self._weights = list(weights)
        self._learning_rate, self._momentum = learning_rate, momentum
        self._velocities = [torch.zeros_like(each) for each in self._weights] if momentum else []

    def zero_grad(self) -> None:
        """Drops the gradients."""
        for weight in self._weights:
            weight.grad = None

    @torch.no_grad()
    def step(self) -> None:
        """Moves each weight that has a gradient."""
        for number, weight in enumerate(self._weights):
            if (move := weight.grad) is not None:
                if self._velocities:
                    velocity = self._velocities[number]
                    move = torch.add(move, velocity, alpha=self._momentum, out=velocity)
                weight.sub_(move, alpha=self._learning_rate)
