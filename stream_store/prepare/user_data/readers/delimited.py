"""Parses CSV, TSV and files whose cells are separated by spaces."""

import csv
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from stream_store._util.errors import StreamStoreError
from stream_store.prepare.user_data.files import File
from stream_store.prepare.user_data.table import Record, Table


class Dialect(NamedTuple):
    """How a text file holds its table.

    Attributes:
        delimiter: The character between cells. A space stands for any run of white space.
        title_lines: The number of lines above the header or the first row.
        quoted: Whether quotes enclose cells. Otherwise they are part of the text.
        stray_quotes: The lines at which a stray quote joins several rows into one.
        header_lacks_first_cell: Whether the header has no cell above a column of row names.
    """

    delimiter: str
    title_lines: int
    quoted: bool = True
    stray_quotes: frozenset[int] = frozenset()
    header_lacks_first_cell: bool = False


def parse_lines(
    lines: list[str], dialect: Dialect, strict: bool = True
) -> Iterator[tuple[int, list[str] | str]]:
    """Yields the number of each row's first line, and its cells or the reason that it has none."""
    text, offset = iter(lines[dialect.title_lines :]), dialect.title_lines
    if dialect.delimiter == " ":
        yield from enumerate(map(_split_at_spaces, text), offset + 1)
        return
    reader = csv.reader(
        text,
        delimiter=dialect.delimiter,
        quoting=csv.QUOTE_MINIMAL if dialect.quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=strict,  # Otherwise one stray quote would swallow the rows after it.
    )
    while True:
        first = offset + reader.line_num + 1
        try:
            yield first, next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            last = offset + reader.line_num
            lost = f", which spoils the lines up to {last}" if last > first else ""
            yield first, f"its quotes are unbalanced or it is too long ({error}){lost}"


def _split_at_spaces(line: str) -> list[str]:
    """Splits a line at white space outside quotes. numpy writes a `#` before its header."""
    if line.startswith("# ") and line[2:3].isalpha():
        line = line[2:]
    if '"' not in line:
        return line.split()
    return [quoted or bare for quoted, bare in re.findall(r'"([^"]*)"|(\S+)', line)]


def open_delimited(
    file: File, lines: list[str], dialect: Dialect, repeats_header: Callable[[list[str]], bool]
) -> Table:
    """Returns the table. Rows for which `repeats_header` is true are skipped, as are empty ones."""
    number, header = next(parse_lines(lines, dialect))
    where = f"{file.where}, line {number}"
    if isinstance(header, str):
        raise StreamStoreError(f"{where}: {header}.")
    if dialect.header_lacks_first_cell:
        header = ["", *header]

    def records() -> Iterator[Record]:
        rows = parse_lines(lines, dialect)
        next(rows)
        for number, cells in rows:
            if number in dialect.stray_quotes:
                cells = "a stray quote joins it to the rows after it"
            if isinstance(cells, str) or (any(map(str.strip, cells)) and not repeats_header(cells)):
                yield f"{file.where}, line {number}", cells

    has_title = any(line.strip("\t;|,\n ") for line in lines[: dialect.title_lines])
    left_out = [f"{file}, above line {number}"] if has_title else []
    return Table(where, header, records, "", (where, header), dialect.delimiter, left_out)
