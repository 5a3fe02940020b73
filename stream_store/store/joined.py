"""Several stored arrays of the same rows, read side by side as one array."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_store._util.seeding import Indices, digest
from stream_store.store.shards import Locate, RowArray, RowWindow, ShardedArray, Window


class JoinedArray(RowArray):
    """An array whose rows are the concatenated rows of several arrays of vectors."""

    def __init__(self, arrays: Sequence[ShardedArray]) -> None:
        super().__init__(
            shape=(arrays[0].shape[0], sum(array.shape[1] for array in arrays)),
            dtype=arrays[0].dtype,
            content_hash=digest([array.content_hash for array in arrays]),
            stored_row_bytes=sum(array.stored_row_bytes for array in arrays),
            block_rows=min(array.block_rows for array in arrays),
            remote=any(array.remote for array in arrays),
        )
        self._arrays = tuple(arrays)

    def __reduce__(self) -> tuple[Any, ...]:
        """Leaves out any copy on a device, so that a worker process reads the files itself."""
        return JoinedArray, (self._arrays,)

    def random_access(self) -> Locate:
        return _concatenate(
            [array.random_access(self.nbytes - array.nbytes) for array in self._arrays]
        )

    def window(self, rows: Indices) -> RowWindow:
        return _JoinedWindow([array.window(rows) for array in self._arrays])

    def check_before_reading(self) -> None:
        for array in self._arrays:
            array.check_before_reading()

    def check_after_reading(self) -> None:
        for array in self._arrays:
            array.check_after_reading()


class _JoinedWindow:
    """Opens a window on each array, and reserves memory for all so that none evicts another."""

    def __init__(self, windows: list[Window]) -> None:
        self._windows = windows

    def open(self, again: bool, prefetch: bool = True) -> Locate:
        total_bytes = sum(window.nbytes for window in self._windows)
        return _concatenate(
            [window.open(again, prefetch, total_bytes - window.nbytes) for window in self._windows]
        )


def _concatenate(locators: list[Locate]) -> Locate:
    def locate(rows: Indices) -> tuple[NDArray[Any], Indices]:
        located = (locator(rows) for locator in locators)
        pieces = [values.take(positions, 0) for values, positions in located]
        return np.concatenate(pieces, axis=1), np.arange(len(rows))

    return locate
