"""CSV and TSV files, as people and spreadsheets save them."""

import csv
import io
import itertools
from collections import Counter
from collections.abc import Callable, Iterator

from stream_store._util.errors import StreamStoreError, first_line
from stream_store._util.messages import warn
from stream_store.prepare.settings import DatasetSettings
from stream_store.prepare.sources.file_references import UNPACKING_ERRORS
from stream_store.prepare.user_data.collection import MAX_TEXT_LENGTH
from stream_store.prepare.user_data.table import TITLE_LINES, Record, Table, plain, roles_found
from stream_store.prepare.user_data.tree import File

DELIMITERS = "\t;|,"  # the rarer in prose first
Parsed = tuple[int, list[str] | str]


def lines(file: File, settings: DatasetSettings, longest: int = MAX_TEXT_LENGTH) -> Iterator[str]:
    """A text file's lines."""
    encoding = settings.encoding or "utf-8"
    try:
        with io.TextIOWrapper(
            file.open(), "utf-8-sig" if encoding == "utf-8" else encoding
        ) as text:
            for number, line in enumerate(iter(lambda: text.readline(longest + 1), ""), 1):
                if len(line) > longest:
                    raise StreamStoreError(
                        f"{file.where}, line {number}: it is over {longest:,} characters long."
                    )
                yield line
    except UnicodeError:
        raise StreamStoreError(
            f"{file.where} is not {encoding} text. Save it as UTF-8, or name its encoding with "
            "--encoding, such as cp1252 or utf-16 (in params.yaml, `encoding`)."
        ) from None
    except UNPACKING_ERRORS as error:
        raise StreamStoreError(f"cannot read {file.where}: {first_line(error)}") from None


def read_delimited(file: File, settings: DatasetSettings) -> list[Table]:
    """Finds the header and the delimiter."""
    csv.field_size_limit(MAX_TEXT_LENGTH)
    above, delimiter = _start(file, settings)

    def parsed(quoted: bool) -> Iterator[Parsed]:
        return _parsed(
            itertools.islice(lines(file, settings), above, None), above, delimiter, quoted
        )

    _, first = next(parsed(True))
    width = len(first if isinstance(first, list) else next(parsed(False))[1])
    swallowing = _swallowing(parsed, delimiter, width)
    broken = delimiter == "\t" and any(isinstance(cells, str) for _, cells in parsed(True))
    # Many files, TSV above all, have no quoting: a quote in them is part of the text.
    quoted = not (broken or swallowing) or any(len(c) not in (0, width) for _, c in parsed(False))
    if swallowing and not quoted:
        warn(
            "quotes-read-as-text",
            f"{file.where}: every line is a whole row, so its quotes are read as part of the text.",
        )
    headings = next(parsed(quoted))[1]
    if isinstance(headings, str):
        raise StreamStoreError(f"{file.where}, line {above + 1}: {headings}.")
    header = [plain(heading) for heading in headings]
    is_header = settings.header or roles_found(headings, settings) > 0

    def records() -> Iterator[Record]:
        for number, cells in itertools.islice(parsed(quoted), 1, None):
            where = f"{file.where}, line {number}"
            if isinstance(cells, str):
                yield where, cells
            elif quoted and number in swallowing:
                yield where, "a stray quote joins it to the rows after it"
            elif not any(cell.strip() for cell in cells):
                continue
            elif is_header and plain(cells[0][:99]) == header[0] and [*map(plain, cells)] == header:
                continue  # files joined end to end repeat their header
            else:
                yield where, cells

    where = f"{file.where}, line {above + 1}"
    titled = any(
        line.strip(f"{DELIMITERS}\n ") for line in itertools.islice(lines(file, settings), above)
    )
    remarks = [f"{file}, above line {above + 1}"] if titled else []
    return [Table(where, headings, records, "", (where, headings), delimiter, remarks)]


def _start(file: File, settings: DatasetSettings) -> tuple[int, str]:
    """How many lines lie above the header or the first row, and the delimiter."""
    top = list(itertools.islice(lines(file, settings), TITLE_LINES))
    if not any(line.strip() for line in top):
        raise StreamStoreError(f"{file.where} is empty.")
    for (above, line), delimiter in itertools.product(enumerate(top), DELIMITERS):
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
        if len(cells) > 1 and roles_found(cells, settings) == 2 and settings.header is not False:
            return above, delimiter
    # With no known headings, take the delimiter that cuts the most lines alike.
    best = (0, 0, DELIMITERS[-1])
    for delimiter in DELIMITERS:
        reader = csv.reader(top, delimiter=delimiter, skipinitialspace=True)
        if delimiter == "\t":
            reader = csv.reader(top, delimiter=delimiter, quoting=csv.QUOTE_NONE)
        rows, start = [], 0
        for cells in reader:
            if sum(bool(cell.strip()) for cell in cells) > 1:
                rows.append((start, cells))
            start = reader.line_num
        for width, count in Counter(len(cells) for _, cells in rows).most_common(1):
            starts = (n for n, cells in rows if len(cells) == width or roles_found(cells, settings))
            if count > best[0]:
                best = (count, next(starts), delimiter)
    return best[1] if best[0] else next(n for n, line in enumerate(top) if line.strip()), best[2]


def _parsed(text: Iterator[str], above: int, delimiter: str, quoted: bool) -> Iterator[Parsed]:
    """Each record's first line number, and its cells or what is wrong with it."""
    reader = csv.reader(
        text,
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,  # otherwise one stray quote swallows the rows after it
    )
    while True:
        first = above + reader.line_num + 1
        try:
            yield first, next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            last = above + reader.line_num
            lost = f", which spoils the lines up to {last}" if last > first else ""
            yield first, f"its quotes are unbalanced or it is too long ({error}){lost}"


def _swallowing(parsed: Callable[[bool], Iterator[Parsed]], delimiter: str, width: int) -> set[int]:
    """The records in which two stray quotes pair up, and so make one text of several rows.

    Each of its lines is then as wide as a row, and some column repeats what other rows have there.
    """
    suspects = {}
    for number, cells in parsed(True):
        if isinstance(cells, list) and "\n" in (joined := delimiter.join(cells)):
            rows = [line.split(delimiter) for line in joined.split("\n") if line]
            if len(rows) > 1 and all(len(row) == width for row in rows):
                suspects[number] = rows
    if not suspects:
        return set()
    others = (cells for number, cells in parsed(True) if number not in suspects)
    known = {cell for cells in others if isinstance(cells, list) for cell in enumerate(cells)}
    found = set()
    for number, rows in suspects.items():
        repeats = Counter(c for row in rows for c, cell in enumerate(row) if (c, cell) in known)
        if max(repeats.values(), default=0) > 1:
            found.add(number)
    return found
