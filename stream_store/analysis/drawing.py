"""Plotting helpers that reports and comparisons share."""

import io
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from stream_store._util.text import printable

MAX_LABEL = 60
_STYLE = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 9,
    "legend.frameon": False,
    "svg.fonttype": "none",  # The browser draws the text, so any alphabet works.
    "svg.hashsalt": "stream-store",  # This makes the page identical every time.
    "text.parse_math": False,  # A name may contain dollar signs.
}


@contextmanager
def style() -> Iterator[None]:
    """Applies the package's plot style, whatever the user's matplotlib settings are."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def canvas(width: float, height: float) -> tuple[Figure, Axes]:
    """Returns a figure of that size in inches, with one pair of axes."""
    figure = Figure((width, height), layout="constrained")
    return figure, figure.subplots()


def svg(figure: Figure) -> str:
    """Returns a figure as SVG, without a date."""
    text = io.StringIO()
    figure.savefig(text, format="svg", dpi=130, metadata={"Date": None, "Creator": None})
    return text.getvalue()


def colour(number: int) -> Any:
    """Returns the colour for a number: ten strong colours come first, then ten pale ones."""
    return matplotlib.colormaps["tab20"](number * 2 % 20 + number // 10 % 2)


def label(text: object) -> str:
    """Returns a user's text, shortened and escaped for use in a plot."""
    shown = printable(text)
    return shown if len(shown) <= MAX_LABEL else shown[: MAX_LABEL - 1] + "…"


def legend(figure: Figure, handles: dict[str, Any], columns: int = 2) -> None:
    """Puts a legend under the figure."""
    names = list(map(label, handles))
    figure.legend(list(handles.values()), names, loc="outside lower center", ncols=columns)


def heat_map(values: Any, rows: list[int], name: str, ylabel: str, size: float) -> Figure:
    """Plots a matrix of scores by task. An AUC is white at chance, and an undefined value is grey.

    `rows` holds the task number of each row, `name` labels the colour bar, and `ylabel` the y axis.
    """
    figure, axes = canvas(size, size * 0.85)
    colours = matplotlib.colormaps["RdBu" if name == "AUC" else "Blues"].with_extremes(bad="0.8")
    image = axes.imshow(
        np.array(values, float), colours, vmin=0, vmax=1, aspect="auto", interpolation="nearest"
    )
    figure.colorbar(image, label=name)
    ticks = range(0, len(rows), math.ceil(len(rows) / 10))
    axes.set_yticks(ticks, [str(rows[tick]) for tick in ticks])
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set(xlabel="Task tested", ylabel=ylabel)
    return figure
