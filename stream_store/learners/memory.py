"""Reservoir sampling (Vitter, 1985): every row seen so far is equally likely to be held."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from stream_store.learners import torch_state
from stream_store.learners.state import State

Rows = tuple[Tensor, ...]  # One tensor for each field, such as the inputs and the labels.


class Memory(Protocol):
    """The interface that a rehearsal learner requires of its memory."""

    def add(self, *fields: Tensor) -> None:
        """Offers rows to the memory, as one tensor for each field."""

    def sample(self, count: int) -> Rows:
        """Returns up to `count` stored rows, as one tensor for each field."""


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
        """Offers rows to the reservoir. When it is full, a new row may replace an old one."""
        count = len(fields[0])
        old_length = len(self)
        positions = np.arange(self._seen, self._seen + count)
        draws = torch.rand(count, dtype=torch.float64, generator=self._random).numpy()
        drawn_slots = (draws * (positions + 1)).astype(np.int64)
        candidates = np.where(positions < self._capacity, positions, drawn_slots).tolist()
        self._seen += count
        # If two rows draw the same slot, the later one is kept, as if they were added one by one.
        winners = {slot: row for row, slot in enumerate(candidates) if slot < self._capacity}
        if not winners:
            return
        allocated = len(self._fields[0]) if self._fields else 0
        if len(self) > allocated:
            size = min(max(2 * allocated, len(self)), self._capacity)
            grown = tuple(field.new_empty(size, *field.shape[1:]) for field in fields)
            for new, old in zip(grown, self._fields, strict=False):
                new[:old_length] = old[:old_length]
            self._fields = grown
        slots, rows = torch.tensor([[*winners], [*winners.values()]]).to(fields[0].device)
        for stored, field in zip(self._fields, fields, strict=True):
            stored.index_copy_(0, slots, field.index_select(0, rows))

    def sample(self, count: int) -> Rows:
        """Returns up to `count` different rows, or an empty tuple if the reservoir is empty."""
        rows = torch.randperm(len(self), generator=self._random)[:count]
        return tuple(field.index_select(0, rows.to(field.device)) for field in self._fields)

    def state_dict(self) -> State:
        """Returns the stored rows, the number of rows offered, and the generator's state."""
        return {
            "fields": [torch_state.as_array(field[: len(self)]) for field in self._fields],
            "seen": self._seen,
            "random": self._random.get_state().numpy(),
        }

    def load_state_dict(self, state: Mapping[str, Any], device: torch.device) -> None:
        """Restores what `state_dict` returned, with the rows on `device`."""
        self._fields = tuple(torch.tensor(field, device=device) for field in state["fields"])
        self._seen = state["seen"]
        torch_state.set_generator_state(self._random, state["random"])
