"""The two ways in which the package tells the user something: log messages and warnings.

Progress goes to the logger `stream_store` at the level INFO. Anything that may make a result differ
from what the user intended is a `StreamStoreWarning` with a stable code.
"""

import logging
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from stream_store._util.text import printable

QUIET_VARIABLE = "STREAM_STORE_QUIET"


class Notice(NamedTuple):
    """Something that the user should know about the data or about a result.

    Attributes:
        code: A stable name such as "unscored-rows". Programs and tests compare this, not the text.
        summary: One sentence that says what is the case.
        advice: What the user can do about it. It may be empty.
    """

    code: str
    summary: str
    advice: str = ""

    def __str__(self) -> str:
        return f"{self.summary} {self.advice}".strip()


class StreamStoreWarning(UserWarning):
    """The category of every warning that stream-store gives.

    The message ends with the warning's code in square brackets, so a filter can select one kind:

        warnings.filterwarnings("ignore", message=".*unscored-rows", category=StreamStoreWarning)

    Attributes:
        code: A stable name for the kind of warning, such as "unscored-rows".
        notice: The code, the summary and the advice as separate fields.
    """

    def __init__(self, notice: Notice) -> None:
        super().__init__(notice)
        self.notice = notice
        self.code = notice.code

    def __str__(self) -> str:
        return f"{printable(self.notice)} [{self.code}]"


def warn(code: str, summary: str, advice: str = "") -> None:
    """Gives a `StreamStoreWarning`. The arguments are the fields of a `Notice`."""
    warning = StreamStoreWarning(Notice(code, summary, advice))
    # The warning is about the user's data, not about a line of code. So it names no line, and
    # Python shows it every time instead of once for each line.
    warnings.warn_explicit(warning, StreamStoreWarning, "stream_store", 0, module="stream_store")


@contextmanager
def redirect_warnings(handle: Callable[[StreamStoreWarning], object]) -> Iterator[None]:
    """Passes this package's warnings to `handle` instead of showing them. Filters still apply."""
    show_other = warnings.showwarning

    def show(message: Any, *arguments: Any, **keywords: Any) -> None:
        if isinstance(message, StreamStoreWarning):
            handle(message)
        else:
            show_other(message, *arguments, **keywords)

    warnings.showwarning = show
    try:
        yield
    finally:
        warnings.showwarning = show_other


@contextmanager
def command_line_output(quiet: bool) -> Iterator[None]:
    """Prints log messages and warnings as plain lines on standard error, as a command should.

    Args:
        quiet: Whether to hide log messages and progress bars. Warnings are still printed.
    """
    level, propagate = logger.level, logger.propagate
    logger.propagate = False  # A library that we import may have configured the root logger.
    if quiet:
        logger.setLevel(logging.WARNING)
    try:
        with redirect_warnings(lambda warning: _print_line(f"Warning: {warning}")):
            yield
    finally:
        logger.setLevel(level)
        logger.propagate = propagate


class _DefaultHandler(logging.Handler):
    """Prints on standard error, unless the program has configured the root logger to do that."""

    def emit(self, record: logging.LogRecord) -> None:
        if not (logger.propagate and logging.getLogger().handlers):
            _print_line(self.format(record))


def _print_line(text: str) -> None:
    """Prints on standard error without breaking a progress bar."""
    from tqdm import tqdm  # Imported here to keep the loader's start fast.

    tqdm.write(text, file=sys.stderr)


logger = logging.getLogger("stream_store")
logger.addHandler(_DefaultHandler())
if logger.level == logging.NOTSET:
    logger.setLevel(logging.INFO)
