"""A comparison's learning curves, as a PDF."""

import functools

from stream_store.analysis.comparison.panels import DrawPanel, column_pdf
from stream_store.analysis.comparison.table import PaperTable
from stream_store.analysis.curves import Curve, plot_curves


def curves_pdf(table: PaperTable) -> bytes | None:
    """Returns a PDF with a panel for each stream, or None if no run has a curve."""
    methods = [table.titles.methods[each] for each in (*table.methods, *table.upper_bounds)]
    panels: dict[str, DrawPanel] = {}
    for stream in table.streams:
        drawn = [
            (each, table.titles.methods[each.method], each.results)
            for each in table.results
            if each.stream == stream and each.results and each.is_complete and each.runs[0]["curve"]
        ]
        curves = [
            Curve(title, results, methods.index(title), each.upper_bound)
            for each, title, results in drawn
        ]
        if curves:
            key = _score_to_plot(curves[0], next(iter(table.cells_of(drawn[0][0]))))
            panels[table.titles.streams[stream]] = functools.partial(
                plot_curves, curves=curves, key=key, spread=table.spread_of
            )
    return column_pdf(panels, methods) if panels else None


def _score_to_plot(curve: Curve, first_column: str) -> str:
    run = curve.results["runs"][0]
    if "over_time" in run:
        return "online_accuracy"
    if first_column == "auc" and all(point["auc"] is not None for point in run["curve"]):
        return "auc"
    return "seen_accuracy"
