"""Seeded randomness for networks, which does not change torch's global generator."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

from stream_store._util import seeding


def generator(*key: int | str) -> torch.Generator:
    """Returns a separate generator for a key, such as a seed and a purpose."""
    return torch.Generator().manual_seed(seeding.integer(key, 63))


@contextmanager
def initialising(*key: int | str) -> Iterator[None]:
    """Seeds the global generator while layers draw their weights, and then restores it."""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seeding.integer(key, 63))
        yield


class Dropout(nn.Module):
    """Dropout that draws from the given generator."""

    def __init__(self, rate: float, random: torch.Generator) -> None:
        super().__init__()
        self.rate, self.random = rate, random

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if not self.training:
            return x
        kept = torch.rand(x.shape, generator=self.random).ge_(self.rate).div_(1 - self.rate)
        return x * kept.to(x.device)
