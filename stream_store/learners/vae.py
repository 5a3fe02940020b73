"""A small variational autoencoder, and what the learners that are made of them share."""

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

BLOCK_ROWS = 512


def perceptron(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    """A network with two hidden layers."""
    body = [nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, hidden), nn.ReLU()]
    return nn.Sequential(*body, nn.Linear(hidden, outputs))


class VAE(nn.Module):
    """The decoder is Gaussian, with a learnt deviation for each column."""

    def __init__(self, width: int, hidden: int, latent: int) -> None:
        super().__init__()
        self.encoder = perceptron(width, hidden, 2 * latent)
        self.decoder = perceptron(latent, hidden, width)
        self.log_deviation = nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor, noise: Tensor) -> Tensor:
        """The importance-sampled log likelihood, with a sample for each `noise[i]`.

        With one sample it is the evidence lower bound. The constant of 2 pi is left out.
        """
        mean, log_z_std = self.encoder(x).chunk(2, -1)
        log_z_std = log_z_std.clamp(-8, 4)
        log_deviation = self.log_deviation.clamp(min=-5)
        z = mean + noise * log_z_std.exp()
        errors = ((x - self.decoder(z)) / log_deviation.exp()).square().sum(-1)
        weights = (noise.square().sum(-1) - z.square().sum(-1) - errors) / 2
        total = weights.logsumexp(0) + log_z_std.sum(-1) - log_deviation.sum()
        return total - math.log(len(noise))


@dataclass(eq=False, kw_only=True)
class GenerativeLearner(TorchLearner):
    """The base of the learners that are made of variational autoencoders.

    Rows are flattened, then centred and scaled as the first batch was.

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
        # Every row is tested with the same noise, so that its score depends on it alone.
        noise = torch.randn(self.samples, 1, self.latent, generator=generator(self.seed, "testing"))
        self._test_noise = noise.to(self._device)

    def _standardised(self, x: Floats) -> Tensor:
        rows = self._tensor(x).flatten(1)
        if self._mean is None:
            self._mean = rows.mean(0)
            self._scale = float(rows.var(0, correction=0).mean().sqrt()) or 1.0
        return (rows - self._mean) / self._scale

    def _noise(self, rows: int) -> Tensor:
        return torch.randn(1, rows, self.latent, generator=self._random).to(self._device)

    def _optimiser(self, network: nn.Module) -> torch.optim.Optimizer:
        return torch.optim.Adam(network.parameters(), self.learning_rate, fused=True)

    @torch.no_grad()
    def _predict(self, x: Floats) -> Floats:
        if self._mean is None:
            return torch.zeros(len(x), self.num_classes).numpy()
        blocks = self._standardised(x).split(BLOCK_ROWS)
        return torch.cat([self._scores(block) for block in blocks]).cpu().numpy()

    def _scores(self, x: Tensor) -> Tensor:
        raise NotImplementedError


def descend(optimiser: torch.optim.Optimizer, loss: Tensor) -> None:
    """Takes one step down the loss, and clears the gradients."""
    loss.backward()
    optimiser.step()
    optimiser.zero_grad()
