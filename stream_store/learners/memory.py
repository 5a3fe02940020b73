"""Reservoir sampling (Vitter, 1985): every row seen so far is equally likely to be held."""

from typing import Protocol

import torch
from torch import Tensor

Rows = tuple[Tensor, ...]  # fields, such as inputs and labels, with one entry a row


class Memory(Protocol):
    """What a rehearsal learner needs of its memory."""

    def add(self, *fields: Tensor) -> None:
        """Offers rows to the memory, as one tensor a field."""

    def sample(self, count: int) -> Rows:
        """Up to `count` stored rows, as one tensor a field."""


class Reservoir:
    """A uniform sample of at most `capacity` of the rows that it has been offered."""

    def __init__(self, capacity: int, random: torch.Generator) -> None:
        self._capacity = capacity
        self._random = random
        self._fields: Rows = ()
        self._seen = 0

    def __len__(self) -> int:
        return min(self._seen, self._capacity)

    def add(self, *fields: Tensor) -> None:
        """Offers rows, as one tensor a field. Once it is full, a row may replace an old one."""
        count, held = len(fields[0]), len(self)
        numbers = torch.arange(self._seen, self._seen + count)
        draws = torch.rand(count, dtype=torch.float64, generator=self._random) * (numbers + 1)
        places = torch.where(numbers < self._capacity, numbers, draws.long())
        self._seen += count
        # Where two rows draw one place the later wins, as it would one row at a time.
        winners = {p: row for row, p in enumerate(places.tolist()) if p < self._capacity}
        if not winners:
            return
        allocated = len(self._fields[0]) if self._fields else 0
        if len(self) > allocated:
            size = min(max(2 * allocated, len(self)), self._capacity)
            grown = tuple(field.new_empty(size, *field.shape[1:]) for field in fields)
            for new, old in zip(grown, self._fields, strict=False):
                new[:held] = old[:held]
            self._fields = grown
        places, rows = torch.tensor(list(winners)), torch.tensor(list(winners.values()))
        for stored, field in zip(self._fields, fields, strict=True):
            stored[places] = field[rows]

    def sample(self, count: int) -> Rows:
        """Up to `count` different rows; no fields at all while it is empty."""
        rows = torch.randperm(len(self), generator=self._random)[:count]
        return tuple(field.index_select(0, rows.to(field.device)) for field in self._fields)
