"""`Table`: the column names and the rows of a table in any file format."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

SAMPLE_ROWS = 200
ABSENT = object()  # This is the cell for a key that a JSON object lacks.
UNCOMPUTED = object()  # This is the cell for a spreadsheet formula that has no stored value.

# A row's location, and either its cells or a text that says why it cannot be read.
Record = tuple[str, Sequence[Any] | str]


@dataclass(frozen=True)
class Table:
    """A table whose rows can be iterated over any number of times.

    Attributes:
        where: Its location, for messages.
        header: The names of its columns.
        records: Returns an iterator over its rows.
        name: Its name among the sheets or splits of one file.
        first_row: The header as a record, if the format allows that row to be data instead.
        delimiter: The character between the cells of a text file.
        left_out: Phrases about lines above the header.
        categories: The words or classes that the file declares, by column.
        media: "images" or "audio" for each column whose cells are functions that return bytes.
    """

    where: str
    header: list[str]
    records: Callable[[], Iterator[Record]]
    name: str = ""
    first_row: Record | None = None
    delimiter: str = ""
    left_out: Sequence[str] = ()
    categories: dict[int, list[str]] = field(default_factory=dict)
    media: dict[int, Any] = field(default_factory=dict)

    def cells(self, column: int, limit: int | None = SAMPLE_ROWS) -> Iterator[Any]:
        """Yields a column's cells from the first `limit` readable rows, or from all."""
        rows = (cells for _, cells in self.records() if not isinstance(cells, str))
        return (cells[column] for cells in itertools.islice(rows, limit) if column < len(cells))

    def without_header(self) -> "Table":
        """Returns the table with its first row as data, and positions from 1 as column names."""
        first = [self.first_row] if self.first_row else []
        positions = [str(index + 1) for index in range(len(self.header))]
        return replace(
            self,
            header=positions,
            records=lambda: itertools.chain(first, self.records()),
            first_row=None,
        )

    def with_labels(self, labels: Callable[[], Iterable[Any]]) -> "Table":
        """Returns the table with a last column, for which `labels` gives one cell for each row."""
        width = len(self.header)

        def records() -> Iterator[Record]:
            for (where, cells), label in zip(self.records(), labels(), strict=True):
                if isinstance(cells, str):
                    yield where, cells
                elif len(cells) < width or any(str(cell).strip() for cell in cells[width:]):
                    yield where, f"it has {len(cells)} cells under {width} column names"
                else:
                    yield where, [*cells[:width], label]

        return replace(self, header=[*self.header, "label"], records=records)


def normalise_name(name: object) -> str:
    """Returns a column's name in a form in which `Review Text` and `review_text` are equal."""
    return re.sub(r"[\s_\ufeff-]+", "", str(name)).casefold()
