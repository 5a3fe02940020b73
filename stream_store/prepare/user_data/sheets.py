"""Excel workbooks: a table for each sheet."""

import io
import warnings
from typing import Any

from stream_store._util.errors import StreamStoreError, first_line, require_pipeline
from stream_store.prepare.settings import DatasetSettings
from stream_store.prepare.user_data.table import TITLE_LINES, Record, Table, roles_found
from stream_store.prepare.user_data.tree import File


def read_workbook(file: File, settings: DatasetSettings) -> list[Table]:
    """A formula gives the value that it last showed."""
    require_pipeline("openpyxl")
    import openpyxl

    try:
        with warnings.catch_warnings(action="ignore"):  # of styles that it does not know
            book = openpyxl.load_workbook(io.BytesIO(file.read()), read_only=True, data_only=True)
            sheets = {sheet.title: _rows(file, sheet) for sheet in book.worksheets}
    except Exception as error:  # zip, XML and openpyxl share no narrower base
        raise StreamStoreError(f"cannot read {file.where}: {first_line(error)}") from None
    tables = [_table(file, name, rows, settings) for name, rows in sheets.items() if rows]
    if not tables:
        raise StreamStoreError(f"{file.where} is empty.")
    return tables


def _rows(file: File, sheet: Any) -> list[tuple[str, list[Any]]]:
    from openpyxl.utils.escape import unescape

    def cell(value: Any) -> Any:
        if value is None or isinstance(value, int | float):
            return "" if value is None else value
        return unescape(str(value))

    sheet.reset_dimensions()  # some programs write the wrong size
    rows = []
    for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
        cells = list(map(cell, values))
        while cells and not str(cells[-1]).strip():
            cells.pop()
        if cells:
            rows.append((f"{file.where}, sheet {sheet.title}, row {number}", cells))
    return rows


def _table(file: File, name: str, rows: list[Any], settings: DatasetSettings) -> Table:
    top = [list(map(str, cells)) for _, cells in rows[:TITLE_LINES]]
    width = max(len(cells) for _, cells in rows)

    def rank(index: int) -> tuple[bool, bool, int]:
        named = roles_found(top[index], settings) == 2 and settings.header is not False
        return named, sum(bool(cell.strip()) for cell in top[index]) > 1, -index

    start = max(range(len(top)), key=rank)
    padded: list[Record] = [(at, cells + [""] * (width - len(cells))) for at, cells in rows[start:]]
    headings = list(map(str, padded[0][1]))
    body = [row for row in padded[1:] if row[1] != headings or not roles_found(headings, settings)]
    remarks = [f"{file}, the title of sheet {name}"] if start else []
    return Table(padded[0][0], headings, body.__iter__, name, padded[0], remarks=remarks)
