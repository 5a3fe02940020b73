"""A table in any format: its headings, its rows, and which column is which."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from stream_store._util.errors import StreamStoreError, unknown_choice
from stream_store._util.messages import warn
from stream_store._util.split_names import split_of_name, words_of
from stream_store._util.text import format_names
from stream_store.prepare.settings import DatasetSettings
from stream_store.prepare.user_data.labels import label_text

TITLE_LINES = 50  # how far down the header may be
SAMPLE_ROWS = 200
MISSING = object()  # the cell of a key that a JSON object lacks
# The other headings that a column may have, the likelier ones first.
_USUAL = {
    "text": [
        ["review", "reviewtext", "sentence", "content", "body", "comment", "message", "tweet"]
    ],
    "label": [
        ["labels", "class", "category", "rating", "stars", "sentiment", "target", "overall"],
        ["classid", "classname", "labelname", "labelid", "intent", "y"],
    ],
}
_OTHER_SPLITS = ("set", "subset", "partition", "usage", "dataset", "datasplit", "splitname", "fold")

Record = tuple[str, Sequence[Any] | str]  # where a row is, and its cells or what is wrong with it


@dataclass(frozen=True)
class Table:
    """`records` may be called more than once."""

    where: str
    headings: list[str]
    records: Callable[[], Iterator[Record]]
    name: str = ""  # among the sheets or splits of one file
    first_row: Record | None = None  # the headings, if they might be data
    delimiter: str = ""
    remarks: list[str] = field(default_factory=list)  # on lines that were left out
    classes: dict[int, list[str]] = field(default_factory=dict)  # declared, by column
    images: tuple[int, ...] = ()  # columns whose cells are functions that give an image's bytes
    clips: tuple[int, ...] = ()  # the same, for sound

    def sample(self, column: int, rows: int | None = SAMPLE_ROWS) -> Iterator[Any]:
        """A column's first cells."""
        whole = (cells for _, cells in self.records() if not isinstance(cells, str))
        return (cells[column] for cells in itertools.islice(whole, rows) if column < len(cells))

    def without_header(self) -> "Table":
        """With its first row as data, and positions from 1 as headings."""
        if not (first := self.first_row):
            raise StreamStoreError(f"{self.where}: this kind of file always names its columns.")
        positions = [str(number + 1) for number in range(len(self.headings))]

        def records() -> Iterator[Record]:
            return itertools.chain([first], self.records())

        return replace(self, headings=positions, records=records, first_row=None)


def plain(heading: object) -> str:
    """`Review Text`, `review_text` and `reviewText` are one heading."""
    return re.sub(r"[\s_\ufeff-]+", "", str(heading)).casefold()


def matches(headings: Sequence[str], role: str, chosen: str | None) -> list[int]:
    """The columns whose heading is the chosen one, or else a usual one for the role."""
    if chosen is not None and chosen in headings:
        return [index for index, heading in enumerate(headings) if heading == chosen]
    choices = [[plain(chosen)]] if chosen is not None else [[role], *_USUAL.get(role, [])]
    for names in choices:
        if found := [index for index, heading in enumerate(headings) if plain(heading) in names]:
            return found
    return []


def roles_found(cells: Sequence[str], settings: DatasetSettings) -> int:
    """How many of the text and label columns a row would name, as a header."""
    wanted = (("text", settings.text_column), ("label", settings.label_column))
    by_name = [(role, None if (chosen or "").isdecimal() else chosen) for role, chosen in wanted]
    return sum(bool(matches(cells, role, chosen)) for role, chosen in by_name)


def position(table: Table, chosen: str | None) -> int | None:
    """The column that a number stands for, counting from 1. pandas' headings 0, 1, 2 are names."""
    width = len(table.headings)
    if not (chosen or "").isdecimal() or table.headings[-width:] == list(map(str, range(width))):
        return None
    if table.headings == ["", *map(str, range(width - 1))]:
        return None
    return int(str(chosen)) - 1 if 1 <= int(str(chosen)) <= width else None


