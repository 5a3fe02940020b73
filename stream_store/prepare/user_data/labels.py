"""Normalises the user's labels, and numbers them from 0."""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from stream_store._util.seeding import Indices

NO_VALUE = {"na", "n/a", "nan", "null", "none", "inf", "-", "?"}
_UNLABELLED = {"unlabeled", "unlabelled", "unsup"}
# These stand in for every label of a split whose labels are withheld.
HIDDEN = {"", "-1", "-100", "unknown", "hidden", "no_label", *NO_VALUE, *_UNLABELLED}
_SPREADSHEET_ERROR = re.compile(r"#N/A|#NAME\?|#[A-Z/0]+!")
_NUMPY_NUMBER = re.compile(r"-?\d\.\d{18}e[+-]\d\d")  # The default format of `numpy.savetxt`.
_WHOLE = re.compile(r"([+-]?(?:0|[1-9]\d{0,30}))(?:[.,]00?)?")


def label_text(value: object, typed: bool = True) -> str:
    """Returns a label's name, or an empty text if the value is no usable label.

    A `typed` label loses the differences that typing makes, so 5, 5.0 and "5,0" are equal.
    """
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    if not isinstance(value, str | int | float) or (isinstance(value, float) and math.isnan(value)):
        return ""
    text = str(value).encode(errors="backslashreplace").decode()
    if isinstance(value, str) and not typed:
        return unicodedata.normalize("NFC", text.strip())
    text = " ".join(text.split())
    if not text.isascii():
        text = unicodedata.normalize("NFC", "".join(map(_usual_form, text)))
    if _NUMPY_NUMBER.fullmatch(text):
        text = str(float(text))
    return str(int(match[1])) if (match := _WHOLE.fullmatch(text)) else text


def is_missing(value: object) -> bool:
    """Returns whether a cell is empty, or holds what programs write for a missing value."""
    return str(value).strip().casefold() in ("", ".", "nat", "#n/a", *(NO_VALUE - {"inf"}))


def distinct_names(declared: Iterable[object]) -> list[str]:
    """Returns declared class names, numbering those that repeat, like ImageNet's two cranes."""
    names = [label_text(name, typed=False) for name in declared]
    counts = Counter(names)
    return [
        n if n and counts[n] == 1 else f"{n} ({label})".strip() for label, n in enumerate(names)
    ]


def missing_markers(labels: set[str]) -> set[str]:
    """Returns the labels that mark a missing value. `NA` may be a class, but not among numbers."""
    markers = {x for x in labels if _SPREADSHEET_ERROR.fullmatch(x) or x.casefold() in _UNLABELLED}
    doubtful = {label for label in labels if label.casefold() in NO_VALUE}
    others = labels - markers - doubtful
    if len(others) < 2:
        return markers
    if all(_by_value(label)[0] < math.inf for label in others):
        return markers | doubtful
    if all(len(label) > 2 for label in others):  # Among words, a dash is not a character class.
        return markers | (doubtful & {"-", "?"})
    return markers


def joined_labels(labels: set[str], separators: str) -> list[str]:
    """Returns the labels that join other labels, such as cat|dog. 4,5 may be four and a half."""
    parts = {label: re.split(rf"\s*[{separators}]\s*", label) for label in sorted(labels)}
    # Among class numbers, a rare one may only ever come in a list.
    numbers = {p for each in parts.values() for p in each if re.fullmatch(r"0|[1-9]\d?", p)}
    known = labels | numbers if labels & numbers else labels
    joined = [label for label, each in parts.items() if len(each) > 1 and known >= set(each)]
    return [] if all(re.fullmatch(r"\d,5", label) for label in joined) else joined


def case_variants(labels: Iterable[str]) -> dict[str, str]:
    """Maps each spelling to the most common one that differs only in letter case."""
    commonest: dict[str, str] = {}
    spellings = [spelling for spelling, _ in Counter(labels).most_common()]
    names = {each: commonest.setdefault(each.casefold(), each) for each in spellings}
    return {spelling: name for spelling, name in names.items() if spelling != name}


def respellings(trained: set[str], tested: set[str]) -> dict[str, str]:
    """Maps each test class to the training class that it spells differently, as 1 does 00001."""

    def by_key(names: set[str]) -> dict[str, list[str]]:
        found = defaultdict(list)
        for name in sorted(names):
            plain = label_text(name).casefold().replace("_", " ")
            found[plain.lstrip("0") if plain.isdecimal() else plain].append(name)
        return found

    ours, theirs = by_key(trained), by_key(tested)
    alike = (key for key in theirs if len(theirs[key]) == len(ours.get(key, ())) == 1)
    return {theirs[key][0]: ours[key][0] for key in alike if theirs[key] != ours[key]}


def number_labels(
    labels: Sequence[str], order: Sequence[str] = ()
) -> tuple[Indices, dict[int, str]]:
    """Returns the labels' numbers and the names. `order` comes first, then numbers, then words."""
    others = set(labels).difference(order)
    names = [*order, *sorted(others, key=lambda n: (_by_value(label_text(n).casefold()), n))]
    numbers = {name: number for number, name in enumerate(names)}
    return np.fromiter(map(numbers.get, labels), np.int64, len(labels)), dict(enumerate(names))


def _by_value(label: str) -> tuple[float, str]:
    is_number = re.fullmatch(r"[+-]?\d+([.,]\d+)?", label)
    return float(label.replace(",", ".")) if is_number else math.inf, label


def _usual_form(character: str) -> str:
    """Replaces a full-width letter or a ligature. Superscripts and mathematical letters stay."""
    is_variant = unicodedata.decomposition(character).startswith(("<wide>", "<narrow>", "<compat>"))
    return unicodedata.normalize("NFKC", character) if is_variant else character
