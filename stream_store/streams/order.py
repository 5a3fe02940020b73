"""The order of a task's rows, as a fixed map from position to row over any number of epochs."""

import math
from typing import NamedTuple

import numpy as np

from stream_store._util import seeding
from stream_store._util.seeding import Indices, Key
from stream_store.store.layout import BLOCK_ROWS, WINDOW_ROWS


class ShuffleWindow(NamedTuple):
    """The rows at the positions from `start` to `stop`, which are shuffled together."""

    start: int
    stop: int
    rows: Indices


class RowOrder:
    """Shuffles rows within windows. A window consists of blocks drawn from the whole split.

    A split of up to WINDOW_ROWS is one window, so its shuffle is uniform. A larger one needs only
    one window's rows in memory at a time. If `key` is None, rows keep their stored order, and a
    window has `unshuffled_rows` rows. Position `epoch * size + i` is the i-th row of that epoch.
    """

    def __init__(self, size: int, key: Key | None, unshuffled_rows: int = WINDOW_ROWS) -> None:
        self._size = size
        self._key = key
        self._unshuffled_rows = unshuffled_rows
        self.has_one_window = size <= (unshuffled_rows if key is None else WINDOW_ROWS)
        # A cached window is replaced and never modified, so threads may share this object.
        self._latest = self._previous = ShuffleWindow(0, 0, np.empty(0, np.int64))

    def rows(self, start: int, stop: int) -> Indices:
        """Returns the rows at the positions from `start` to `stop`."""
        first, end, rows = self._latest
        if first <= start and stop <= end:
            return rows[start - first : stop - first]
        chunks = []
        while start < stop:
            first, _, rows = self.window(start)
            chunks.append(rows[start - first : stop - first])
            start += len(chunks[-1])
        return np.concatenate(chunks)

    def rows_at(self, positions: Indices) -> Indices:
        """Returns the rows at some positions, which should be close together."""
        first = int(positions.min())
        return self.rows(first, int(positions.max()) + 1)[positions - first]

    def window(self, position: int) -> ShuffleWindow:
        """Returns the window that contains a position. The last two windows are cached."""
        latest, window = self._latest, self._previous
        if latest.start <= position < latest.stop:
            return latest
        if not window.start <= position < window.stop:
            window = self._make_window(position)
        self._latest, self._previous = window, latest
        return window

    def _make_window(self, position: int) -> ShuffleWindow:
        epoch, offset = divmod(position, self._size)
        if self._key is None:
            first = offset - offset % self._unshuffled_rows
            rows = np.arange(first, min(first + self._unshuffled_rows, self._size))
        elif self._size <= WINDOW_ROWS:
            first = 0
            rows = seeding.permutation((*self._key, epoch), self._size)
        else:
            first, rows = self._shuffle_blocks((*self._key, epoch), offset)
        start = epoch * self._size + first
        return ShuffleWindow(start, start + len(rows), rows)

    def _shuffle_blocks(self, key: Key, offset: int) -> tuple[int, Indices]:
        """Returns the start in its epoch, and the rows, of the window that contains `offset`."""
        blocks = seeding.permutation((*key, "blocks"), math.ceil(self._size / BLOCK_ROWS))
        windows = np.array_split(blocks * BLOCK_ROWS, math.ceil(self._size / WINDOW_ROWS))
        ends = np.cumsum([np.minimum(self._size - starts, BLOCK_ROWS).sum() for starts in windows])
        index = int(np.searchsorted(ends, offset, side="right"))
        rows = (windows[index][:, None] + np.arange(BLOCK_ROWS)).ravel()
        rows = rows[rows < self._size]
        return int(ends[index]) - len(rows), rows[seeding.permutation((*key, index), len(rows))]
