"""Parses tables in JSON Lines and in JSON documents."""

import json
from collections.abc import Callable, Iterator
from typing import Any

from stream_store._util.errors import StreamStoreError, first_line
from stream_store.prepare.user_data.files import File
from stream_store.prepare.user_data.table import ABSENT, Record, Table, normalise_name

MAX_DOCUMENT_LENGTH = 2_000_000_000  # This limit is in characters.
Values = Callable[[], Iterator[tuple[str, Any]]]  # It yields each row's location and JSON value.


def open_json(
    file: File, encoding: str | None, has_labels: Callable[[list[str]], bool]
) -> list[Table]:
    """Returns one table, or one for each list in a document such as {"train": [], "test": []}.

    `has_labels` tells whether some keys include a label column. That distinguishes an object of
    rows from an object of columns, both of which pandas writes.
    """
    lines = [
        (n, line)
        for n, line in enumerate(file.lines(encoding, MAX_DOCUMENT_LENGTH), 1)
        if line.strip()
    ]
    if not lines:
        raise StreamStoreError(f"{file.where} is empty.")
    first = lines[0][1].strip()
    opens_document = first.startswith("[") or first.endswith(("{", "[", ","))
    if len(lines) == 1 or (opens_document and _parse_line(first) is None):
        return _open_document(file, "".join(line for _, line in lines), has_labels)
    return [
        _make_table(
            file.where, "", lambda: ((f"{file.where}, line {n}", _parse_line(x)) for n, x in lines)
        )
    ]


def _parse_line(line: str) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        return None


def _open_document(file: File, text: str, has_labels: Callable[[list[str]], bool]) -> list[Table]:
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise StreamStoreError(f"{file.where} is not valid JSON: {first_line(error)}.") from None
    tables = []
    for name, rows in _lists_of_rows(content, has_labels).items():
        where = f"{file.where}, {name}" if name else file.where
        locations = [f"{where}, row {number} (counting from 0)" for number in range(len(rows))]
        tables.append(_make_table(where, name, list(zip(locations, rows, strict=True)).__iter__))
    if not tables:
        raise StreamStoreError(f"{file.where} holds no list of rows.")
    return tables


def _lists_of_rows(content: Any, has_labels: Callable[[list[str]], bool]) -> dict[str, list[Any]]:
    """Returns a document's lists of rows by name. It also reads the shapes that pandas writes."""
    if not isinstance(content, dict):
        return {"": content} if isinstance(content, list) and content else {}
    if isinstance(content.get("columns"), list) and isinstance(content.get("data"), list):
        return {"": [content["columns"], *content["data"]]}
    lists = {name: rows for name, rows in content.items() if isinstance(rows, list) and rows}
    if all(isinstance(rows[0], dict | list) for rows in lists.values()) and lists:
        return lists
    columns = [dict(enumerate(c)) if isinstance(c, list) else c for c in content.values()]
    if not columns or not all(isinstance(column, dict) for column in columns):
        return {name: r for name, r in lists.items() if isinstance(r[0], dict)} or {"": [content]}
    if has_labels([str(key) for key in columns[0]]):
        return {"": columns}  # These are rows, keyed by their index.
    if any(column.keys() != columns[0].keys() for column in columns):
        return {}
    return {"": [dict(zip(content, (c[key] for c in columns), strict=True)) for key in columns[0]]}


def _make_table(where: str, name: str, values: Values) -> Table:
    first: Any = next(((at, row) for at, row in values() if isinstance(row, dict | list)), None)
    if first is None:
        raise StreamStoreError(f"{where} holds no JSON objects or arrays as rows.")
    if isinstance(first[1], list):

        def arrays() -> Iterator[Record]:
            for at, row in values():
                if at != first[0]:
                    yield at, row if isinstance(row, list) else "it is not a JSON array"

        return Table(first[0], list(map(str, first[1])), arrays, name, first)

    header = list(first[1])
    defaults = dict.fromkeys(header, ABSENT)
    keys = (key for _, row in values() if isinstance(row, dict) for key in row)
    if "split" not in map(normalise_name, header) and any(key.lower() == "split" for key in keys):
        defaults["split"] = None  # Some files mark only their test rows.

    def objects() -> Iterator[Record]:
        for at, row in values():
            if not isinstance(row, dict):
                yield at, "it is not a JSON object"
                continue
            if row.keys() != defaults.keys():  # A row may spell its keys differently.
                loosely = {normalise_name(key): value for key, value in row.items()}
                row = {
                    k: row.get(k, loosely.get(normalise_name(k), d)) for k, d in defaults.items()
                }
            yield at, [row[key] for key in defaults]

    return Table(first[0], list(defaults), objects, name)
