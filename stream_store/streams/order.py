"""The order of a task's rows: a pure map from position to row, epoch after epoch."""

from collections.abc import Callable

import numpy as np

from stream_store._util import seeding
from stream_store._util.seeding import Indices, Key

# Both numbers are part of every seed's meaning, and have nothing to do with shard size.
BLOCK_ROWS = 1024
WINDOW_ROWS = 128 * BLOCK_ROWS


class RowOrder:
    """Shuffles within windows, each made of blocks drawn from all over the split.

    A split of up to WINDOW_ROWS is one window, so its shuffle is uniform. A larger one needs only
    one window's rows in memory at a time. Without a key, rows keep their stored order.
    """

    def __init__(
        self, size: int, key: Key | None, on_new_window: Callable[[], None] | None = None
    ) -> None:
        self._size = size
        self._key = key
        self._on_new_window = on_new_window
        self._start = 0
        self._window: Indices = np.empty(0, np.int64)

    def rows(self, start: int, stop: int) -> Indices:
        """Position `epoch * size + i` is the i-th row of that epoch."""
        first = start - self._start
        if first >= 0 and stop - self._start <= len(self._window):
            return self._window[first : stop - self._start]
        parts = []
        while start < stop:
            if not 0 <= start - self._start < len(self._window):
                self._move_to(start)
            parts.append(self._window[start - self._start : stop - self._start])
            start += len(parts[-1])
        return np.concatenate(parts)

    def at(self, positions: Indices) -> Indices:
        """For positions that lie close together."""
        first = int(positions.min())
        return self.rows(first, int(positions.max()) + 1)[positions - first]

    def _move_to(self, position: int) -> None:
        epoch, offset = divmod(position, self._size)
        self._start = epoch * self._size
        if self._key is None:
            self._window = np.arange(self._size)
            return
        if self._size <= WINDOW_ROWS:
            self._window = seeding.permutation((*self._key, epoch), self._size)
            return
        if self._on_new_window:
            self._on_new_window()
        blocks = seeding.permutation((*self._key, epoch, "blocks"), -(-self._size // BLOCK_ROWS))
        windows = np.array_split(blocks * BLOCK_ROWS, -(-self._size // WINDOW_ROWS))
        ends = np.cumsum([np.minimum(self._size - firsts, BLOCK_ROWS).sum() for firsts in windows])
        index = int(np.searchsorted(ends, offset, side="right"))
        rows = (windows[index][:, None] + np.arange(BLOCK_ROWS)).ravel()
        rows = rows[rows < self._size]
        self._start += int(ends[index]) - len(rows)
        self._window = rows[seeding.permutation((*self._key, epoch, index), len(rows))]
