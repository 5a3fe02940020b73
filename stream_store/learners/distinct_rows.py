"""A store of training rows, for learners that look at them again."""

from collections import Counter

import numpy as np
from xxhash import xxh3_128_intdigest

from stream_store.learners.base import Floats, Labels


class DistinctRows:
    """Keeps each row once, with a count, so that no copy of a held-out row is trained on."""

    def __init__(self, seed: int) -> None:
        self._seed = seed % 2**64
        self._rows: dict[tuple[int, int], Floats] = {}
        self._counts: Counter[tuple[int, int]] = Counter()

    def __len__(self) -> int:
        return len(self._rows)

    def add(self, x: Floats, y: Labels) -> None:
        """Copies the rows that are new, flattened."""
        for row, label in zip(x.reshape(len(x), -1), y.tolist(), strict=True):
            key = xxh3_128_intdigest(row.data, self._seed), label
            self._rows.setdefault(key, row.copy())
            self._counts[key] += 1

    def shuffled(self) -> tuple[Floats, Labels]:
        """Rows and labels, in an order that the seed fixes, whichever way they came."""
        keys = sorted(self._rows)
        return np.stack([self._rows[key] for key in keys]), np.array([y for _, y in keys])

    def weights(self) -> Floats:
        """How often each of `shuffled` came, over the least, so that passes change nothing."""
        counts = np.array([self._counts[key] for key in sorted(self._rows)], np.float32)
        return counts / counts.min()
