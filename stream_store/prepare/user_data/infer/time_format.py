"""Infers one format for a whole column of times, and puts the times in order."""

import calendar
import itertools
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

from stream_store._util.errors import StreamStoreError
from stream_store._util.messages import Notice
from stream_store._util.seeding import Indices
from stream_store._util.text import printable
from stream_store.prepare.settings import DatasetSettings

_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d{1,3})?")
_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d(:[\d:.,]+)?(Z|[+-][\d:]+)?)?")
_CLOCK = re.compile(r"(?i)\d\d?:\d\d?(:\d\d?([.,]\d+)?)?( ?[AP]M)?( ?(?:Z\b|[+-]\d\d:?\d\d))?")
_NAMES = {
    name.lower(): directive
    for directive, names in (
        ("%a", calendar.day_abbr),
        ("%A", calendar.day_name),
        ("%b", calendar.month_abbr),
        ("%B", calendar.month_name),
    )
    for name in names
}
# A column that fits one of these would pass for numbers, but might then be sorted wrongly.
_DISGUISED_DATES = {
    r"(0?[1-9]|1[0-2])[.,](19|20)\d\d?": "a month and a year",  # A float loses 2020's last zero.
    r"(0[1-9]|1[0-2])([.,]\d\d|(19|20)\d\d)": "a month and its year",
    r"(0[1-9]|[12]\d|3[01])\.(0[1-9]|1[0-2])": "a day and a month",
    r"(19|20)\d\d\.([1-9]|1[0-2])": "a year and a month",
    r"(?!(19|20)\d\d(0[1-9]|1[0-2]))[0-3]?\d[0-3]\d(19|20)\d\d": "a date that ends in its year",
}
_ORDERS = ("dmy", "mdy", "ymd")
_ADVICE = "Give --date-order dmy, mdy or ymd, or a --time-format such as '%d/%m/%Y %H:%M' or number"


class Times(NamedTuple):
    """Each row's rank among the distinct times, and how the times were read."""

    ranks: Indices
    format: str
    description: str
    guesses: list[Notice]


class _UnreadableTime(Exception):
    """Its arguments are the text of a time, and what is wrong with it."""


def infer_time_format(
    cells: Sequence[Any], where: Sequence[str], settings: DatasetSettings
) -> Times:
    """Parses all cells with the user's format, or with the one format that fits them all."""
    texts = [_normalise(cell) for cell in cells]
    distinct, guesses = list(dict.fromkeys(texts)), []
    try:
        if time_format := settings.time_format:
            values = _parse_all(distinct, time_format)
        else:
            readings = _fitting_formats(distinct, settings.date_order)
            time_format, values = _choose_reading(distinct, readings)
            if any(_ranks(other) != _ranks(values) for other in readings.values()):
                others = " or ".join(repr(each) for each in readings if each != time_format)
                advice = f"Pass --time-format {time_format!r} to confirm that, or else {others}."
                guesses = [
                    Notice(
                        "guessed-time-format", f"Guessed that the times are {time_format}.", advice
                    )
                ]
        # Years of two digits are read as 1969 to 2068, which would put 1968 after 1999.
        if "%y" in time_format and max(values).year - min(values).year > 50:
            latest = distinct[values.index(max(values))]
            raise _UnreadableTime(latest, "may be in either century. Write years with four digits")
    except _UnreadableTime as error:
        text, problem = error.args
        location = printable(where[texts.index(text)])
        raise StreamStoreError(f"{location}: its time, {text[:100]!r}, {problem}.") from None
    rank_of = dict(zip(distinct, _ranks(values), strict=True))
    span = f"from {min(values)} to {max(values)}"
    description = f"{len(set(values)):,} distinct times, {span}, read as {time_format}"
    return Times(
        np.array([rank_of[text] for text in texts], np.int64), time_format, description, guesses
    )


