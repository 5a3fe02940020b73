"""A comparison's learning curves, as a figure that is as wide as a paper's text."""

import io
from collections import defaultdict
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from stream_store.analysis import drawing
from stream_store.analysis.comparison.lines import Line
from stream_store.analysis.comparison.table import PaperTable

WIDTH, PANELS_A_ROW = 6.5, 3  # inches
BLIND = "Repeating the last label"
MARKERS = "osv^DPX<>"  # so that a print in grey can be read


def curves_pdf(table: PaperTable) -> bytes | None:
    """A panel for each stream. None if no run has a curve. It leaves out a method that failed."""
    panels = {
        s: [x for x in table.on(s) if len(x.runs) == len(x.seeds) and x.runs[0]["curve"]]
        for s in table.streams
    }
    panels = {stream: lines for stream, lines in panels.items() if lines}
    if not panels:
        return None
    methods = [*table.methods, *table.upper_bounds]
    longest = max(len(drawing.label(name)) for name in methods)
    legend_columns = min(max(int(WIDTH * 15 / (longest + 6)), 1), 6)
    rows = -(-len(panels) // PANELS_A_ROW)
    columns = -(-len(panels) // rows)
    height = 2.3 * rows + 0.2 * -(-len(methods) // legend_columns)
    # Publishers refuse the Type 3 fonts that matplotlib embeds by default.
    with drawing.style(), matplotlib.rc_context({"pdf.fonttype": 42, "font.size": 8}):
        figure, handles = Figure((WIDTH, height), layout="constrained"), {}
        for place, (stream, lines) in enumerate(panels.items(), 1):
            axes = figure.add_subplot(rows, columns, place)
            across, key, name = _drawn_score(
                lines, [c.key for c in table.columns if c.stream == stream]
            )
            for line in lines:
                handles[line.method] = _draw(axes, table, line, key, methods.index(line.method))
            if key == "online_accuracy":
                blind = _points(lines[0], "blind_accuracy")
                means = [np.mean(values) for values in blind.values()]
                (handles[BLIND],) = axes.plot(list(blind), means, ":", color="black", lw=1)
            axes.set(xlabel=across, ylabel=name, title=drawing.label(stream))
            axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
        drawing.legend(
            figure, {m: handles[m] for m in (*methods, BLIND) if m in handles}, legend_columns
        )
        content = io.BytesIO()
        figure.savefig(content, format="pdf", metadata={"CreationDate": None})
    return content.getvalue()


def _drawn_score(lines: list[Line], shown: list[str]) -> tuple[str, str, str]:
    """What lies across, and the score's key and name."""
    if "over_time" in lines[0].runs[0]:
        return "Rows", "online_accuracy", "Online accuracy (%)"
    by_auc = shown[0] == "auc"
    if by_auc and all(point["auc"] is not None for point in lines[0].runs[0]["curve"]):
        return "Tasks learnt", "auc", "AUC on the tasks so far (%)"
    return "Tasks learnt", "seen_accuracy", "Seen-class accuracy (%)"


def _points(line: Line, key: str) -> dict[int, list[float]]:
    """Each seed's score in percent, by the number of rows or tasks so far."""
    found = defaultdict(list)
    curves: list[Any] = [run.get("over_time", run["curve"]) for run in line.runs]
    for point in (point for curve in curves for point in curve if point.get(key) is not None):
        found[point["row"] if "row" in point else point["task"] + 1].append(100 * point[key])
    return found


def _draw(axes: Axes, table: PaperTable, line: Line, key: str, number: int) -> Any:
    by_task = _points(line, key)
    means = np.array([np.mean(values) for values in by_task.values()])
    spreads = np.array([table.spread_of(values) or 0 for values in by_task.values()])
    tasks, colour = list(by_task), drawing.colour(number)
    low, high = np.clip([means - spreads, means + spreads], 0, 100)
    axes.fill_between(tasks, low, high, color=colour, alpha=0.15, lw=0)
    style = MARKERS[number % len(MARKERS)] + ("--" if line.upper_bound else "-")
    every = -(-max(len(tasks), 1) // 15)
    return axes.plot(tasks, means, style, color=colour, lw=1, ms=3, markevery=every)[0]
