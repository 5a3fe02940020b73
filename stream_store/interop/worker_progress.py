"""Lets a loader detect that a copy of it has given batches in another process."""

import os
import tempfile
import uuid
import weakref
from contextlib import suppress
from pathlib import Path


class WorkerProgress:
    """A marker file that a loader's copies create when they start reading.

    A file works for both forked and spawned processes. Its name contains the rank and a token for
    the loader's current position, so a marker for an earlier position has no effect.
    """

    def __init__(self) -> None:
        self._prefix = Path(tempfile.gettempdir(), f"stream-store-{uuid.uuid4().hex}")
        self.reset()
        weakref.finalize(self, _remove_markers, self._prefix, os.getpid())

    def reset(self) -> None:
        """Starts a new position. Call it when the loader reads by itself or loads a state."""
        self._token, self._owner_pid = uuid.uuid4().hex, os.getpid()

    def advanced_by_worker(self, rank: int) -> bool:
        """Returns whether a copy with that rank has read from the current position."""
        return self._marker(rank).exists()

    def mark_advanced(self, rank: int) -> None:
        """Records that this process starts reading. It does nothing in the original process."""
        if os.getpid() != self._owner_pid:
            with suppress(OSError):
                self._marker(rank).touch()

    def _marker(self, rank: int) -> Path:
        return Path(f"{self._prefix}-{self._token}-{rank}")


def _remove_markers(prefix: Path, owner_pid: int) -> None:
    if os.getpid() == owner_pid:
        for path in prefix.parent.glob(f"{prefix.name}-*"):
            path.unlink(missing_ok=True)
