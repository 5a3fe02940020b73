"""Finds the rows of a split that are copies of each other."""

import weakref

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from stream_store.store.reader import Split

_BLOCK_BYTES = 32 << 20
_HASHES_BY_SPLIT: weakref.WeakKeyDictionary[Split, NDArray[np.uint64]] = weakref.WeakKeyDictionary()


def row_hashes(split: Split) -> NDArray[np.uint64]:
    """Returns a hash of each row's features. The first call for a split reads all of them."""
    if split not in _HASHES_BY_SPLIT:
        row_count = len(split)
        hashes = np.empty(row_count, np.uint64)
        block_rows = max(_BLOCK_BYTES * row_count // max(split.x.nbytes, 1), 1)
        for start in range(0, row_count, block_rows):
            block = split.x.take(np.arange(start, min(start + block_rows, row_count)))
            hashes[start : start + block_rows] = [xxh3_64_intdigest(row.tobytes()) for row in block]
        _HASHES_BY_SPLIT[split] = hashes
    return _HASHES_BY_SPLIT[split]


def count_copies(split: Split) -> int:
    """Returns the number of rows whose features equal those of an earlier row."""
    return len(split) - len(np.unique(row_hashes(split)))
