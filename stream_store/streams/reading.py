"""Reads a task's rows in their order, holding one window of them at a time."""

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


class _Open(NamedTuple):
    """The positions whose rows are at hand."""

    start: float
    stop: float
    locate: Locate
    next: Locate | None  # being fetched


class RowReader:
    """Any number of threads may share one.

    Args:
        rows: What to read.
        key: Seeds their order. None keeps them as they are.
        transform: What `read` does to them.
        device: Where `read` puts them. Features that fit stay there.
        stop: The position at which reading will end. Nothing beyond it is fetched.
    """

    def __init__(
        self, rows: Selection, key: Key | None, transform: Transform, device: Any, stop: int
    ) -> None:
        self.rows, self._device, self._stop = rows, device, stop
        self._x = rows.split.x
        straight = max(memory_budget.MEMORY_BUDGET_BYTES // 2 // self._x.stored_row_bytes, 1)
        self.order = RowOrder(len(rows), key, min(straight, WINDOW_ROWS))
        self._operation = rows.operation(transform)
        self._labels = rows.label_reader()
        self._open: _Open | None = None
        self._opened_early: Locate | None = None
        on_host = device is None or (rows.standardiser and rows.standardiser.whitens)
        self._tensor = None if on_host else self._x.on_device(device)
        self._there = None if self._tensor is None else self._operation.on(device)

    def read(self, start: int, stop: int) -> Pair:
        """The features and labels at those positions."""
        stored, now = self.rows.stored(self.order.rows(start, stop)), self._open
        y = self._labels(stored)
        if self._there:
            x = self._there.read(self._tensor, to_device(stored, self._device))
            return x, to_device(y, self._device)
        if now and now.start <= start and stop <= now.stop:
            x = self._operation.read(*now.locate(stored))
        else:
            x = self._features(np.arange(start, stop), stored, self._operation)
        if self._device is None:
            return x, y
        return to_device(x, self._device), to_device(y, self._device)

    def at(self, positions: Indices, transform: Transform) -> Pair:
        """The same as numpy arrays, for positions that lie close together."""
        stored = self.rows.stored(self.order.at(positions))
        return self._features(positions, stored, self.rows.operation(transform)), self._labels(
            stored
        )

    def prefetch(self) -> None:
        """Starts to fetch the first window, if it comes from a URL."""
        if self._x.remote and not (self._open or self._opened_early or self._there):
            self._opened_early = self._opened(0)

    def on_last_window(self) -> bool:
        """Whether it has nothing more to fetch."""
        return bool(self._open and self._open.stop >= self._stop)

    def _features(self, positions: Indices, stored: Indices, operation: Operation) -> Any:
        x = np.empty((len(stored), *self._x.shape[1:]), np.float32)
        left = np.ones(len(stored), bool)
        while left.any():
            now = self._move_to(int(positions[left].min()))
            own = left & (positions < now.stop)
            values, places = now.locate(stored[own])
            if own.all():
                return operation.read(values, places)
            x[own], left[own] = values.take(places, 0), False
            del now, values  # before the next window comes in
        return operation.apply(x)

    def _move_to(self, position: int) -> _Open:
        now = self._open
        if now and now.start <= position < now.stop:
            return now
        if self.order.one_window:
            now = _Open(0, np.inf, self._opened(position), None)
        else:
            start, stop, _ = self.order.window(position)
            locate, more = self._opened(position), self._x.remote and stop < self._stop
            now = _Open(start, stop, locate, self._opened(stop) if more else None)
        self._open, self._opened_early = now, None
        return now

    def _opened(self, position: int) -> Locate:
        if self.order.one_window:
            return self.rows.window.open(again=True)
        stored = self.rows.stored(self.order.window(position).rows)
        return self._x.window(stored).open(again=False)
