"""Draws a PDF figure that is as wide as one column of a two-column page."""

import io
import math
import textwrap
from collections.abc import Callable, Mapping
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from stream_store._util.text import printable
from stream_store.analysis import drawing

WIDTH_INCHES = 3.2
MAX_STACKED_PANELS = 3  # More panels than this are arranged in two columns.
LINE_CHARACTERS = 44  # About this many characters fit across the figure.
_STYLE: dict[Any, Any] = {
    "pdf.fonttype": 42,  # Publishers refuse the Type 3 fonts that matplotlib embeds by default.
    "font.size": 8,
    "axes.titlesize": 8,
    "legend.columnspacing": 1.2,
    "legend.borderaxespad": 0.1,
}
DrawPanel = Callable[[Axes], dict[str, Any]]


def column_pdf(panels: Mapping[str, DrawPanel], order: list[str]) -> bytes:
    """Returns a figure with one legend below its panels.

    Args:
        panels: For each panel's title, a function that draws it and returns its lines by title.
        order: The titles that come first in the legend, in that order.
    """
    columns = 1 if len(panels) <= MAX_STACKED_PANELS else 2
    rows = math.ceil(len(panels) / columns)
    with drawing.style(), matplotlib.rc_context(_STYLE):
        figure = Figure(layout="constrained")
        lines: dict[str, Any] = {}
        for position, (title, draw) in enumerate(panels.items(), 1):
            axes = figure.add_subplot(rows, columns, position)
            axes.set_title(_wrapped(title, LINE_CHARACTERS // columns - 4))
            lines |= draw(axes)
            axes.set_ylabel(_wrapped(axes.get_ylabel(), 24 if columns == 1 else 16))
        lines = {title: lines[title] for title in order if title in lines} | lines
        labels = [_wrapped(title, LINE_CHARACTERS) for title in lines]
        legend_columns = max((LINE_CHARACTERS + 8) // (max(map(len, labels)) + 7), 1)
        figure.legend(
            list(lines.values()), labels, loc="outside lower center", ncols=legend_columns
        )
        legend_rows = math.ceil(sum(label.count("\n") + 1 for label in labels) / legend_columns)
        panel_height = 2.1 if len(panels) == 1 else 1.8 if columns == 1 else 1.5
        figure.set_size_inches(WIDTH_INCHES, panel_height * rows + 0.17 * legend_rows + 0.1)
        content = io.BytesIO()
        figure.savefig(content, format="pdf", metadata={"CreationDate": None})
    return content.getvalue()


def _wrapped(text: str, width: int) -> str:
    return textwrap.fill(printable(text), width, max_lines=4, placeholder="…")
