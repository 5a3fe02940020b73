"""The `standardise` step of a feature set. It is fitted when the first row is read.

`standardise` is fitted when a set is first read. It uses the training rows, without the
`validation` rows but with any domains that `domain_order` leaves out. It applies before `pad` and
the task's transform. A constant column stays at zero, as do the columns that `pad` and a rotation
fill in. Their positions can still reveal a task, which `audit` measures.

`whiten` takes up to 2,048 columns, or channels of a feature map, and costs a matrix product on the
CPU for each batch. With few rows it shrinks the covariance. Some correlation then remains, and test
rows have a larger spread than training rows: about twice as large with 400 rows of 768 columns.

The arithmetic is designed to give the same bits with any processor, library and batch size. That
has been tested with two of OpenBLAS's kernels on one x86 machine. A lock file holds a hash of the
fitted values, and checks it.
"""

import math
from collections.abc import Iterator

import numpy as np

from stream_store._util import seeding
from stream_store._util.errors import StreamStoreError
from stream_store._util.seeding import Indices
from stream_store.store.reader import Features, FeatureSet
from stream_store.streams.transforms.standardising import MAX_WHITEN_COLUMNS, Standardise, Whiten

BLOCK_VALUES = 1 << 21  # This sets the order of summation, so changing it would change streams.
MAX_CACHED_FITS = 16

_fit_cache: dict[str, Standardise] = {}  # shared by all seeds


class Standardiser:
    """Fits the method "columns" or "whiten" to some training rows of a set, or to all if None."""

    def __init__(self, method: str, features: FeatureSet, rows: Indices | None) -> None:
        self.whitens = method == "whiten"
        if self.whitens and features.shape[0] > MAX_WHITEN_COLUMNS:
            raise StreamStoreError(
                f"`whiten` takes up to {MAX_WHITEN_COLUMNS:,} columns, and {features.name} has "
                f"{features.shape[0]:,}. Use `columns`."
            )
        self._x, self._rows = features.train.x, rows
        rows_hash = None if rows is None else seeding.digest(rows.tolist())
        self.identity = seeding.digest([method, self._x.content_hash, features.shape, rows_hash])
        self._operation: Standardise | None = None

    def operation(self) -> Standardise:
        """Returns the operation that standardises a batch. The first call fits it."""
        if self._operation is None:
            self._operation = _fit_cache.get(self.identity)
        if self._operation is None:
            operation_class = Whiten if self.whitens else Standardise
            self._operation = operation_class(self._read_blocks)
            for oldest in list(_fit_cache)[: 1 - MAX_CACHED_FITS]:
                _fit_cache.pop(oldest, None)
            _fit_cache[self.identity] = self._operation
        return self._operation

    def _read_blocks(self) -> Iterator[Features]:
        self._x.check_before_reading()
        rows = np.arange(self._x.shape[0]) if self._rows is None else self._rows
        step = max(BLOCK_VALUES // math.prod(self._x.shape[1:]), 1)
        for start in range(0, len(rows), step):
            yield self._x.take(rows[start : start + step])
