"""Finds a table's columns by the user's options, or by their usual names."""

from collections.abc import Sequence

from stream_store._util.errors import StreamStoreError, unknown_choice
from stream_store._util.split_names import split_of_name, words_of
from stream_store._util.text import format_names
from stream_store.prepare.settings import DatasetSettings
from stream_store.prepare.user_data.table import Table, normalise_name

# The other names that a column may have. The more likely ones are in the first list.
_SYNONYMS = {
    "text": [
        ["review", "reviewtext", "sentence", "content", "body", "comment", "message", "tweet"]
    ],
    "label": [
        ["labels", "class", "category", "rating", "stars", "sentiment", "target", "overall"],
        ["classid", "classname", "labelname", "labelid", "intent", "y"],
    ],
}
_SPLIT_SYNONYMS = (
    "set",
    "subset",
    "partition",
    "usage",
    "dataset",
    "datasplit",
    "splitname",
    "fold",
)
ROW_NUMBER_NAMES = ("", "id", "idx", "index", "unnamed:0", "rowid", "row", "level0", "indexlevel0")


def matching_columns(header: Sequence[str], role: str, chosen: str | None = None) -> list[int]:
    """Returns the columns that have the chosen name, or else a usual name for the role."""
    if chosen is not None and chosen in header:
        return [index for index, name in enumerate(header) if name == chosen]
    choices = [[role], *_SYNONYMS.get(role, [])] if chosen is None else [[normalise_name(chosen)]]
    for names in choices:
        if columns := [index for index, name in enumerate(header) if normalise_name(name) in names]:
            return columns
    return []


def count_roles(cells: Sequence[str], settings: DatasetSettings) -> int:
    """Returns how many of the text column and the label column a row would name as a header."""
    count = 0
    for role in ("text", "label"):
        names = [name for name in settings.columns(role) if not name.isdecimal()]
        count += bool(matching_columns(cells, role, names[0] if names else None))
    return count


def column_at(table: Table, chosen: str | None) -> int | None:
    """Returns the column that a position from 1 stands for. pandas' names 0, 1, 2 are names."""
    width = len(table.header)
    numbers = list(map(str, range(width)))
    if not chosen or not chosen.isdecimal() or table.header in (numbers, ["", *numbers[:-1]]):
        return None
    return int(chosen) - 1 if 1 <= int(chosen) <= width else None


def find_column(table: Table, role: str, chosen: str | None) -> int:
    """Returns the one column for a role, or raises an error that names the flag to use."""
    if (index := column_at(table, chosen)) is not None:
        return index
    header, where = table.header, table.where
    columns = matching_columns(header, role, chosen)
    if len(columns) == 1:
        return columns[0]
    advice = f"Name it with --{role}-column (in params.yaml, `{role}_column`)."
    if columns:
        names = [repr(header[index]) for index in columns]
        advice = "Rename one of them." if len(set(names)) == 1 else advice
        raise StreamStoreError(
            f"{where}: {' and '.join(names)} could each be the {role} column. {advice}"
        )
    shown = [name[:40] for name in header[:40] if name.strip()]
    if chosen is not None:
        raise StreamStoreError(f"{where}: {unknown_choice('column', chosen, shown)}")
    raise StreamStoreError(
        f"{where}: cannot tell the {role} column among the columns {', '.join(map(repr, shown))}. "
        f"{advice} If the file has no header, give --{role}-column its position, from 1. If "
        "this line is a title, remove it."
    )


def find_named_columns(table: Table, names: Sequence[str]) -> list[int]:
    """Returns the columns that a classifier was trained on, in the order of `names`."""
    matches = [matching_columns(table.header, "feature", name) for name in names]
    if missing := [repr(name) for name, each in zip(names, matches, strict=True) if len(each) != 1]:
        raise StreamStoreError(
            f"{table.where}: the classifier needs exactly one column of each of these names: "
            f"{format_names(missing)}. If the file has no header, pass --no-header."
        )
    return [each[0] for each in matches]


def column_option(table: Table, index: int) -> str:
    """Returns the value with which an option selects a column: its name, or else its position."""
    name = table.header[index]
    is_clear = table.header.count(name) == 1 and column_at(table, name) in (None, index)
    return name if is_clear and (name.strip() or column_at(table, "1") is None) else str(index + 1)


def find_split_column(table: Table, settings: DatasetSettings, taken: Sequence[int]) -> int | None:
    """Returns the chosen column, or `split`, or a column such as `set` whose cells are splits."""
    if settings.split_column == "none" and "none" not in table.header:
        return None
    if settings.split_column:
        return find_column(table, "split", settings.split_column)
    free = {i: normalise_name(name) for i, name in enumerate(table.header) if i not in taken}
    candidates = [index for index, name in free.items() if name == "split"] or [
        index
        for index, name in free.items()
        if name in _SPLIT_SYNONYMS and any(map(split_of_name, table.cells(index)))
    ]
    if candidates:
        return candidates[0]
    for index in free:
        name = table.header[index]
        split = words_of(name)[:1] == ["is"] and split_of_name(name[2:])
        if split and len(values := sorted({str(cell) for cell in table.cells(index, None)})) == 2:
            train, test = values[::-1] if split == "train" else values
            raise StreamStoreError(
                f"{table.where}: does {name!r} give the split? If so, pass --split-column {name} "
                f"--split-names train={train},test={test}. If not, --split-column none."
            )
    return None
