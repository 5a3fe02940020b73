"""The order of a task's rows: a pure map from position to row, epoch after epoch."""

from typing import NamedTuple

import numpy as np

from stream_store._util import seeding
from stream_store._util.seeding import Indices, Key
from stream_store.store.layout import BLOCK_ROWS, WINDOW_ROWS


class ShuffleWindow(NamedTuple):
    """The rows at the positions from `start` to `stop`: one window of the order."""

    start: int
    stop: int
    rows: Indices


class RowOrder:
    """Shuffles within windows, each made of blocks drawn from all over the split.

    A split of up to WINDOW_ROWS is one window, so its shuffle is uniform. A larger one needs only
    one window's rows in memory at a time. Without a key, rows keep their stored order, and come
    in windows of `straight_rows`.
    """

    def __init__(self, size: int, key: Key | None, straight_rows: int = WINDOW_ROWS) -> None:
        self._size = size
        self._key = key
        self._straight_rows = straight_rows
        self.one_window = size <= (straight_rows if key is None else WINDOW_ROWS)
        # Only ever replaced whole, so that threads may share it.
        self._latest = self._previous = ShuffleWindow(0, 0, np.empty(0, np.int64))

    def rows(self, start: int, stop: int) -> Indices:
        """Position `epoch * size + i` is the i-th row of that epoch."""
        first, end, rows = self._latest
        if first <= start and stop <= end:
            return rows[start - first : stop - first]
        parts = []
        while start < stop:
            first, _, rows = self.window(start)
            parts.append(rows[start - first : stop - first])
            start += len(parts[-1])
        return np.concatenate(parts)

    def at(self, positions: Indices) -> Indices:
        """For positions that lie close together."""
        first = int(positions.min())
        return self.rows(first, int(positions.max()) + 1)[positions - first]

    def window(self, position: int) -> ShuffleWindow:
        """The window that holds a position."""
        latest, previous = self._latest, self._previous
        if latest.start <= position < latest.stop:
            return latest
        found = previous if previous.start <= position < previous.stop else self._made(position)
        self._latest, self._previous = found, latest
        return found

    def _made(self, position: int) -> ShuffleWindow:
        epoch, offset = divmod(position, self._size)
        if self._key is None:
            first = offset - offset % self._straight_rows
            rows = np.arange(first, min(first + self._straight_rows, self._size))
        elif self._size <= WINDOW_ROWS:
            first, rows = 0, seeding.permutation((*self._key, epoch), self._size)
        else:
            first, rows = self._of_blocks((*self._key, epoch), offset)
        start = epoch * self._size + first
        return ShuffleWindow(start, start + len(rows), rows)

    def _of_blocks(self, key: Key, offset: int) -> tuple[int, Indices]:
        blocks = seeding.permutation((*key, "blocks"), -(-self._size // BLOCK_ROWS))
        windows = np.array_split(blocks * BLOCK_ROWS, -(-self._size // WINDOW_ROWS))
        ends = np.cumsum([np.minimum(self._size - firsts, BLOCK_ROWS).sum() for firsts in windows])
        index = int(np.searchsorted(ends, offset, side="right"))
        rows = (windows[index][:, None] + np.arange(BLOCK_ROWS)).ravel()
        rows = rows[rows < self._size]
        return int(ends[index]) - len(rows), rows[seeding.permutation((*key, index), len(rows))]
