"""Puts a column of times in order. They are numbers, or dates as people and programs write them."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta, timezone, tzinfo
from decimal import Decimal
from typing import Any

import numpy as np

from stream_store._util.errors import StreamStoreError, require_pipeline
from stream_store._util.seeding import Indices
from stream_store._util.text import printable

LONGEST = 100  # characters
_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d{1,3})?")
# Three numbers that do not begin with a year of four digits, after any name of a weekday.
_TRIPLE = re.compile(
    r"(?:[^\W\d]+\.?,? )??(\d\d?) ?([/.-]) ?(\d\d?) ?\2 ?(\d{4}|\d\d?)(?!\d)\.?(.*)"
)
# Dates that would pass for numbers and sort wrongly. Every time of a column must fit.
_DISGUISED = {
    r"(0?[1-9]|1[0-2])[.,](19|20)\d\d?": "a month and a year",  # a float loses 2020's last zero
    r"(0[1-9]|1[0-2])([.,]\d\d|(19|20)\d\d)": "a month and its year",
    r"(?!(19|20)\d\d(0[1-9]|1[0-2]))[0-3]?\d[0-3]\d(19|20)\d\d": "a date that ends in its year",
}
_ORDERS = {"dmy": "day/month/year", "mdy": "month/day/year", "ymd": "year/month/day"}
_PLAINLY = "Write dates as 2024-01 or 2024-01-31"
_OPTION = "--date-order dmy, mdy or ymd (in params.yaml, `date_order`)"


class _UnreadableTime(Exception):
    """Its arguments are the text, and what is wrong with it."""


def has_value(cell: object) -> bool:
    """False for an empty cell, and for what programs write in one."""
    return str(cell).strip().casefold() not in ("", "none", "nan", "nat", "null", "na", "n/a")


def ranked(cells: Sequence[Any], places: Sequence[str], order: str | None) -> tuple[Indices, str]:
    """Each cell's place among the distinct times, and the span of those in words.

    `places` name the cells in messages. `order` is that of a day, a month and a year in numbers.
    """
    texts = [" ".join(str(cell).split()) for cell in cells]
    distinct = list(dict.fromkeys(texts))
    try:
        if all(map(_NUMBER.fullmatch, distinct)):
            if order:
                raise _UnreadableTime(
                    distinct[0], f"is a number, so it has no date order. {_PLAINLY}"
                )
            values: list[Any] = _numbers(distinct)
        else:
            values = _dates(distinct, order)
    except _UnreadableTime as error:
        text, fault = error.args
        where = printable(places[texts.index(text)])
        raise StreamStoreError(f"{where}: its time, {text[:LONGEST]!r}, {fault}.") from None
    times = sorted(set(values))
    ranks = {time: rank for rank, time in enumerate(times)}
    by_text = {text: ranks[value] for text, value in zip(distinct, values, strict=True)}
    span = f"{len(times):,} distinct times, from {times[0]} to {times[-1]}"
    return np.array([by_text[text] for text in texts], np.int64), span


def _numbers(texts: list[str]) -> list[Decimal]:
    """Exact, since nanoseconds have more digits than a float."""
    for pattern, looks_like in _DISGUISED.items():
        if all(re.fullmatch(pattern, text) for text in texts):
            raise _UnreadableTime(texts[0], f"could be a number or {looks_like}. {_PLAINLY}")
    months = [re.fullmatch(r"(?:19|20)\d\d\.([1-9]|1[0-2])", text) for text in texts]
    if all(months) and len({len(month[1]) for month in months if month}) > 1:
        raise _UnreadableTime(texts[0], f"could be a number or a year and a month. {_PLAINLY}")
    with_commas = [text for text in texts if "," in text]
    if with_commas and all(re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", t) for t in with_commas):
        raise _UnreadableTime(with_commas[0], "may have a comma for decimals or for thousands")
    return [Decimal(text.replace(",", ".")) for text in texts]


def _dates(texts: list[str], order: str | None) -> list[datetime]:
    triples = {text: found for text in texts if (found := _TRIPLE.fullmatch(text))}
    order = order or (_order_of(triples) if triples else "")
    dates = []
    for text in texts:
        spelt = text
        if found := triples.get(text):
            if not (day := _day(found, order)):
                raise _UnreadableTime(text, f"is no date as {_ORDERS[order]}")
            spelt = day + found[5]
        dates.append(_date(text, spelt))
    zones = [_kind_of_zone(date) for date in dates]
    for text, zone in zip(texts, zones, strict=True):
        if zone != zones[0]:
            fault = f"has {zone}, but {texts[0]!r} has {zones[0]}. Give all an offset, as in +01:00"
            raise _UnreadableTime(text, fault)
    return dates


def _order_of(triples: dict[str, re.Match[str]]) -> str:
    """The one order in which all of the column's dates can be read."""
    days = {found.group(1, 3, 4): found for found in triples.values()}.values()
    readings = {order: [_day(found, order) for found in days] for order in _ORDERS}
    possible = [order for order, read in readings.items() if all(read)]
    if not possible:
        likeliest = min(readings, key=lambda order: readings[order].count(None))
        text = list(days)[readings[likeliest].index(None)].string
        raise _UnreadableTime(text, f"is no date as {_ORDERS[likeliest]}, which the others are")
    # Years are fewer than days, so 15/01/24 and 16/01/24 are not a year apart.
    firsts, lasts = ({found[place] for found in days} for place in (1, 4))
    if "dmy" in possible and "ymd" in possible and len(firsts) > max(len(lasts), 12):
        possible.remove("ymd")
    for found, *read in zip(days, *(readings[order] for order in possible), strict=True):
        if len(set(read)) > 1:
            ways = " or ".join(_ORDERS[order] for order in possible)
            fault = f"is ambiguous: it could be {ways}, and no other row settles that"
            raise _UnreadableTime(found.string, f"{fault}. Say which with {_OPTION}")
    return possible[0]


