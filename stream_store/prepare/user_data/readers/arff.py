"""Parses ARFF, the format of Weka and MOA. scipy's parser refuses strings, and MOA's last comma."""

import re
from collections.abc import Iterator

from stream_store._util.errors import StreamStoreError
from stream_store.prepare.user_data.files import File
from stream_store.prepare.user_data.table import Record, Table

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ATTRIBUTE = re.compile(rf"(?i)@attribute\s+({_QUOTED}|[^\s{{]+)\s*(?:\{{(.*)\}})?")
_CELL = re.compile(rf"\s*((?:\d+\s+)?(?:{_QUOTED})|[^,]*?)\s*(?:,|$)")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}


def open_arff(file: File, encoding: str | None) -> list[Table]:
    """Returns the file's table, with the values that it declares for each nominal attribute."""
    stripped = enumerate(map(str.strip, file.lines(encoding)), 1)
    lines = [(number, line) for number, line in stripped if line and not line.startswith("%")]
    start = next((i + 1 for i, (_, line) in enumerate(lines) if line[:5].lower() == "@data"), 0)
    attributes = [match for _, line in lines[:start] if (match := _ATTRIBUTE.match(line))]
    if not attributes:
        raise StreamStoreError(f"{file.where} has no @attribute lines before an @data line.")
    categories = {
        index: [_value(cell) or "?" for cell in _split(match[2])]
        for index, match in enumerate(attributes)
        if match[2]
    }

    def parse_row(line: str) -> list[str | None] | str:
        if line.startswith("{"):  # A sparse row lists only the cells that are not 0.
            cells: list[str | None] = [categories.get(i, "0")[0] for i in range(len(attributes))]
            for cell in _split(line[1:].removesuffix("}")):
                position, *value = cell.split(None, 1) or [""]
                if not (
                    position.isdecimal()
                    and int(position) < len(cells)
                    and value
                    and line[-1] == "}"
                ):
                    return "it is not a whole sparse row"
                cells[int(position)] = _value(value[0])
        else:
            cells = list(map(_value, _split(line)))
        if len(cells) != len(attributes):
            return f"it has {len(cells)} values for {len(attributes)} attributes"
        for index, declared in categories.items():
            if cells[index] is not None and cells[index] not in declared:
                return f"{cells[index]!r} is not a declared value of {attributes[index][1]}"
        return cells

    def records() -> Iterator[Record]:
        return ((f"{file.where}, line {n}", parse_row(line)) for n, line in lines[start:])

    header = [str(_value(match[1])) for match in attributes]
    return [Table(file.where, header, records, categories=categories)]


def _split(text: str) -> list[str]:
    """Splits at commas outside quotes. A comma at the end starts no further cell."""
    return _CELL.findall(text.strip())[:-1]


def _value(cell: str) -> str | None:
    if re.fullmatch(_QUOTED, cell):
        return re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), cell[1:-1])
    return None if cell == "?" else cell