def _normalise(cell: Any) -> str:
    """Rewrites GMT+2 as +0200, and removes what `strptime` cannot read, as in "1st" and "Sept"."""
    unreadable = r"(?i) \([^\d()]*\)$|(?<=\d)(st|nd|rd|th)\b|(?<=\bsep)t\b"
    text = re.sub(unreadable, "", " ".join(str(cell).split()))
    return re.sub(
        r"(?i)\b(?:GMT|UTC) ?([+-])(\d\d?):?(\d\d)?$",
        lambda m: f"{m[1]}{m[2]:0>2}{m[3] or '00'}",
        text,
    )


def _ranks(values: list[Any]) -> list[int]:
    rank_of = {value: rank for rank, value in enumerate(sorted(set(values)))}
    return [rank_of[value] for value in values]


def _parse_all(texts: list[str], time_format: str) -> list[Any]:
    """Parses with "number", "iso" or a format of `strptime`. A cell may omit its time of day."""
    # Spreadsheets leave out the time at midnight, and programs leave out zero seconds.
    cuts = (r"[.,]%f", r":%S([.,]%f)?", r"[ T,]*%[HI]:.*")
    shorter = [re.sub(cut, "", time_format) for cut in cuts]
    formats, values = list(dict.fromkeys([time_format, *shorter])), []
    for text in texts:
        for each in formats:
            with suppress(ValueError, re.error):
                values.append(_parse(text, each))
                break
        else:
            raise _UnreadableTime(
                text, f"does not fit the column's format, {time_format}. {_ADVICE}"
            )
        if time_format != "number" and bool(values[-1].tzinfo) != bool(values[0].tzinfo):
            problem = f"and {texts[0]!r} must both have an offset such as +01:00, or neither"
            raise _UnreadableTime(text, problem)
    return values


def _parse(text: str, time_format: str) -> Any:
    if time_format == "number" and _NUMBER.fullmatch(text):
        return Decimal(text.replace(",", "."))  # Nanoseconds have more digits than a float.
    if time_format == "iso" and _ISO.fullmatch(text):
        return datetime.fromisoformat(text)
    return datetime.strptime(text, time_format)


def _fitting_formats(texts: list[str], order: str | None) -> dict[str, list[Any]]:
    """Returns the parsed times for each candidate format that fits all of them."""
    longest = max(texts, key=len)
    if all(map(_NUMBER.fullmatch, texts)):
        candidates = _number_formats(texts, order)
    elif _ISO.fullmatch(texts[0]):
        candidates = ["iso"]
    elif len(longest) < 100:  # The longest cell has every field, unless it is not a date at all.
        candidates = _date_formats(longest, order) or _date_formats(texts[0], order)
    else:
        candidates = []
    readings, errors = {}, []
    for candidate in candidates:
        try:
            readings[candidate] = _parse_all(texts, candidate)
        except _UnreadableTime as error:
            errors.append(error)
    if not readings:  # The format that fits the most rows at the start is the likeliest.
        unknown = _UnreadableTime(longest, f"is not a number or a date with a year. {_ADVICE}")
        raise max(errors, key=lambda error: texts.index(error.args[0]), default=unknown)
    return readings