def _day(found: re.Match[str], order: str) -> str | None:
    """As year-month-day. None if there is no such day."""
    parts = dict(zip(order, found.group(1, 3, 4), strict=True))
    year = "%Y" if len(parts["y"]) == 4 else "%y"  # which is from 1969 to 2068
    try:
        date = datetime.strptime("{y} {m} {d}".format(**parts), f"{year} %m %d")
    except ValueError:
        return None
    return date.date().isoformat()


def _date(text: str, spelt: str) -> datetime:
    if _NUMBER.fullmatch(text):
        raise _UnreadableTime(text, "is a number among dates")
    with suppress(ValueError):
        return datetime.fromisoformat(spelt)
    # dateutil would read GMT+2 as POSIX does, two hours behind. JavaScript adds the zone's name.
    spelt = re.sub(r"(?i)\b(GMT|UTC) ?(?=[+-]\d)| \([^\d()]*\)$", "", spelt)
    require_pipeline("dateutil")
    from dateutil import parser

    try:
        if len(spelt) > LONGEST:
            raise ValueError
        # Whatever it leaves out is taken from the default, so two defaults show a missing year.
        first, second = (
            parser.parse(spelt, default=datetime(year, 1, 1), tzinfos=_zone)
            for year in (2000, 2004)
        )
    except (ValueError, OverflowError):
        raise _UnreadableTime(text, "is not a number or a date such as 2024-01-31 14:30") from None
    if first != second:
        raise _UnreadableTime(text, "has no year that can be told from a day")
    return first


def _zone(name: str | None, offset: int | None) -> tzinfo | None:
    """A name such as CST stands for several offsets, so it is only kept as a name."""
    if offset is not None:
        return timezone(timedelta(seconds=offset))
    return timezone(timedelta(), f"zone {name}") if name else None


def _kind_of_zone(date: datetime) -> str:
    name = date.tzname() or ""
    if name.startswith("zone "):
        return f"the {name}"
    return "an offset from UTC" if date.tzinfo else "no time zone"
