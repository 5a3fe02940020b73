"""Pictures of stored runs."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from stream_store.analysis.drawing import canvas, colour, heat_map, legend
from stream_store.evaluation import results


def curves(summaries: dict[str, results.Results]) -> Figure:
    """Each method's mean AUC and accuracy after each task."""
    figure = Figure((10, 3.4 + 0.1 * len(summaries)), layout="constrained")
    names = {"auc": "AUC on the tasks so far", "accuracy": "Accuracy on all tasks"}
    if all(map(results.is_class_incremental, summaries.values())):
        names = {"seen_accuracy": "Accuracy on the classes so far", "auc": names["auc"]}
    handles = {}
    for axes, (key, name) in zip(figure.subplots(1, 2), names.items(), strict=True):
        for number, (title, summary) in enumerate(summaries.items()):
            points = results.mean_curve(summary)
            tasks, values = np.array([[p["task"], p[key]] for p in points], float).T
            (handles[title],) = axes.plot(tasks, values, ".-", color=colour(number))
        axes.set(xlabel="After task", ylabel=name)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    legend(figure, handles)
    return figure


def over_time(summaries: dict[str, results.Results]) -> Figure:
    """Each method's online accuracy in windows of rows, beside the blind guess."""
    figure, axes = canvas(10, 3.4 + 0.1 * len(summaries))
    handles: dict[str, Any] = {}
    for number, (title, summary) in enumerate(summaries.items()):
        keys = ("row", "online_accuracy", "blind_accuracy")
        runs = [[[w[key] for key in keys] for w in run["over_time"]] for run in summary["runs"]]
        rows, online, blind = np.array(runs, float).mean(0).T
        (handles[title],) = axes.plot(rows, online, ".-", ms=3, lw=1, color=colour(number))
        guess = f"The last label, in batches of {summary['protocol']['batch_size']}"
        if guess not in handles:
            dashes = (0, (1 + 2 * sum("The last label" in name for name in handles), 1.5))
            (handles[guess],) = axes.plot(rows, blind, color="black", ls=dashes, lw=1)
    axes.set(xlabel="Rows so far", ylabel="Online accuracy")
    legend(figure, handles)
    return figure


def task_matrix(run: results.Run) -> Figure:
    """Each task's AUC at each checkpoint, or its accuracy where tasks bring new classes."""
    rows = [point["task"] for point in run["curve"]]
    if not run.get("class_incremental") and any(task["auc"] is not None for task in run["tasks"]):
        return heat_map(run["auc_matrix"], rows, "AUC", "After task", 3.3)
    return heat_map(run["accuracy_matrix"], rows, "Accuracy", "After task", 3.3)


def detector_scores(run: results.Run) -> Figure:
    """A detector's score and alarms, against the true boundaries."""
    trace = run["detection"]
    figure, axes = canvas(10, 2.1)
    edge = axes.get_xaxis_transform()
    handles: dict[str, Any] = {
        "True boundary": axes.vlines(trace["boundaries"], 0, 1, "0.75", transform=edge, lw=1)
    }
    if trace["scores"]:
        (handles["Score"],) = axes.plot(*np.transpose(trace["scores"]), lw=0.7, color=colour(0))
        if max(score for _, score in trace["scores"]) > 100:  # or one spike would flatten the rest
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
