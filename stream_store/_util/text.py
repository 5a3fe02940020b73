"""Formats values for messages."""

import itertools
from collections.abc import Collection, Mapping

MAX_NAMES_SHOWN = 10


def printable(value: object) -> str:
    """Returns the value as text, with control characters escaped so that a terminal shows them."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value))


def format_count(count: int, singular: str, plural: str) -> str:
    """Returns a number with its noun, such as "1 class" or "1,000 classes"."""
    return f"{count:,} {singular if count == 1 else plural}"


def format_names(names: Collection[object]) -> str:
    """Joins the first few names with commas, and says how many more there are."""
    shown = ", ".join(printable(name)[:80] for name in itertools.islice(names, MAX_NAMES_SHOWN))
    if len(names) <= MAX_NAMES_SHOWN:
        return shown
    return f"{shown} and {len(names) - MAX_NAMES_SHOWN:,} more"


def format_options(options: Mapping[str, object]) -> str:
    """Returns options as text, such as "memory=200, width=64"."""
    return ", ".join(f"{name}={value}" for name, value in options.items())
