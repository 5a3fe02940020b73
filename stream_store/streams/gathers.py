"""Picks rows from a table and rearranges their columns, in as few passes as numpy allows."""

import numpy as np
from numpy.typing import NDArray

from stream_store._util.seeding import Indices
from stream_store.store.reader import Features


class Gather:
    """`channels` reorders a map's channels. `cells` gives the source of each cell of a channel, or
    of each column of a vector; -1 stands for zero.
    """

    def __init__(self, channels: Indices | None = None, cells: Indices | None = None) -> None:
        self.channels = channels
        self.cells = cells
        self.spare: int | None = None
        if cells is not None and (cells < 0).any():
            # Filling some cells with zero leaves others unread. Zeroing one of those and reading
            # from it costs far less than a pass to write the zeros.
            self.spare = int(np.setdiff1d(np.arange(len(cells)), cells)[0])
            self.cells = np.where(cells < 0, self.spare, cells)

    def __call__(self, table: Features, rows: Indices) -> Features:
        if self.channels is None:
            x = table.take(rows, 0)
        else:
            planes = table.reshape(-1, *table.shape[2:])
            x = planes.take(rows[:, None] * len(self.channels) + self.channels, 0)
        if self.cells is None:
            return x
        grids = x if x.ndim == 2 else x.reshape(-1, len(self.cells))
        if self.spare is not None:
            grids[:, self.spare] = 0
        # "wrap" is numpy's quickest mode; every index is in range anyway.
        moved = grids.take(self.cells, 1, None, "wrap")
        return moved if x.ndim == 2 else moved.reshape(x.shape)


class Turn(Gather):
    """Rotates each pair of columns, or of channels, by its own angle. An odd one out stays.

    It is two products and a sum in float32, which every machine rounds alike.
    """

    def __init__(self, order: Indices, degrees: NDArray[np.float64], ndim: int) -> None:
        super().__init__()
        first, second = order[: len(order) // 2 * 2].reshape(-1, 2).T
        # Rounding makes right angles exact.
        cos, sin = (f(np.radians(degrees)).round(12) for f in (np.cos, np.sin))
        self.partners = np.arange(len(order))
        self.partners[first], self.partners[second] = second, first
        own, other = np.ones(len(order), np.float32), np.zeros(len(order), np.float32)
        own[first] = own[second] = cos
        other[first], other[second] = -sin, sin
        self.own, self.other = (each.reshape(-1, *[1] * (ndim - 1)) for each in (own, other))

    def __call__(self, table: Features, rows: Indices) -> Features:
        x = table.take(rows, 0)
        partners = x.take(self.partners, 1, None, "wrap")
        partners *= self.other
        x *= self.own
        x += partners
        return x
