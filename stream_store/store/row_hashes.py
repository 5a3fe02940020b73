"""Finds the rows of a split that are copies of each other."""

import weakref

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from stream_store.store.reader import Split

_BLOCK_BYTES = 32 << 20
_known: weakref.WeakKeyDictionary[Split, NDArray[np.uint64]] = weakref.WeakKeyDictionary()


def row_hashes(split: Split) -> NDArray[np.uint64]:
    """Returns a hash of each row's features. The first call for a split reads all of them."""
    if split not in _known:
        rows, hashes = len(split), np.empty(len(split), np.uint64)
        step = max(_BLOCK_BYTES * rows // max(split.x.nbytes, 1), 1)
        for start in range(0, rows, step):
            block = split.x.take(np.arange(start, min(start + step, rows)))
            hashes[start : start + step] = [xxh3_64_intdigest(row.tobytes()) for row in block]
        _known[split] = hashes
    return _known[split]


def count_copies(split: Split) -> int:
    """Returns the number of rows whose features equal those of an earlier row."""
    return len(split) - len(np.unique(row_hashes(split)))
