"""Widens vectors with zeros, so that sets of several widths can share a stream."""

import numpy as np

from stream_store.streams.transforms.base import Batch, Operation


class Pad(Operation):
    """Adds columns of zeros on the right, up to `width`."""

    def __init__(self, width: int) -> None:
        self.width = width

    def apply(self, x: Batch) -> Batch:
        shape = len(x), self.width
        wide = np.zeros(shape, x.dtype) if isinstance(x, np.ndarray) else x.new_zeros(shape)
        wide[:, : x.shape[1]] = x
        return wide
