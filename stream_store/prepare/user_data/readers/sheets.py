"""Reads the cells of an Excel workbook."""

import io
import warnings
from typing import Any

from stream_store._util.errors import StreamStoreError, first_line, require_pipeline
from stream_store.prepare.user_data.files import File
from stream_store.prepare.user_data.table import UNCOMPUTED


def read_sheets(file: File) -> dict[str, list[tuple[str, list[Any]]]]:
    """Returns each sheet's rows that are not empty. A formula gives its stored value."""
    require_pipeline("openpyxl")
    import openpyxl

    try:
        content = file.read()
        with warnings.catch_warnings(action="ignore"):  # openpyxl warns of unknown styles.
            values, formulas = (
                openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=data_only)
                for data_only in (True, False)
            )
            return {s.title: _read_rows(file, s, formulas[s.title]) for s in values.worksheets}
    except Exception as error:  # The errors of zip, XML and openpyxl share no narrower base.
        raise StreamStoreError(f"cannot read {file.where}: {first_line(error)}") from None


def _read_rows(file: File, sheet: Any, formulas: Any) -> list[tuple[str, list[Any]]]:
    from openpyxl.utils.escape import unescape

    def value_of(cell: Any, source: Any) -> Any:
        if cell.value is None:  # A formula whose result is an empty text has another data type.
            return UNCOMPUTED if (source.data_type, cell.data_type) == ("f", "n") else ""
        return cell.value if isinstance(cell.value, int | float) else unescape(str(cell.value))

    sheet.reset_dimensions()  # Some programs record the wrong size.
    formulas.reset_dimensions()
    rows = []
    for number, pair in enumerate(zip(sheet.iter_rows(), formulas.iter_rows(), strict=True), 1):
        cells = list(map(value_of, *pair))
        while cells and not str(cells[-1]).strip():
            cells.pop()
        if cells:
            rows.append((f"{file.where}, sheet {sheet.title}, row {number}", cells))
    return rows
