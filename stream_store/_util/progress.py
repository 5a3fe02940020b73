"""Progress bars and notes, on standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_hidden = ContextVar("hidden", default=False)


@contextmanager
def progress(
    title: str, total: int | None, unit: str, done: int = 0, uneven: bool = False
) -> Iterator[Callable[[int], object]]:
    """Shows rate and time left; yields the function that advances the bar.

    With `uneven` steps, the time left follows from the mean of them all, not of the latest.
    """
    from tqdm import tqdm  # not at the top: the loader has no use for it

    # A log file gets a line now and then, not ten a second.
    interval = 0.1 if sys.stderr.isatty() else 10
    with tqdm(
        desc=title,
        total=total,
        initial=done,
        unit=unit,
        unit_scale=unit == "B",
        mininterval=interval,
        smoothing=0 if uneven else 0.3,
        disable=_hidden.get(),
    ) as bar:
        yield bar.update


@contextmanager
def without_bars() -> Iterator[None]:
    """For work that is one step of another bar."""
    token = _hidden.set(True)
    try:
        yield
    finally:
        _hidden.reset(token)


def note(message: str) -> None:
    """Prints a line without breaking a progress bar."""
    from tqdm import tqdm

    tqdm.write(message, file=sys.stderr)


def printable(value: object) -> str:
    """Control characters in users' text must not reach the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value))


def counted(count: int, one: str, several: str) -> str:
    """Such as "1 class" and "1,000 classes"."""
    return f"{count:,} {one if count == 1 else several}"
