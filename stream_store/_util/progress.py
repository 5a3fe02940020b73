"""Progress bars on standard error."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from stream_store._util.messages import logger

_bars_hidden = ContextVar("bars_hidden", default=False)


@contextmanager
def progress(
    title: str, total: int | None, unit: str, done: int = 0, uneven: bool = False
) -> Iterator[Callable[[int], object]]:
    """Shows a progress bar, and yields the function that advances it.

    The bar is hidden if the package's logger does not show INFO, or if TQDM_DISABLE is set.

    Args:
        title: The text before the bar.
        total: The number of steps, if it is known.
        unit: The name of one step. "B" stands for bytes.
        done: The number of steps that were finished before.
        uneven: Whether steps differ widely in duration. The remaining time is then estimated from
            all steps instead of the latest ones.
    """
    from tqdm import tqdm  # Imported here to keep the loader's start fast.

    options: dict[str, Any] = {}
    if _bars_hidden.get() or not logger.isEnabledFor(logging.INFO):
        options["disable"] = True  # Passing False would override TQDM_DISABLE.
    with tqdm(
        desc=title,
        total=total,
        initial=done,
        unit=unit,
        unit_scale=unit == "B",
        mininterval=0.1 if sys.stderr.isatty() else 10,  # A log file needs few updates.
        smoothing=0 if uneven else 0.3,
        **options,
    ) as bar:
        yield bar.update


@contextmanager
def without_bars() -> Iterator[None]:
    """Hides the progress bars of work that is itself one step of another bar."""
    token = _bars_hidden.set(True)
    try:
        yield
    finally:
        _bars_hidden.reset(token)
