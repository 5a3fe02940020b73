"""Finds labels that are not one column of the table: one-hot columns, and a parallel file."""

import csv
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from stream_store._util.errors import StreamStoreError
from stream_store._util.messages import warn
from stream_store._util.split_names import split_in_name
from stream_store._util.text import format_names
from stream_store.prepare.settings import DatasetSettings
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

_NO_NAME = "\0"  # This names the columns of a label file that has no header.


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


def with_parallel_labels(table: Table, split: str | None, draft: PlanDraft) -> Table:
    """Returns the table with a last column from a label file, which has one line for each row."""
    settings, file = draft.settings, _label_file(table, split, draft)
    has_pandas_header = table.header == list(map(str, range(len(table.header))))
    if table.first_row:
        # A first row of numbers is data, except for pandas' column names 0, 1, 2.
        all_numbers = all(parse_number(cell, table.delimiter) is not None for cell in table.header)
        is_header = not all_numbers or has_pandas_header
        is_header = is_header if settings.header is None else settings.header
        has_pandas_header &= is_header
        draft.state(header=is_header)
        table = table if is_header else table.without_header()
    source = _open_label_file(file, settings)
    has_row_names = len(source.header) == 2 and normalise_name(source.header[0]) in ROW_NUMBER_NAMES
    column = int(has_row_names)
    if len(source.header) > column + 1 or settings.label_column:
        column = find_column(source, "label", next(iter(settings.columns("label")), None))
    labels = [
        None if isinstance(cells, str) or len(cells) != len(source.header) else cells[column]
        for _, cells in source.records()
    ]
    rows, first = sum(1 for _ in table.records()), source.header[column]
    # pandas calls an unnamed column 0. Above numbers, that could be a label too.
    is_above_words = all(parse_number(label, "") is None for label in labels)
    is_pandas_name = first == "0" and len(labels) == rows and (has_pandas_header or is_above_words)
    is_name = has_row_names or is_pandas_name
    if source.first_row and not is_name and _is_label(first, labels, rows):
        labels.insert(0, source.first_row[1][column])
        source = replace(source.without_header(), header=[_NO_NAME] * len(source.header))
    if len(labels) != rows:
        raise StreamStoreError(
            f"{table.where}: the table has {rows:,} rows, but {file} has {len(labels):,} labels. "
            "Check both files, and pass --header or --no-header for the table. If the label file "
            "has a header, such as pandas' 0, change it to `label`. An empty line between labels "
            "counts as a missing label."
        )
    _refuse_other_row_order(table, source, column)
    draft.read_as.append(f"labels line by line from {file}")
    return table.with_labels(labels.__iter__)


def _label_file(table: Table, split: str | None, draft: PlanDraft) -> File:
    """Returns the only label file, or for a split the one whose name or folder gives that split."""
    files = []
    for name in draft.settings.label_files or ():
        path = Path(name).expanduser()
        if name not in draft.label_files and not path.is_file():
            raise StreamStoreError(f"there is no label file {name}, in the dataset or here.")
        files += draft.label_files.get(name) or [File.at(path)]
    if split:
        files = [file for file in files if _split_of_file(file, draft) == split]
    if len(files) != 1:
        raise StreamStoreError(
            f"{table.where}: this table needs one --label-file, and has {len(files)}. With a table "
            "for each split, give a label file for each, such as y_train.csv and y_test.csv."
        )
    return files[0]


def _open_label_file(file: File, settings: DatasetSettings) -> Table:
    """Opens a label file. If it has one column, its empty lines are kept, as missing labels."""
    source = open_tables(file, settings.model_copy(update={"header": None}))[0]
    if len(source.header) > 1 or not source.delimiter:
        return source
    lines = [line.strip() for line in file.lines(settings.encoding) if not line.startswith("# ")]
    rows = csv.reader("\n".join(lines).strip().split("\n"), delimiter=source.delimiter)
    first, *later = [(source.where, cells or [""]) for cells in rows]
    return replace(source, header=first[1], first_row=first, records=later.__iter__)


def _split_of_file(file: File, draft: PlanDraft) -> str | None:
    names = [file.stem, *file.parts[-2:-1]]
    splits = (draft.named_split(name) or split_in_name(name) for name in names)
    return next(filter(None, splits), None)


def _is_label(first: str, later_labels: list[Any], rows: int) -> bool:
    """Returns whether a label file's first line is a label, and not the name of its column."""
    if first in later_labels or parse_number(first, "") is not None:
        return True
    is_above_numbers = bool(later_labels) and parse_number(later_labels[0], "") is not None
    is_name = is_above_numbers or matching_columns([first], "label")
    return not is_name and len(later_labels) + 1 == rows


def _refuse_other_row_order(table: Table, source: Table, label_column: int) -> None:
    """Raises an error if a column that both files have, such as an ID, differs in some row."""
    for column, name in enumerate(source.header):
        theirs = list(map(label_text, source.cells(column, None)))
        if column == label_column:
            continue
        if (shared := _find_shared_column(table, name, theirs)) is None:
            if all(map(str.isdecimal, theirs)) and not name and theirs != sorted(theirs, key=int):
                summary = f"{source.where}: its index is shuffled, and the table has no such index."
                advice = "Labels are matched line by line, so both files must be in one order."
                warn("labels-may-be-misaligned", summary, advice)
            continue
        ours = map(label_text, table.cells(shared, None))
        for row, (a, b) in enumerate(zip(ours, theirs, strict=False), 1):
            if a != b:
                title = "index" if name in ("", _NO_NAME) else f"column {name!r}"
                raise StreamStoreError(
                    f"{source.where}: in row {row}, its {title} has {b!r}, and the table's has "
                    f"{a!r}. Labels are matched line by line, so put both files in one order, or "
                    "join them into one table."
                )


def _find_shared_column(table: Table, name: str, values: list[str]) -> int | None:
    """Returns the table's column with that name, or with those distinct values in any order."""
    names, ids = list(map(normalise_name, table.header)), set(values)
    if normalise_name(name) in names:
        return names.index(normalise_name(name))
    if len(ids) < len(values):
        return None
    for column in range(len(names)):
        starts_alike = ids.issuperset(map(label_text, table.cells(column, 3)))
        if starts_alike and ids == set(map(label_text, table.cells(column, None))):
            return column
    return None


def _marked_names(table: Table, columns: list[int]) -> Iterator[list[Any]]:
    for _, cells in table.records():
        present = [] if isinstance(cells, str) else [c for c in columns if c < len(cells)]
        yield [table.header[c] for c in present if label_text(cells[c]) != "0"]
