"""Numbers the user's labels from 0, keeping each one's name."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np

from stream_store._util.seeding import Indices

_NO_VALUE = {"na", "n/a", "nan", "null", "none", "inf", "-", "?"}
_SPREADSHEET_ERROR = re.compile(r"#N/A|#NAME\?|#[A-Z/0]+!")
_WHOLE = re.compile(r"([+-]?(?:0|[1-9]\d{0,30}))(?:[.,]00?)?")


def label_text(value: object) -> str:
    """One spelling for 5, 5.0 and "5,0", without stray spaces. Empty means no usable label."""
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if not isinstance(value, str | int | float) or (isinstance(value, float) and math.isnan(value)):
        return ""
    text = str(value).encode(errors="replace").decode()
    text = unicodedata.normalize("NFKC", " ".join(text.split()))
    return str(int(match[1])) if (match := _WHOLE.fullmatch(text)) else text


def missing_markers(labels: set[str]) -> set[str]:
    """Labels that say a value is missing. `None` or `NA` may be a class, but not among numbers."""
    errors = {label for label in labels if _SPREADSHEET_ERROR.fullmatch(label)}
    doubtful = {label for label in labels if label.casefold() in _NO_VALUE}
    others = labels - errors - doubtful
    among_numbers = len(others) > 1 and all(_by_value(label)[0] < math.inf for label in others)
    return errors | doubtful if among_numbers else errors


def numbered(labels: Sequence[str], order: Sequence[str] = ()) -> tuple[Indices, dict[int, str]]:
    """Classes come in `order`, then numbers by value, then words by alphabet.

    Labels that differ only in letter case are one class, named by the commonest spelling.
    """
    names = {name.casefold(): name for name in order}
    declared = len(names)
    for spelling, _ in Counter(labels).most_common():
        names.setdefault(spelling.casefold(), spelling)
    keys = list(names)[:declared] + sorted(list(names)[declared:], key=_by_value)
    numbers = {key: number for number, key in enumerate(keys)}
    values = np.fromiter((numbers[label.casefold()] for label in labels), np.int64, len(labels))
    return values, {number: names[key] for key, number in numbers.items()}


def _by_value(label: str) -> tuple[float, str]:
    is_number = re.fullmatch(r"[+-]?\d+([.,]\d+)?", label)
    return float(label.replace(",", ".")) if is_number else math.inf, label
