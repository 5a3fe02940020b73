"""Tables in JSON: an object a line, or one document."""

import itertools
import json
from collections.abc import Callable, Iterator
from typing import Any

from stream_store._util.errors import StreamStoreError, first_line
from stream_store.prepare.settings import DatasetSettings
from stream_store.prepare.user_data.delimited import lines
from stream_store.prepare.user_data.table import MISSING, Record, Table, matches, plain
from stream_store.prepare.user_data.tree import File

MAX_DOCUMENT_LENGTH = 2_000_000_000  # characters
Values = Callable[[], Iterator[tuple[str, Any]]]  # each row's place, and its object or array


def read_json(file: File, settings: DatasetSettings) -> list[Table]:
    """One table, or one for each list in a document such as {"train": [...], "test": [...]}."""
    text = (line for line in lines(file, settings, MAX_DOCUMENT_LENGTH) if line.strip())
    top = list(itertools.islice(text, 2))
    if not top:
        raise StreamStoreError(f"{file.where} is empty.")
    opens = top[0].lstrip().startswith("[") or top[0].rstrip().endswith(("{", "[", ","))
    if len(top) == 1 or (opens and _value(top[0]) is None):
        return _document(file, itertools.chain(top, text))

    def values() -> Iterator[tuple[str, Any]]:
        numbered = enumerate(lines(file, settings), 1)
        return ((f"{file.where}, line {n}", _value(line)) for n, line in numbered if line.strip())

    return [_table(file.where, "", values)]


def _value(line: str) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        return None


def _document(file: File, text: Iterator[str]) -> list[Table]:
    try:
        content = json.loads("".join(text))
    except (ValueError, RecursionError) as error:
        raise StreamStoreError(f"{file.where} is not valid JSON: {first_line(error)}.") from None
    tables = []
    for name, rows in _lists_of_rows(content).items():
        where = f"{file.where}, {name}" if name else file.where
        places = [f"{where}, row {number} (counting from 0)" for number in range(len(rows))]
        tables.append(_table(where, name, list(zip(places, rows, strict=True)).__iter__))
    if not tables:
        raise StreamStoreError(f"{file.where} holds no list of rows.")
    return tables


def _lists_of_rows(content: Any) -> dict[str, list[Any]]:
    """Also reads the shapes that pandas writes."""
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
    if matches([str(key) for key in columns[0]], "label", None):
        return {"": columns}  # rows, by their index
    if any(column.keys() != columns[0].keys() for column in columns):
        return {}
    return {"": [dict(zip(content, (c[key] for c in columns), strict=True)) for key in columns[0]]}


def _table(where: str, name: str, values: Values) -> Table:
    first: Any = next(((at, row) for at, row in values() if isinstance(row, dict | list)), None)
    if first is None:
        raise StreamStoreError(f"{where} holds no JSON objects or arrays as rows.")
    if isinstance(first[1], list):

        def arrays() -> Iterator[Record]:
            for at, row in values():
                if at != first[0]:
                    yield at, row if isinstance(row, list) else "it is not a JSON array"

        return Table(first[0], list(map(str, first[1])), arrays, name, first)

    headings = list(first[1])
    defaults = dict.fromkeys(headings, MISSING)
    keys = (key for _, row in values() if isinstance(row, dict) for key in row)
    if not matches(headings, "split", None) and any(key.lower() == "split" for key in keys):
        defaults["split"] = None  # only the test rows may be marked

    def objects() -> Iterator[Record]:
        for at, row in values():
            if not isinstance(row, dict):
                yield at, "it is not a JSON object"
                continue
            if row.keys() != defaults.keys():  # a record may spell its keys in its own way
                loosely = {plain(key): value for key, value in row.items()}
                row = {k: row.get(k, loosely.get(plain(k), d)) for k, d in defaults.items()}
            yield at, [row[key] for key in defaults]

    return Table(first[0], list(defaults), objects, name)
