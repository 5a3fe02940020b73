"""Plots a score against an option or against bytes, such as accuracy against memory."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter

from stream_store.analysis import drawing
from stream_store.analysis.comparison.panels import column_pdf
from stream_store.analysis.comparison.series import BYTES, Series, series_by_panel
from stream_store.analysis.comparison.table import PaperTable
from stream_store.analysis.curves import MARKERS
from stream_store.analysis.formatting import capitalise_first
from stream_store.evaluation.scores import SCORES

MIN_LOG_RATIO = 10  # The x axis is logarithmic if its values span at least this factor.
MAX_LABELLED_VALUES = 6  # Up to this many values of an option each get their own tick.


def option_pdf(table: PaperTable, name: str, plotted: Sequence[str]) -> bytes:
    """Returns a PDF of each stream's first score. `series_by_panel` documents the arguments."""
    panels = series_by_panel(table, name, plotted)
    titles = list(dict.fromkeys(series.title for lines in panels.values() for series in lines))
    draw = {
        title: functools.partial(_draw, table=table, lines=lines, name=name, titles=titles)
        for title, lines in panels.items()
    }
    return column_pdf(draw, titles)


def _draw(
    axes: Axes, table: PaperTable, lines: list[Series], name: str, titles: list[str]
) -> dict[str, Any]:
    """Draws one panel. A method that lacks the option is a horizontal line."""
    keys = table.cells_of(lines[0].points[0][1])
    key = next((each for each in keys if each != name), "accuracy")
    values = [x for series in lines for x, _ in series.points if x is not None]
    is_numeric = all(type(x) in (int, float) for x in values)
    scale = 100 if SCORES[key].is_fraction else 1
    drawn: dict[str, Any] = {}
    for series in lines:
        points = [
            (
                x if is_numeric or x is None else drawing.label(x),
                [scale * v for v in by_seed.values()],
            )
            for x, result in series.points
            if (by_seed := result.scores(key))
        ]
        index = titles.index(series.title)
        colour, dashes = drawing.colour(index), "--" if series.points[0][1].upper_bound else "-"
        for _, scores in (point for point in points if point[0] is None):
            level = float(np.mean(scores))
            drawn[series.title] = axes.axhline(level, color=colour, ls="--", lw=1)
        if points := [point for point in points if point[0] is not None]:
            x, scores_by_x = zip(*(sorted(points) if is_numeric else points), strict=True)
            means = [np.mean(scores) for scores in scores_by_x]
            spreads = [table.spread_of(scores) or 0 for scores in scores_by_x]
            style = MARKERS[index % len(MARKERS)] + (dashes if is_numeric and len(x) > 1 else "")
            bars = axes.errorbar(x, means, spreads, fmt=style, color=colour, lw=1, ms=3.5)
            drawn[series.title] = bars.lines[0]
    label = capitalise_first(SCORES[key].label) + (" (%)" if scale == 100 else "")
    axes.set(xlabel=capitalise_first(name.rpartition(".")[2].replace("_", " ")), ylabel=label)
    if is_numeric and values:
        _set_ticks(axes, sorted(set(values)), name)
    return drawn


def _set_ticks(axes: Axes, values: list[float], name: str) -> None:
    if values[0] > 0 and values[-1] >= MIN_LOG_RATIO * values[0]:
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(numticks=5))
        axes.xaxis.set_minor_formatter(NullFormatter())
    else:
        axes.locator_params(axis="x", nbins=4)
    # Mathematical text is turned off, so the default labels of a logarithmic axis cannot be used.
    axes.xaxis.set_major_formatter(EngFormatter("B") if name == BYTES else "{x:g}")
    positions = np.log(values) if axes.get_xscale() == "log" else np.array(values)
    are_apart = all(np.diff(positions) >= np.ptp(positions) / (2 * MAX_LABELLED_VALUES))
    if name != BYTES and len(values) <= MAX_LABELLED_VALUES and are_apart:
        axes.set_xticks(values)
        axes.minorticks_off()
