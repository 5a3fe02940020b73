"""Lets a loader know that a copy of it, in another process, has read on from its place."""

import os
import tempfile
import uuid
import weakref
from contextlib import suppress
from pathlib import Path


class Claims:
    """Copies leave an empty file, which works for forked and spawned processes alike.

    The file is named for a place in the stream and a rank. A loader that moves by its own reading,
    or by loading a state, calls `renew`, since nobody else can have read from where it now is.
    """

    def __init__(self) -> None:
        self._stem = Path(tempfile.gettempdir(), f"stream-store-{uuid.uuid4().hex}")
        self.renew()
        weakref.finalize(self, _clear, self._stem, os.getpid())

    def renew(self) -> None:
        """Stands for a new place from now on."""
        self._place, self._process = uuid.uuid4().hex, os.getpid()

    def taken(self, rank: int) -> bool:
        """Whether a copy has read from this place, as that rank."""
        return self._path(rank).exists()

    def take(self, rank: int) -> None:
        """Tells the loader that this is a copy of, if any, that it has been left behind."""
        if os.getpid() != self._process:
            with suppress(OSError):
                self._path(rank).touch()

    def _path(self, rank: int) -> Path:
        return Path(f"{self._stem}-{self._place}-{rank}")


def _clear(stem: Path, process: int) -> None:
    if os.getpid() == process:
        for path in stem.parent.glob(f"{stem.name}-*"):
            path.unlink(missing_ok=True)
