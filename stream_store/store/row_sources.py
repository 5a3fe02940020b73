"""Stores where each row came from, such as "train/cat/1.jpg" or "train.csv:17".

The texts are one JSON list, kept as the bytes of a Zarr array, so that they are verified and cached
like any other array. They are not part of a set's fingerprint.
"""

import functools
import json
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from stream_store._util.files import parse_json
from stream_store.store.shards import ShardedArray


def encode_sources(sources: Sequence[str]) -> NDArray[np.uint8]:
    """Returns the bytes to store."""
    return np.frombuffer(json.dumps(list(sources), separators=(",", ":")).encode(), np.uint8)


@functools.lru_cache(maxsize=4)  # Every task of a stream asks for the sources of the same split.
def read_sources(array: ShardedArray) -> tuple[str, ...]:
    """Returns the texts that an array holds."""
    return tuple(parse_json(array.read().tobytes()))
