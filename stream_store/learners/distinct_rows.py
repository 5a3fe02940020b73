"""Stores training rows for the learners that need them again."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
from xxhash import xxh3_128_intdigest

from stream_store.learners.base import Floats, Labels
from stream_store.learners.state import State, Stateful


class DistinctRows(Stateful):
    """Keeps each row once, with a count, so that no copy of a validation row is trained on."""

    def __init__(self, seed: int) -> None:
        self._seed = seed % 2**64
        self._rows: dict[tuple[int, int], Floats] = {}
        self._counts: Counter[tuple[int, int]] = Counter()

    def __len__(self) -> int:
        return len(self._rows)

    def add(self, x: Floats, y: Labels) -> None:
        """Counts the rows, and stores a flattened copy of those that are new."""
        for row, label in zip(x.reshape(len(x), -1), y.tolist(), strict=True):
            key = xxh3_128_intdigest(row.data, self._seed), label
            self._rows.setdefault(key, row.copy())
            self._counts[key] += 1

    def state_dict(self) -> State:
        if not self._rows:
            return {}
        x, y = self.shuffled()
        return {"x": x, "y": y, "counts": np.array([self._counts[k] for k in sorted(self._rows)])}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._rows, self._counts = {}, Counter()
        if state:
            self.add(state["x"], state["y"])
            self._counts = Counter(dict(zip(self._rows, state["counts"].tolist(), strict=True)))

    def shuffled(self) -> tuple[Floats, Labels]:
        """Returns the rows and labels in an order that depends on the seed, not on arrival."""
        keys = sorted(self._rows)
        return np.stack([self._rows[key] for key in keys]), np.array([y for _, y in keys])

    def weights(self) -> Floats:
        """Returns how often each row was added, in the order of `shuffled`.

        The counts are divided by the smallest one, so that repeated passes do not change them.
        """
        counts = np.array([self._counts[key] for key in sorted(self._rows)], np.float32)
        return counts / counts.min()
