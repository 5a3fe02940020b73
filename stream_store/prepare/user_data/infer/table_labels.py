"""Finds labels that are not one column of the table: one-hot columns, and a parallel file."""

from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from stream_store._util.errors import StreamStoreError
from stream_store._util.text import format_names
from stream_store.prepare.user_data.files import File
from stream_store.prepare.user_data.infer.column_names import (
    ROW_NUMBER_NAMES,
    column_option,
    find_column,
    matching_columns,
)
from stream_store.prepare.user_data.infer.dialect import open_tables
from stream_store.prepare.user_data.infer.draft import PlanDraft, flag
from stream_store.prepare.user_data.labels import label_text
from stream_store.prepare.user_data.readers.table_rows import parse_number
from stream_store.prepare.user_data.table import Table, normalise_name


def find_one_hot_columns(table: Table, taken: Collection[int], draft: PlanDraft) -> list[int]:
    """Returns the columns of 0 and 1 that together give the label, if there are such columns."""
    chosen = draft.settings.columns("label")
    if len(chosen) > 1:
        return [find_column(table, "label", name) for name in chosen]
    if chosen or draft.numeric or not table.first_row or matching_columns(table.header, "label"):
        return []
    free = [index for index in range(len(table.header)) if index not in taken]
    values = {index: list(map(label_text, table.cells(index))) for index in free}
    columns = [index for index in free if set(values[index]) <= {"0", "1"}]
    if len(columns) < 2:
        return []
    marks = Counter(tuple(names) for names in _marked_names(table, columns))
    classes = [names for names in marks if len(names) == 1]
    if len(classes) < 2 or sum(marks[names] for names in classes) <= marks.total() / 2:
        return []
    options = [column_option(table, index) for index in columns]
    flags = flag("label-column", *options)
    for index in free:  # Another column whose values repeat may be the real label.
        repeats = 1 < len(set(values[index])) <= len(values[index]) / 2
        if (
            repeats
            and index not in columns
            and normalise_name(table.header[index]) not in ROW_NUMBER_NAMES
        ):
            raise StreamStoreError(
                f"{table.where}: the label could be {table.header[index]!r}, or the columns of 0 "
                f"and 1. Pass {flag('label-column', column_option(table, index))}, or {flags}."
            )
    summary = f"the columns {format_names(options)} are one-hot labels"
    draft.guess("label-column", summary, [flags, "--label-column with another column"])
    return columns


def with_one_hot_labels(table: Table, columns: list[int]) -> Table:
    """Returns the table with a last column that lists each row's marked columns."""
    return table.with_labels(lambda: _marked_names(table, columns))


def with_parallel_labels(table: Table, draft: PlanDraft) -> Table:
    """Returns the table with a last column from the label file, which has one line for each row."""
    settings = draft.settings
    name, *others = settings.label_files or ()
    path = Path(name).expanduser()
    if others or not (draft.label_file or path.is_file()):
        raise StreamStoreError(f"a table takes one --label-file that exists; got {name}.")
    if table.first_row:
        # A first row of numbers is data, except for pandas' column names 0, 1, 2.
        all_numbers = all(parse_number(cell, table.delimiter) is not None for cell in table.header)
        is_header = not all_numbers or table.header == list(map(str, range(len(table.header))))
        is_header = is_header if settings.header is None else settings.header
        draft.state(header=is_header)
        table = table if is_header else table.without_header()
    source = open_tables(
        draft.label_file or File.at(path), settings.model_copy(update={"header": None})
    )[0]
    column = 0
    if len(source.header) > 1 or settings.label_column:
        column = find_column(source, "label", next(iter(settings.columns("label")), None))
    labels = [
        None if isinstance(c, str) or len(c) != len(source.header) else c[column]
        for _, c in source.records()
    ]
    rows, first = sum(1 for _ in table.records()), source.header[column]
    # The first line is a label if the count needs it, unless it names a column of numbers.
    names_column = first not in labels and (
        matching_columns([first], "label")
        or (
            parse_number(first, "") is None
            and parse_number(labels[0] if labels else "", "") is not None
        )
    )
    repeats = first in labels and first != "0"  # pandas names a column 0.
    if source.first_row and not names_column and (repeats or len(labels) + 1 == rows):
        labels.insert(0, source.first_row[1][column])
    if len(labels) != rows:
        raise StreamStoreError(
            f"{table.where}: the table has {rows:,} rows, but {name} has {len(labels):,} labels. "
            "Check both files, and pass --header or --no-header for the table."
        )
    draft.read_as.append(f"labels line by line from {name}")
    return table.with_labels(labels.__iter__)


def _marked_names(table: Table, columns: list[int]) -> Iterator[list[Any]]:
    for _, cells in table.records():
        present = [] if isinstance(cells, str) else [c for c in columns if c < len(cells)]
        yield [table.header[c] for c in present if label_text(cells[c]) != "0"]
