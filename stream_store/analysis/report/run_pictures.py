"""Pictures of stored runs."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from stream_store.analysis.curves import Curve, plot_curves
from stream_store.analysis.drawing import canvas, colour, heat_map, legend
from stream_store.evaluation import metrics
from stream_store.experiments.results import Results, Run, is_class_incremental


def curves(results_by_title: dict[str, Results]) -> Figure:
    """Plots each method's mean AUC and accuracy after each task, in two panels."""
    if all(map(is_class_incremental, results_by_title.values())):
        return _curve_panels(results_by_title, ["seen_accuracy", "auc"])
    return _curve_panels(results_by_title, ["auc", "accuracy"])


def over_time(results_by_title: dict[str, Results]) -> Figure:
    """Plots each method's online accuracy in windows of rows, beside the blind baseline."""
    return _curve_panels(results_by_title, ["online_accuracy"])


def task_matrix(run: Run) -> Figure:
    """Plots each task's AUC at each checkpoint, or its accuracy if tasks bring new classes."""
    rows = [point["task"] for point in run["curve"]]
    if not run.get("class_incremental") and any(task["auc"] is not None for task in run["tasks"]):
        return heat_map(run["auc_matrix"], rows, "AUC", "After task", 3.3)
    return heat_map(run["accuracy_matrix"], rows, "Accuracy", "After task", 3.3)


def detector_scores(run: Run) -> Figure:
    """Plots a detector's score and alarms against the true boundaries."""
    trace = run["detection"]
    figure, axes = canvas(10, 2.1)
    edge = axes.get_xaxis_transform()
    handles: dict[str, Any] = {
        "True boundary": axes.vlines(trace["boundaries"], 0, 1, "0.75", transform=edge, lw=1)
    }
    if trace["scores"]:
        (handles["Score"],) = axes.plot(*np.transpose(trace["scores"]), lw=0.7, color=colour(0))
        if max(score for _, score in trace["scores"]) > 100:  # A spike would flatten the rest.
            axes.set_yscale("symlog", linthresh=1)
            axes.yaxis.set_major_formatter("{x:g}")
    if "threshold" in trace:
        handles["Threshold"] = axes.axhline(trace["threshold"], color=colour(1), ls="--", lw=1)
    tops = [1] * len(trace["alarms"])
    (handles["Alarm"],) = axes.plot(
        trace["alarms"], tops, "v", color=colour(3), ms=4, transform=edge, rasterized=True
    )
    handles["Alarm"].set_clip_on(False)
    axes.set(xlabel="Batch", xlim=(0, run["batches"]))
    legend(figure, handles, 4)
    return figure


def _curve_panels(results_by_title: dict[str, Results], keys: list[str]) -> Figure:
    figure = Figure((10, 3.4 + 0.1 * len(results_by_title)), layout="constrained")
    methods = [Curve(*item, index) for index, item in enumerate(results_by_title.items())]
    lines: dict[str, Any] = {}
    for position, key in enumerate(keys, 1):
        axes = figure.add_subplot(1, len(keys), position)
        lines |= plot_curves(axes, methods, key, metrics.interval)
    legend(figure, lines)
    return figure
