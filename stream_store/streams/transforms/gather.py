"""Rearranges columns in as few passes as possible. A chain of gathers merges into one gather."""

import numpy as np

from stream_store._util.seeding import Indices
from stream_store.streams.transforms.base import Batch, Operation, take


class Gather(Operation):
    """Copies each value from another position in its row.

    Args:
        channels: The source of each of a map's channels.
        cells: The source of each cell of a channel, or column of a vector. -1 stands for zero.
    """

    def __init__(self, channels: Indices | None = None, cells: Indices | None = None) -> None:
        self.channels, self.cells = channels, cells
        self.sources = cells
        self.zero_cell = None
        if cells is not None and (cells < 0).any():
            # If some outputs are zero, some inputs are unused. Setting one unused input to zero and
            # copying from it is much faster than a separate pass that writes the zeros.
            self.zero_cell = int(np.setdiff1d(np.arange(len(cells)), cells)[0])
            self.sources = np.where(cells < 0, self.zero_cell, cells)

    def apply(self, x: Batch) -> Batch:
        return self._move_cells(x if self.channels is None else take(x, self.channels, 1))

    def read(self, table: Batch, rows: Batch) -> Batch:
        if self.channels is None:
            return self._move_cells(take(table, rows, 0))
        # With the table viewed as a list of planes, one pass selects both rows and channels.
        planes = table.reshape(-1, *table.shape[2:])
        plane_indices = rows[:, None] * len(self.channels) + self.channels
        x = take(planes, plane_indices.reshape(-1), 0)
        return self._move_cells(x.reshape(len(rows), *table.shape[1:]))

    def then(self, other: Operation) -> Operation:
        if not isinstance(other, Gather):
            return super().then(other)
        return Gather(_compose(self.channels, other.channels), _compose(self.cells, other.cells))

    def _move_cells(self, x: Batch) -> Batch:
        if self.sources is None:
            return x
        grids = x if x.ndim == 2 else x.reshape(-1, len(self.sources))
        if self.zero_cell is not None:
            grids[:, self.zero_cell] = 0
        moved = take(grids, self.sources, 1)
        return moved if x.ndim == 2 else moved.reshape(x.shape)


def _compose(first: Indices | None, second: Indices | None) -> Indices | None:
    if first is None:
        return second
    if second is None:
        return first
    return np.where(second < 0, -1, first[second])
