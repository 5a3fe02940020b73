"""Opens a file's tables, and infers their delimiter, quoting and header row."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Callable
from typing import Any

from stream_store._util.errors import StreamStoreError
from stream_store._util.messages import warn
from stream_store.prepare.settings import DatasetSettings
from stream_store.prepare.user_data.files import File
from stream_store.prepare.user_data.infer.column_names import (
    column_at,
    count_roles,
    matching_columns,
)
from stream_store.prepare.user_data.labels import label_text
from stream_store.prepare.user_data.readers import arff, huggingface, json_tables, sheets
from stream_store.prepare.user_data.readers.delimited import Dialect, open_delimited, parse_lines
from stream_store.prepare.user_data.readers.table_rows import parse_number
from stream_store.prepare.user_data.table import Table, normalise_name

MAX_TITLE_LINES = 50
DELIMITERS = "\t;|,"  # The ones that are rarer in prose come first.
_JSON, _WORKBOOKS = (".jsonl", ".ndjson", ".json"), (".xlsx", ".xlsm")
TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", *_JSON, *_WORKBOOKS, ".parquet", ".arff")
IsHeader = Callable[[list[str]], bool]


def open_tables(
    file: File, settings: DatasetSettings, names_inputs: IsHeader | None = None
) -> list[Table]:
    """Returns the tables in a file. A file with an unknown suffix is read as delimited text.

    Args:
        file: The file.
        settings: The user's options.
        names_inputs: Recognises the header of a table that needs no labels. By default a header is
            recognised by having both a text column and a label column.
    """

    def is_full_header(cells: list[str]) -> bool:
        is_named = names_inputs(cells) if names_inputs else count_roles(cells, settings) == 2
        return is_named and settings.header is not False

    if file.suffix in _JSON:
        are_names = names_inputs or (lambda keys: bool(matching_columns(keys, "label")))
        return json_tables.open_json(file, settings.encoding, are_names)
    if file.suffix == ".parquet":
        return huggingface.open_parquet(file)
    if file.suffix == ".arff":
        return arff.open_arff(file, settings.encoding)
    if file.suffix in _WORKBOOKS:
        all_rows = sheets.read_sheets(file).items()
        tables = [
            _sheet_table(file, name, rows, settings, is_full_header)
            for name, rows in all_rows
            if rows
        ]
        if tables:
            return tables
        raise StreamStoreError(f"{file.where} is empty.")
    lines = file.lines(settings.encoding)
    start = _infer_start(file, lines[:MAX_TITLE_LINES], settings, is_full_header)
    dialect = _infer_quoting(file, lines, start)
    first_row = next(parse_lines(lines, dialect))[1]
    header = list(map(normalise_name, first_row))
    is_header = bool(settings.header or count_roles(first_row, settings))

    def repeats_header(cells: list[str]) -> bool:  # That happens when files are concatenated.
        starts_alike = is_header and normalise_name(cells[0][:99]) == header[0]
        return starts_alike and list(map(normalise_name, cells)) == header

    return [open_delimited(file, lines, dialect, repeats_header)]


def has_header(table: Table, settings: DatasetSettings) -> bool:
    """Returns whether the first row holds column names. That is in doubt if positions are given."""
    if settings.header is not None or not table.first_row:
        return settings.header is not False
    chosen = next(iter(settings.columns("label")), None)
    index = position = column_at(table, chosen)
    if position is None and len(columns := matching_columns(table.header, "label", chosen)) == 1:
        index = columns[0]
    if index is None or matching_columns([table.header[index]], "label"):
        return True
    first = label_text(table.header[index])
    if first in map(label_text, table.cells(index, None)):
        if position is not None:
            return False
    elif position is None or count_roles(table.header, settings):
        return True
    elif all(_is_plain_number(label_text(cell)) for cell in table.cells(index)):
        return not _is_plain_number(first)
    raise StreamStoreError(
        f"{table.where}: is this line a header, or a row with the label {first!r}? Pass --header, "
        "or --no-header with the columns' positions, from 1."
    )


def _is_plain_number(text: str) -> bool:
    return bool(re.fullmatch(r"[+-]?\d+([.,]\d+)?", text))


def _infer_start(
    file: File, top: list[str], settings: DatasetSettings, is_header: IsHeader
) -> Dialect:
    """Finds the delimiter and the line of the header or the first row, from the top lines."""
    filled = [(number, line) for number, line in enumerate(top) if line.strip()]
    if not filled:
        raise StreamStoreError(f"{file.where} is empty.")
    for (number, line), delimiter in itertools.product(filled, DELIMITERS):
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
        if is_header(cells):
            return Dialect(delimiter, number)
    # Without known column names, take the delimiter that splits the most lines into equal widths.
    last_cells = filled[-1][1].replace('"', "").split()
    numbers = sum(parse_number(cell, " ") is not None for cell in last_cells)
    only_spaces = numbers > max(len(last_cells) / 2, 1) and not re.search(
        r"[\t;|]|,\s", filled[-1][1]
    )
    # R writes a quoted row number, and then cells that may be words.
    only_spaces |= bool(re.fullmatch(r'"\d+"( "[^"]*"| [^\s"]+)+\s*', filled[-1][1]))
    best, most_rows = Dialect(",", filled[0][0]), 0
    for delimiter in " " if only_spaces else DELIMITERS:
        parsed = parse_lines(top, Dialect(delimiter, 0, quoted=delimiter != "\t"), strict=False)
        rows = [(n - 1, c) for n, c in parsed if sum(bool(cell.strip()) for cell in c) > 1]
        for width, count in Counter(len(cells) for _, cells in rows).most_common(1):
            if count > most_rows:
                start = next(n for n, c in rows if len(c) == width or count_roles(c, settings))
                best, most_rows = Dialect(delimiter, start), count
    return _with_header_above_row_names(top, best, settings)


def _with_header_above_row_names(
    top: list[str], dialect: Dialect, settings: DatasetSettings
) -> Dialect:
    """Corrects the dialect of a table whose header has no name for a first column of row names.

    Such a header can look like a title. pandas leaves its first cell empty, and R leaves that cell
    out and quotes the others.
    """
    for start in range(max(dialect.title_lines - 1, 0), dialect.title_lines + 1):
        candidate = dialect._replace(title_lines=start)
        rows = [c for _, c in itertools.islice(parse_lines(top, candidate, strict=False), 2)]
        if len(rows) < 2 or count_roles(rows[1], settings):
            continue
        names, cells = rows
        if len(names) == len(cells) == 2 and names[1] and not names[0]:
            return candidate
        is_quoted = top[start].count('"') == 2 * len(names)
        if is_quoted and len(cells) == len(names) + 1 and (len(names) > 1 or cells[0].isdecimal()):
            return candidate._replace(header_lacks_first_cell=True)
    return dialect


def _infer_quoting(file: File, lines: list[str], quoted: Dialect) -> Dialect:
    """Many files, above all TSV, have no quoting, so that a quote in them is part of the text."""
    if quoted.delimiter == " " or not any('"' in line for line in lines):
        return quoted
    unquoted = quoted._replace(quoted=False)
    _, first = next(parse_lines(lines, quoted))
    width = len(first if isinstance(first, list) else next(parse_lines(lines, unquoted))[1])
    stray_quotes = _find_stray_quotes(lines, quoted, width)
    is_broken_tsv = quoted.delimiter == "\t" and any(
        isinstance(cells, str) for _, cells in parse_lines(lines, quoted)
    )
    if not (stray_quotes or is_broken_tsv):
        return quoted
    if any(len(cells) not in (0, width) for _, cells in parse_lines(lines, unquoted)):
        return quoted._replace(stray_quotes=stray_quotes)
    if stray_quotes:
        summary = (
            f"{file.where}: every line is a whole row, so quotes are read as part of the text."
        )
        warn("quotes-read-as-text", summary)
    return unquoted


def _find_stray_quotes(lines: list[str], dialect: Dialect, width: int) -> frozenset[int]:
    """Returns the rows in which two stray quotes pair up, and so join several rows into one.

    Each line of such a row is as wide as a row, and some column repeats values of other rows.
    """
    suspects = {}
    for number, cells in parse_lines(lines, dialect):
        if isinstance(cells, list) and "\n" in (joined := dialect.delimiter.join(cells)):
            rows = [line.split(dialect.delimiter) for line in joined.split("\n") if line]
            if len(rows) > 1 and all(len(row) == width for row in rows):
                suspects[number] = rows
    if not suspects:
        return frozenset()
    others = (cells for number, cells in parse_lines(lines, dialect) if number not in suspects)
    known = {cell for cells in others if isinstance(cells, list) for cell in enumerate(cells)}

    def repeats_known_values(rows: list[list[str]]) -> bool:
        repeats = Counter(c for row in rows for c, cell in enumerate(row) if (c, cell) in known)
        return max(repeats.values(), default=0) > 1

    return frozenset(number for number, rows in suspects.items() if repeats_known_values(rows))


def _sheet_table(
    file: File, name: str, rows: list[Any], settings: DatasetSettings, is_header: IsHeader
) -> Table:
    """The header is the first row with known column names, or else with several cells."""
    top = [list(map(str, cells)) for _, cells in rows[:MAX_TITLE_LINES]]
    width = max(len(cells) for _, cells in rows)

    def rank(index: int) -> tuple[bool, bool]:
        return is_header(top[index]), sum(bool(cell.strip()) for cell in top[index]) > 1

    start = max(range(len(top)), key=rank)
    first, *body = [(where, cells + [""] * (width - len(cells))) for where, cells in rows[start:]]
    header = list(map(str, first[1]))
    if count_roles(header, settings):
        body = [row for row in body if row[1] != header]
    left_out = [f"{file}, the title of sheet {name}"] if start else []
    return Table(first[0], header, body.__iter__, name, first, left_out=left_out)
