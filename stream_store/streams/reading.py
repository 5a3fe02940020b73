"""Reads a task's rows in order, and keeps one window of them in memory at a time."""

from typing import Any, NamedTuple

import numpy as np

from stream_store._util.devices import to_device
from stream_store._util.seeding import Indices, Key
from stream_store.store import memory_budget
from stream_store.store.layout import WINDOW_ROWS
from stream_store.store.shards import Locate
from stream_store.streams.order import RowOrder
from stream_store.streams.parts import Pair, Selection
from stream_store.streams.transforms.base import Operation, Transform


class _CurrentWindow(NamedTuple):
    """A range of positions whose rows are ready to be read."""

    start: float
    stop: float
    locate: Locate  # maps stored rows to an array, and to their indices in that array
    prefetched: Locate | None  # keeps the next window alive while it is fetched


class RowReader:
    """Reads rows by their position in a seeded order. Any number of threads may share one.

    Args:
        rows: The rows to read.
        key: Seeds their order. None keeps the stored order.
        transform: The transform that `read` applies.
        device: The device of the batches of `read`. Features are kept there if they fit.
        stop: The position at which reading will end. Nothing beyond it is fetched.
    """

    def __init__(
        self, rows: Selection, key: Key | None, transform: Transform, device: Any, stop: int
    ) -> None:
        self.rows, self._device, self._stop = rows, device, stop
        self._x = rows.split.x
        rows_in_budget = max(memory_budget.MEMORY_BUDGET_BYTES // 2 // self._x.stored_row_bytes, 1)
        self.order = RowOrder(len(rows), key, min(rows_in_budget, WINDOW_ROWS))
        self._operation = rows.operation(transform)
        self._read_labels = rows.label_reader()
        self._window: _CurrentWindow | None = None
        self._prefetched: Locate | None = None
        on_host = device is None or (rows.standardiser and rows.standardiser.whitens)
        self._device_x = None if on_host else self._x.on_device(device)
        self._device_operation = None if self._device_x is None else self._operation.to(device)

    def read(self, start: int, stop: int) -> Pair:
        """Returns the features and labels at the positions from `start` to `stop`."""
        stored = self.rows.stored_rows(self.order.rows(start, stop))
        y = self._read_labels(stored)
        if self._device_operation:
            x = self._device_operation.read(self._device_x, to_device(stored, self._device))
            return x, to_device(y, self._device)
        window = self._window
        if window and window.start <= start and stop <= window.stop:
            x = self._operation.read(*window.locate(stored))
        else:
            x = self._read_features(np.arange(start, stop), stored, self._operation)
        if self._device is None:
            return x, y
        return to_device(x, self._device), to_device(y, self._device)

    def read_at(self, positions: Indices, transform: Transform) -> Pair:
        """Returns numpy features and labels at some positions, which should be close together."""
        stored = self.rows.stored_rows(self.order.rows_at(positions))
        x = self._read_features(positions, stored, self.rows.operation(transform))
        return x, self._read_labels(stored)

    def prefetch(self) -> None:
        """Starts to fetch the first window, if it comes from a URL."""
        if self._x.remote and not (self._window or self._prefetched or self._device_operation):
            self._prefetched = self._open_window(0)

    def is_on_last_window(self) -> bool:
        return bool(self._window and self._window.stop >= self._stop)

    def _read_features(self, positions: Indices, stored: Indices, operation: Operation) -> Any:
        """Reads and transforms rows that may lie in several windows."""
        x = np.empty((len(stored), *self._x.shape[1:]), np.float32)
        unread = np.ones(len(stored), bool)
        while unread.any():
            window = self._move_to(int(positions[unread].min()))
            in_window = unread & (positions < window.stop)
            values, indices = window.locate(stored[in_window])
            if in_window.all():
                return operation.read(values, indices)
            x[in_window] = values.take(indices, 0)
            unread[in_window] = False
            del window, values  # so that they do not stay in memory beside the next window
        return operation.apply(x)

    def _move_to(self, position: int) -> _CurrentWindow:
        """Makes the window that contains `position` the current one, and prefetches the next."""
        window = self._window
        if window and window.start <= position < window.stop:
            return window
        if self.order.has_one_window:
            window = _CurrentWindow(0, np.inf, self._open_window(position), None)
        else:
            start, stop, _ = self.order.window(position)
            locate = self._open_window(position)
            prefetched = self._open_window(stop) if self._x.remote and stop < self._stop else None
            window = _CurrentWindow(start, stop, locate, prefetched)
        self._window = window
        self._prefetched = None
        return window

    def _open_window(self, position: int) -> Locate:
        if self.order.has_one_window:
            return self.rows.window.open(again=True)
        stored = self.rows.stored_rows(self.order.window(position).rows)
        return self._x.window(stored).open(again=False)
