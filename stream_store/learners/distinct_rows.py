"""A store of training rows, for learners that look at them again."""

import numpy as np
from xxhash import xxh3_128_intdigest

from stream_store.learners.base import Floats, Labels


class DistinctRows:
    """Keeps a row once however often it comes, so that no copy of a held-out row is trained on."""

    def __init__(self, seed: int) -> None:
        self._seed = seed % 2**64
        self._rows: dict[tuple[int, int], Floats] = {}

    def __len__(self) -> int:
        return len(self._rows)

    def add(self, x: Floats, y: Labels) -> None:
        """Copies the rows that are new, flattened."""
        for row, label in zip(x.reshape(len(x), -1), y.tolist(), strict=True):
            self._rows.setdefault((xxh3_128_intdigest(row.data, self._seed), label), row.copy())

    def shuffled(self) -> tuple[Floats, Labels]:
        """Rows and labels, in an order that the seed fixes, whichever way they came."""
        keys = sorted(self._rows)
        return np.stack([self._rows[key] for key in keys]), np.array([y for _, y in keys])