def _number_formats(texts: list[str], order: str | None) -> list[str]:
    is_compact_date = {len(text) for text in texts} in ({6}, {8}) and all(map(str.isdecimal, texts))
    if order:
        if not is_compact_date:
            raise _UnreadableTime(
                texts[0], "is a number, so it has no date order. Give --time-format"
            )
        return _date_formats(texts[0], order)
    for pattern, meaning in _DISGUISED_DATES.items():
        if all(re.fullmatch(pattern, text) for text in texts):
            raise _UnreadableTime(texts[0], f"could be a number or {meaning}. {_ADVICE}")
    if min(texts).startswith("0") and all(re.fullmatch(r"(0[1-9]|1[0-2])\d\d", t) for t in texts):
        raise _UnreadableTime(min(texts), f"could be a number or a month and its year. {_ADVICE}")
    with_commas = [text for text in texts if "," in text]
    if with_commas and all(re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", each) for each in with_commas):
        raise _UnreadableTime(with_commas[0], "may have a comma for decimals or for thousands")
    return [
        "number",
        *(_date_formats(texts[0], None) if is_compact_date and len(texts[0]) == 6 else []),
    ]


def _date_formats(text: str, order: str | None) -> list[str]:
    """Returns a `strptime` format for each order of day, month and year that a text may have."""

    def clock_format(match: re.Match[str]) -> str:
        seconds, fraction, half_day, offset = match.groups()
        clock = ("%I:%M" if half_day else "%H:%M") + (":%S" if seconds else "")
        clock += f"{fraction[0]}%f" if fraction else ""
        return clock + re.sub(r"\S+", "%p", half_day or "") + re.sub(r"\S+", "%z", offset or "")

    template = re.sub(
        r"[^\W\d_]+", lambda m: _NAMES.get(m[0].lower(), m[0]), text.replace("%", "%%")
    )
    template = _CLOCK.sub(clock_format, template, count=1)
    has_month_name = "%b" in template or "%B" in template
    if compact := re.match(r"\d{8}(?!\d)|\d{6}(?!\d)", template):
        widths = {o: [len(compact[0]) - 4 if f == "y" else 2 for f in o] for o in _ORDERS}
        fields = {o: ["".join(map(_directive, o, widths[o]))] for o in _ORDERS}
    else:
        numbers = re.findall(r"\d+", template)
        fields = {}
        for each in _ORDERS:
            wanted = each.replace("m", "") if has_month_name else each
            if len(numbers) == len(wanted) - 1 and any(len(n) == 4 for n in numbers):
                wanted = wanted.replace("d", "")  # It is a month and a year.
            lengths = [len(number) for number in numbers[: len(wanted)]]
            if len(lengths) == len(wanted) and all(
                n < 3 or f == "y" for f, n in zip(wanted, lengths, strict=True)
            ):
                fields[each] = list(map(_directive, wanted, lengths))
    formats = []
    for each, directives in fields.items():
        # A year of four digits, or a month's name in front, settles the order by itself.
        is_settled = len({tuple(other) for other in fields.values()}) == 1
        if (
            order in (None, each)
            or is_settled
            or (has_month_name and {order, each} == {"dmy", "mdy"})
        ):
            formats.append(_fill_numbers(template, directives))
    return list(dict.fromkeys(formats))


def _directive(field: str, digits: int) -> str:
    return "%Y" if digits == 4 else f"%{field}"


def _fill_numbers(template: str, directives: list[str]) -> str:
    """Replaces the first numbers by the date's directives, and any others by the time of day."""
    date, clock = iter(directives), itertools.chain(["%H", "%M", "%S"], itertools.repeat("?"))

    def replace(match: re.Match[str]) -> str:
        return next(date, "") or "".join(itertools.islice(clock, max(len(match[0]) // 2, 1)))

    return re.sub(r"\d+", replace, template)


def _choose_reading(texts: list[str], readings: dict[str, list[Any]]) -> tuple[str, list[Any]]:
    """Returns the one plausible format with its times, or raises an error if there are several."""
    dates = {name: values for name, values in readings.items() if name != "number"}
    if "number" in readings and all(
        _ranks(v) == _ranks(readings["number"]) for v in dates.values()
    ):
        return "number", readings["number"]
    # A column has fewer years than days, so 15/01/24 and 16/01/24 are not a year apart.
    years = {name: len({value.year for value in values}) for name, values in dates.items()}
    plausible = [name for name in dates if years[name] <= max(min(years.values()), 12)]
    for text, *values in zip(texts, *(dates[name] for name in plausible), strict=True):
        if len(set(values)) > 1:
            problem = (
                f"is ambiguous: it could be {' or '.join(plausible)}, and no other row settles that"
            )
            raise _UnreadableTime(text, f"{problem}. {_ADVICE}")
    return plausible[0], dates[plausible[0]]
