"""A comparison's learning curves, as a PDF that is as wide as a paper's text."""

import io
import math
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from stream_store.analysis import drawing
from stream_store.analysis.comparison.table import PaperTable
from stream_store.analysis.curves import Curve, plot_curves

WIDTH_INCHES = 6.5
PANELS_PER_ROW = 3


def curves_pdf(table: PaperTable) -> bytes | None:
    """Returns a PDF with a panel for each stream, or None if no run has a curve."""
    methods = [*table.methods, *table.upper_bounds]
    panels: dict[str, list[Curve]] = {}
    for each in table.results:
        if each.results and each.is_complete and each.runs[0]["curve"]:
            curve = Curve(each.method, each.results, methods.index(each.method), each.upper_bound)
            panels.setdefault(each.stream, []).append(curve)
    if not panels:
        return None
    longest_title = max(len(drawing.label(name)) for name in methods)
    legend_columns = min(max(int(WIDTH_INCHES * 15 / (longest_title + 6)), 1), 6)
    rows = math.ceil(len(panels) / PANELS_PER_ROW)
    columns = math.ceil(len(panels) / rows)
    height = 2.3 * rows + 0.2 * math.ceil(len(methods) / legend_columns)
    # Publishers refuse the Type 3 fonts that matplotlib embeds by default.
    with drawing.style(), matplotlib.rc_context({"pdf.fonttype": 42, "font.size": 8}):
        figure = Figure((WIDTH_INCHES, height), layout="constrained")
        lines: dict[str, Any] = {}
        for position, (stream, curves) in enumerate(panels.items(), 1):
            axes = figure.add_subplot(rows, columns, position, title=drawing.label(stream))
            first_column = next(column for column in table.columns if column.stream == stream)
            key = _score_to_plot(curves[0], first_column.key)
            lines |= plot_curves(axes, curves, key, table.spread_of)
        in_table_order = {name: lines[name] for name in methods if name in lines} | lines
        drawing.legend(figure, in_table_order, legend_columns)
        content = io.BytesIO()
        figure.savefig(content, format="pdf", metadata={"CreationDate": None})
    return content.getvalue()


def _score_to_plot(curve: Curve, first_column: str) -> str:
    run = curve.results["runs"][0]
    if "over_time" in run:
        return "online_accuracy"
    if first_column == "auc" and all(point["auc"] is not None for point in run["curve"]):
        return "auc"
    return "seen_accuracy"