def find_column(table: Table, role: str, chosen: str | None) -> int:
    """The one column of that role, or an error that names the flag."""
    if (index := position(table, chosen)) is not None:
        return index
    headings, where = table.headings, table.where
    found = matches(headings, role, chosen)
    if len(found) == 1:
        return found[0]
    option = f"Name it with --{role}-column (in params.yaml, `{role}_column`)."
    if found:
        both = " and ".join(repr(headings[index]) for index in found)
        fix = "Rename one of them." if len({headings[index] for index in found}) == 1 else option
        raise StreamStoreError(f"{where}: {both} could each be the {role} column. {fix}")
    if chosen is not None:
        listed = [heading[:40] for heading in headings[:40]]
        raise StreamStoreError(f"{where}: {unknown_choice('column', chosen, listed)}")
    listed = [repr(heading[:40]) for heading in headings[:40] if heading.strip()]
    raise StreamStoreError(
        f"{where}: cannot tell the {role} column among the headings {', '.join(listed)}. {option} "
        f"If the file has no header, give --{role}-column its position, from 1."
    )


def split_column(table: Table, settings: DatasetSettings, taken: Sequence[int]) -> int | None:
    """The chosen column, or `split`, or one such as `set` whose cells plainly are splits."""
    if settings.split_column == "none" and "none" not in table.headings:
        return None
    if settings.split_column:
        return find_column(table, "split", settings.split_column)
    free = [index for index in range(len(table.headings)) if index not in taken]
    for index in free:
        if plain(table.headings[index]) == "split":
            return index
    for index in free:
        usual = plain(table.headings[index]) in _OTHER_SPLITS
        if usual and any(map(split_of_name, table.sample(index))):
            return index
    for index in free:
        heading = table.headings[index]
        split = words_of(heading)[:1] == ["is"] and split_of_name(heading[2:])
        values = sorted({str(cell) for cell in table.sample(index, None)}) if split else []
        if len(values) == 2:
            train, test = values[::-1] if split == "train" else values
            raise StreamStoreError(
                f"{table.where}: does {heading!r} give the split? If so, pass --split-column "
                f"{heading} --split-names train={train},test={test}. If not, --split-column none."
            )
    return None


def one_hot_as_labels(table: Table, settings: DatasetSettings) -> Table:
    """Where no column is the labels, but several of 0 and 1 are, adds one that names those."""
    if settings.label_column or not table.first_row or matches(table.headings, "label", None):
        return table
    width = len(table.headings)
    flags = [c for c in range(width) if {*map(label_text, table.sample(c))} <= {"0", "1"}]
    if len(flags) < 2:
        return table
    whole = (row for _, row in table.records() if not isinstance(row, str) and len(row) == width)
    marks = Counter(tuple(c for c in flags if label_text(row[c]) == "1") for row in whole)
    classes = [marked for marked in marks if len(marked) == 1]
    # Columns that are merely constant would pass for one class.
    if len(classes) < 2 or sum(marks[marked] for marked in classes) <= marks.total() / 2:
        return table
    names = format_names([table.headings[column] for column in flags])
    warn("one-hot-labels", f"{table.where}: reading the columns {names} as one column, 'label'.")

    def records() -> Iterator[Record]:
        for where, cells in table.records():
            if isinstance(cells, str) or len(cells) != width:
                yield where, cells if isinstance(cells, str) else "it does not fit the headings"
            else:
                marked = [table.headings[c] for c in flags if label_text(cells[c]) != "0"]
                yield where, [*cells, marked]

    return replace(table, headings=[*table.headings, "label"], records=records)


def settle_header(table: Table, settings: DatasetSettings) -> Table:
    """Decides whether the first row is data, where columns were chosen by position."""
    if settings.header is not None or not table.first_row:
        return table.without_header() if settings.header is False and table.first_row else table
    index = position(table, settings.label_column)
    by_position = index is not None
    if index is None:
        found = matches(table.headings, "label", settings.label_column)
        index = found[0] if len(found) == 1 else None
    if index is None or matches([table.headings[index]], "label", None):
        return table
    first = label_text(table.headings[index])
    others = (label_text(cell) for cell in table.sample(index, None))
    if first in others:
        if by_position:
            return table.without_header()
    elif not by_position or roles_found(table.headings, settings):
        return table
    elif all(_is_number(label_text(cell)) for cell in table.sample(index)):
        return table.without_header() if _is_number(first) else table
    raise StreamStoreError(
        f"{table.where}: is this line a header, or a row with the label {first!r}? Pass --header, "
        "or --no-header with the columns' positions, from 1."
    )


def _is_number(text: str) -> bool:
    return bool(re.fullmatch(r"[+-]?\d+([.,]\d+)?", text))
