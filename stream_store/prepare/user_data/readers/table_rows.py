"""Turns the rows of a table into examples."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from stream_store._util.errors import StreamStoreError
from stream_store.prepare.sources.audio import AudioFile
from stream_store.prepare.sources.images import ImageFile
from stream_store.prepare.user_data.examples import Examples
from stream_store.prepare.user_data.labels import is_missing, label_text
from stream_store.prepare.user_data.plan import Annotation, TablePlan
from stream_store.prepare.user_data.table import ABSENT, UNCOMPUTED

_POINT_BEFORE_THOUSANDS = re.compile(r"\s*[+-]?[1-9]\d{0,2}\.\d{3}\s*")
_TRUTH_VALUES = {"true": 1.0, "false": 0.0}
_MAX_FLOAT32 = float(np.finfo(np.float32).max)


def read_table(plan: TablePlan, examples: Examples) -> None:
    """Adds an example for each row of a table."""
    table, columns = plan.table, [*plan.items, *plan.roles.values()]
    last_used = max(columns)
    last_named = max(last_used, *(i for i, name in enumerate(table.header) if name.strip()), 0)
    numeric_rows = _NumericRows(plan, examples)
    for where, cells in table.records():
        if isinstance(cells, str):
            examples.reject(where, cells)
        elif len(cells) <= last_used or any(str(c).strip() for c in cells[last_named + 1 :]):
            reason = f"it has {len(cells)} cells under {last_named + 1} column names"
            if table.delimiter:
                reason += f" (a text that holds {table.delimiter!r} or a line break needs quotes)"
            examples.reject(where, reason)
        elif reason := _missing_cell(plan, columns, cells):
            label = cells[plan.roles["label"]] if "label" in plan.roles else None
            examples.reject(where, reason, label=label)
        else:
            given = {role: cells[column] for role, column in plan.roles.items()}
            annotation = Annotation(**{"split": plan.split} | given)
            items: list[Any] = [cells[column] for column in plan.items]
            if plan.content == "features":
                numeric_rows.add(where, items, annotation)
            elif plan.content == "texts":
                examples.add_text(where, items, annotation)
            else:
                file_type = ImageFile if plan.content == "images" else AudioFile
                examples.add_file(file_type(where, items[0]), annotation)


def parse_number(cell: Any, delimiter: str) -> float | None:
    """Returns a cell's number, or None if it is not one. True and false are 1 and 0."""
    if isinstance(cell, str):
        # With semicolons between cells, a comma is the decimal mark. Otherwise 1,234 is ambiguous.
        if delimiter == ";" or not re.search(r",\d{3}\b", cell):
            cell = cell.replace(",", ".")
        cell = None if "_" in cell else _TRUTH_VALUES.get(cell.strip().lower(), cell)
    with suppress(TypeError, ValueError, OverflowError):
        return float(cell)
    return None


def _missing_cell(plan: TablePlan, columns: list[int], cells: Sequence[Any]) -> str:
    """Returns why a row lacks a cell that is needed, or an empty text."""
    for column in columns:
        cell, name = cells[column], plan.table.header[column]
        if cell is UNCOMPUTED:
            return f"its formula in {name!r} has no stored value; open and save it in a spreadsheet"
        if cell is ABSENT and plan.content != "features" and column != plan.roles.get("label"):
            return f"it has no {name!r}"
    return ""


class _NumericRows:
    """Parses the feature columns of one table. `encode_table` later finishes the features."""

    def __init__(self, plan: TablePlan, examples: Examples) -> None:
        self._examples, self._delimiter = examples, plan.table.delimiter
        self._has_decimal_commas = False
        self._ambiguous_cell = ""  # Describes the first cell such as 1.234.

    def add(self, where: str, cells: list[Any], annotation: Annotation) -> None:
        """Adds one row, or rejects it and names the column that cannot be read."""
        examples, numbers, words = self._examples, [], []
        for column, cell in zip(examples.plan.feature_columns, cells, strict=True):
            cell = None if cell is ABSENT else cell
            if not column.is_numeric:
                words.append(label_text(cell))
                continue
            values = cell if isinstance(cell, list) else [cell]
            if len(values) != column.width:
                reason = f"it has {len(values)} numbers in {column.name!r}, not {column.width}"
                return examples.reject(where, reason, label=annotation.label)
            for value in values:
                number = self._parse(where, value)
                if not abs(number) <= _MAX_FLOAT32:
                    if not is_missing(value):
                        reason = f"its cell {str(value)[:40]!r} in {column.name!r} is not a number"
                        advice = "Fix it, leave the column out with --drop-column"
                        return examples.reject(where, reason, advice, annotation.label)
                    if not examples.settings.missing:
                        advice = "Pass --missing mean to fill gaps, use --drop-column"
                        reason = f"it has no value in {column.name!r}"
                        return examples.reject(where, reason, advice, annotation.label)
                numbers.append(number)
        item = np.array(numbers, np.float64), tuple(words)
        key = item[0].astype(np.float32).tobytes() + "\0".join(words).encode()
        examples.add("features", where, key, lambda: item, annotation)

    def _parse(self, where: str, cell: Any) -> float:
        """Returns a cell's number or NaN. It refuses a table that mixes the two decimal marks."""
        number = parse_number(cell, self._delimiter)
        if isinstance(cell, str) and number is not None:
            if "," in cell:
                self._has_decimal_commas = True
            elif not self._ambiguous_cell and _POINT_BEFORE_THOUSANDS.fullmatch(cell):
                self._ambiguous_cell = f"{where}: beside decimal commas, the point in {cell!r}"
            if self._has_decimal_commas and self._ambiguous_cell:
                raise StreamStoreError(
                    f"{self._ambiguous_cell} may mark thousands. Save numbers without that mark."
                )
        return math.nan if number is None else number
