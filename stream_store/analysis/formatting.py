"""Formats numbers and names for tables and captions."""

from collections.abc import Iterable, Sequence
from itertools import groupby


def format_bytes(count: float) -> str:
    """Returns a size to three significant digits, in powers of 1,000, such as "1.25 MB"."""
    size = float(f"{count:.3g}")
    for unit in ("B", "kB", "MB", "GB"):
        if size < 1000:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:.3g} TB"


def format_ranges(numbers: Iterable[int]) -> str:
    """Returns whole numbers with consecutive ones joined, such as "0-4, 7"."""
    # Within a consecutive range, a number minus its position is constant.
    groups = groupby(enumerate(sorted(set(numbers))), lambda pair: pair[1] - pair[0])
    ranges = [[number for _, number in group] for _, group in groups]
    return ", ".join(f"{r[0]}-{r[-1]}" if len(r) > 1 else str(r[0]) for r in ranges)


def format_layers(blocks: Sequence[int]) -> str:
    """Names some blocks of a model, as in "layer 11" or "layers 0-3, 11"."""
    return f"{'layer' if len(blocks) == 1 else 'layers'} {format_ranges(blocks)}"


def capitalise_first(text: str) -> str:
    """Capitalises the first letter. Unlike `str.capitalize`, it leaves "AUC" as it is."""
    return text[:1].upper() + text[1:]


def join_words(names: Iterable[str]) -> str:
    """Joins distinct names as in "a, b and c". Semicolons are used if a name contains a comma."""
    *others, last = listed = list(dict.fromkeys(names))
    separator = "; " if any("," in name for name in listed) else ", "
    return f"{separator.join(others)} and {last}" if others else last
