"""Gradient descent with momentum, for networks so small that an optimiser's overhead dominates."""

from collections.abc import Iterable

import torch
from torch import Tensor


class Momentum:
    """Takes the same steps as `torch.optim.SGD`, whose first use spends a second on imports."""

    def __init__(self, weights: Iterable[Tensor], learning_rate: float, momentum: float) -> None:
        self._weights = list(weights)
        self._learning_rate, self._momentum = learning_rate, momentum
        self.velocities = [torch.zeros_like(w) for w in self._weights] if momentum else []

    def zero_grad(self) -> None:
        """Clears the gradients."""
        for weight in self._weights:
            weight.grad = None

    @torch.no_grad()
    def step(self) -> None:
        """Updates each weight that has a gradient."""
        for index, weight in enumerate(self._weights):
            if (update := weight.grad) is not None:
                if self.velocities:
                    velocity = self.velocities[index]
                    update = torch.add(update, velocity, alpha=self._momentum, out=velocity)
                weight.sub_(update, alpha=self._learning_rate)
