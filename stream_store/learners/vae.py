"""A small variational autoencoder, and the base class of the learners that use such models."""

import math
from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from stream_store._util.seeded_torch import generator
from stream_store._util.validation import Positive, PositiveCount
from stream_store.learners.base import Floats
from stream_store.learners.sgd import TorchLearner

PREDICT_BLOCK_ROWS = 512


def perceptron(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    """Returns a multilayer perceptron with two hidden layers."""
    body = [nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, hidden), nn.ReLU()]
    return nn.Sequential(*body, nn.Linear(hidden, outputs))


class VAE(nn.Module):
    """A variational autoencoder. Its Gaussian decoder learns a deviation for each column."""

    def __init__(self, width: int, hidden: int, latent: int) -> None:
        super().__init__()
        self.encoder = perceptron(width, hidden, 2 * latent)
        self.decoder = perceptron(latent, hidden, width)
        self.log_deviation = nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor, noise: Tensor) -> Tensor:
        """Returns each row's importance-sampled log likelihood, with a sample for each `noise[i]`.

        With one sample this is the evidence lower bound. The constant term with 2 pi is left out.
        """
        mean, log_z_std = self.encoder(x).chunk(2, -1)
        log_z_std = log_z_std.clamp(-8, 4)
        log_deviation = self.log_deviation.clamp(min=-5)
        z = mean + noise * log_z_std.exp()
        errors = ((x - self.decoder(z)) / log_deviation.exp()).square().sum(-1)
        log_weights = (noise.square().sum(-1) - z.square().sum(-1) - errors) / 2
        total = log_weights.logsumexp(0) + log_z_std.sum(-1) - log_deviation.sum()
        return total - math.log(len(noise))


@dataclass(eq=False, kw_only=True)
class GenerativeLearner(TorchLearner):
    """The base class of the learners that consist of variational autoencoders.

    Rows are flattened, and then standardised with the mean and scale of the first batch.

    Args:
        hidden: The width of each network's two hidden layers.
        latent: The number of latent dimensions.
        samples: The number of importance samples for a likelihood when predicting.
        learning_rate: Adam's step size.
    """

    hidden: Annotated[PositiveCount, Field(le=20_000)] = 85
    latent: Annotated[PositiveCount, Field(le=20_000)] = 10
    samples: Annotated[PositiveCount, Field(le=20_000)] = 10
    learning_rate: Positive = 0.003

    def _start(self) -> None:
        super()._start()
        self._mean: Tensor | None = None
        # Every row is tested with the same noise, so its score is independent of other rows.
        noise = torch.randn(self.samples, 1, self.latent, generator=generator(self.seed, "testing"))
        self._test_noise = noise.to(self._device)

    def _standardise(self, x: Floats) -> Tensor:
        rows = self._tensor(x).flatten(1)
        if self._mean is None:
            self._mean = rows.mean(0)
            self._scale = float(rows.var(0, correction=0).mean().sqrt()) or 1.0
        return (rows - self._mean) / self._scale

    def _noise(self, rows: int) -> Tensor:
        return torch.randn(1, rows, self.latent, generator=self._random).to(self._device)

    def _make_optimiser(self, network: nn.Module) -> torch.optim.Optimizer:
        return torch.optim.Adam(network.parameters(), self.learning_rate, fused=True)

    @torch.no_grad()
    def _predict(self, x: Floats) -> Floats:
        if self._mean is None:
            return torch.zeros(len(x), self.num_classes).numpy()
        blocks = self._standardise(x).split(PREDICT_BLOCK_ROWS)
        return torch.cat([self._scores(block) for block in blocks]).cpu().numpy()

    def _scores(self, x: Tensor) -> Tensor:
        raise NotImplementedError


def gradient_step(optimiser: torch.optim.Optimizer, loss: Tensor) -> None:
    """Takes one gradient step on the loss, and clears the gradients."""
    loss.backward()
    optimiser.step()
    optimiser.zero_grad()
