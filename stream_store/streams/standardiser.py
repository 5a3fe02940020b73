"""A set's `standardise` step, which is fitted when its first row is read."""

import math
from collections.abc import Iterator

import numpy as np

from stream_store._util import seeding
from stream_store._util.errors import StreamStoreError
from stream_store._util.seeding import Indices
from stream_store.store.reader import Features, FeatureSet
from stream_store.streams.transforms.standardising import MAX_WHITENED, Standardise, Whiten

BLOCK_VALUES = 1 << 21  # it fixes the order of the sums, so it is part of every stream's meaning
FITS_KEPT = 16

_recent: dict[str, Standardise] = {}  # they serve every seed


class Standardiser:
    """Fits `columns` or `whiten` to some training rows of a set, or to all."""

    def __init__(self, kind: str, features: FeatureSet, rows: Indices | None) -> None:
        self.whitens = kind == "whiten"
        if self.whitens and features.shape[0] > MAX_WHITENED:
            raise StreamStoreError(
                f"`whiten` takes up to {MAX_WHITENED:,} columns, and {features.name} has "
                f"{features.shape[0]:,}. Use `columns`."
            )
        self._x, self._rows = features.train.x, rows
        chosen = None if rows is None else seeding.digest(rows.tolist())
        self.identity = seeding.digest([kind, self._x.content_hash, features.shape, chosen])
        self._fitted: Standardise | None = None

    def fitted(self) -> Standardise:
        """The arithmetic."""
        if self._fitted is None:
            self._fitted = _recent.get(self.identity)
        if self._fitted is None:
            self._fitted = (Whiten if self.whitens else Standardise)(self._blocks)
            for old in list(_recent)[: 1 - FITS_KEPT]:
                _recent.pop(old, None)
            _recent[self.identity] = self._fitted
        return self._fitted

    def _blocks(self) -> Iterator[Features]:
        self._x.inspect()
        rows = np.arange(self._x.shape[0]) if self._rows is None else self._rows
        step = max(BLOCK_VALUES // math.prod(self._x.shape[1:]), 1)
        for start in range(0, len(rows), step):
            yield self._x.take(rows[start : start + step])
