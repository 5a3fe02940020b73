"""Texts from CSV, TSV and JSON Lines files, as people and spreadsheets save them."""

import csv
import itertools
import json
from collections.abc import Iterator
from pathlib import Path

from stream_store._util.errors import StreamStoreError
from stream_store.prepare.settings import DatasetSettings
from stream_store.prepare.user_data.collection import MAX_TEXT_LENGTH, Collection
from stream_store.prepare.user_data.columns import Columns, find_columns, matches, plain

DELIMITERS = ",;\t|"
TITLE_LINES = 50  # how far down the header may be


def _lines(path: Path, settings: DatasetSettings) -> Iterator[str]:
    encoding = settings.encoding or "utf-8"
    try:
        with path.open(encoding="utf-8-sig" if encoding == "utf-8" else encoding) as file:
            for number, line in enumerate(iter(lambda: file.readline(MAX_TEXT_LENGTH + 1), ""), 1):
                if len(line) > MAX_TEXT_LENGTH:
                    raise StreamStoreError(
                        f"{path}, line {number}: it is over {MAX_TEXT_LENGTH:,} characters long."
                    )
                yield line
    except UnicodeError:
        raise StreamStoreError(
            f"{path} is not {encoding} text. Save it as UTF-8, or name its encoding with "
            "--encoding, such as cp1252 or utf-16 (in params.yaml, `encoding`)."
        ) from None


def read_delimited(path: Path, collection: Collection, split: str | None) -> None:
    settings = collection.settings
    csv.field_size_limit(MAX_TEXT_LENGTH)
    above, delimiter, headings = _header(path, settings)
    columns = find_columns(headings, settings, f"{path}, line {above + 1}")
    header = [plain(heading) for heading in headings]
    for number, cells in _records(path, settings, above + 1, delimiter, len(headings)):
        where = f"{path}, line {number}"
        if isinstance(cells, str):
            collection.refuse(where, cells)
        elif not any(cell.strip() for cell in cells):
            continue
        elif plain(cells[0][:99]) == header[0] and [plain(cell) for cell in cells] == header:
            continue  # files joined end to end repeat their header
        elif _misaligned(cells, header, columns):
            collection.refuse(
                where,
                f"it has {len(cells)} cells under {len(headings)} headings (a text that holds "
                f"{delimiter!r} or a line break needs quotes)",
            )
        else:
            side = split or (None if columns.split is None else cells[columns.split])
            collection.add_text(where, cells[columns.text], cells[columns.label], side)


def _misaligned(cells: list[str], header: list[str], columns: Columns) -> bool:
    last_named = max(index for index, heading in enumerate(header) if heading)
    too_few = len(cells) <= max(columns.text, columns.label, columns.split or 0)
    return too_few or any(cell.strip() for cell in cells[last_named + 1 :])


def _header(path: Path, settings: DatasetSettings) -> tuple[int, str, list[str]]:
    """How many lines lie above the header, its delimiter, and its headings."""
    top = list(itertools.islice(_lines(path, settings), TITLE_LINES))
    wanted = (("text", settings.text_column), ("label", settings.label_column))
    candidates = []
    for (above, line), delimiter in itertools.product(enumerate(top), DELIMITERS):
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
        found = sum(bool(matches(cells, role, chosen)) for role, chosen in wanted)
        filled = sum(bool(cell.strip()) for cell in cells)
        # Without both columns this only picks the line that the error will quote.
        rank = (found == 2, filled > 1, found, -above, filled)
        candidates += [(rank, above, delimiter, cells)] if filled else []
    if not candidates:
        raise StreamStoreError(f"{path} is empty.")
    return max(candidates)[1:]


def _records(
    path: Path, settings: DatasetSettings, skip: int, delimiter: str, width: int
) -> Iterator[tuple[int, list[str] | str]]:
    """Each record's first line number, and its cells or what is wrong with it."""

    def parsed(quoted: bool) -> Iterator[tuple[int, list[str] | str]]:
        reader = csv.reader(
            itertools.islice(_lines(path, settings), skip, None),
            delimiter=delimiter,
            quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=True,  # otherwise one stray quote swallows the rows after it
        )
        while True:
            first = skip + reader.line_num + 1
            try:
                yield first, next(reader)
            except StopIteration:
                return
            except csv.Error as error:
                last = skip + reader.line_num
                lost = f", which spoils the lines up to {last}" if last > first else ""
                yield first, f"its quotes are unbalanced or it is too long ({error}){lost}"

    # Many TSV files have no quoting at all: a quote in them is part of the text.
    if delimiter == "\t" and any(isinstance(cells, str) for _, cells in parsed(True)):
        return parsed(not all(len(cells) in (0, width) for _, cells in parsed(False)))
    return parsed(True)


def read_json_lines(path: Path, collection: Collection, split: str | None) -> None:
    headings: list[str] = []
    for number, line in enumerate(_lines(path, collection.settings), 1):
        where = f"{path}, line {number}"
        if not line.strip():
            continue
        if not headings and (line.lstrip().startswith("[") or line.strip() == "{"):
            raise StreamStoreError(
                f"{path} is one JSON document. Save it as JSON Lines: one object a line."
            )
        try:
            record = json.loads(line)
            keys = list(record.keys())
        except (ValueError, AttributeError, RecursionError):
            collection.refuse(where, "it is not a JSON object")
            continue
        if not headings:
            headings, columns = keys, find_columns(keys, collection.settings, where)
        # A record may order or spell its keys in its own way.
        loosely = {plain(key): value for key, value in record.items()}
        cells = [record.get(key, loosely.get(plain(key))) for key in headings]
        if plain(headings[columns.text]) not in loosely:
            collection.refuse(where, f"it has no {headings[columns.text]!r}")
        else:
            side = split or loosely.get("split", None if columns.split is None else "")
            collection.add_text(where, cells[columns.text], cells[columns.label], side)
