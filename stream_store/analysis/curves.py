"""Plots learning curves, for comparisons and reports."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, MaxNLocator

from stream_store.analysis import drawing
from stream_store.evaluation.scores import Value
from stream_store.experiments.results import Results

AXIS_LABELS = {
    "auc": "AUC on the tasks so far (%)",
    "accuracy": "Accuracy on all tasks (%)",
    "seen_accuracy": "Seen-class accuracy (%)",
    "online_accuracy": "Online accuracy (%)",
}
MARKERS = "osv^DPX<>"  # They keep the curves apart in a black-and-white print.
MAX_MARKERS = 15  # For each curve.


class Curve(NamedTuple):
    """One method's results, with the number that selects its colour and its marker."""

    title: str
    results: Results
    style_index: int
    dashed: bool = False


def plot_curves(
    axes: Axes, curves: Sequence[Curve], key: str, spread: Callable[[Sequence[float]], Value]
) -> dict[str, Any]:
    """Draws each method's mean score over seeds, with a band around it.

    The online accuracy is drawn against rows, together with the blind baseline that repeats the
    last label. Any other score is drawn against tasks.

    Args:
        axes: Where to draw.
        curves: The methods.
        key: One of the keys of `AXIS_LABELS`.
        spread: Returns half the width of the band, given the seeds' scores at one point.

    Returns:
        The drawn lines by title, for a legend.
    """
    lines, points_drawn = {}, 1
    for curve in curves:
        points = _scores_by_position(curve.results, key)
        points_drawn = max(points_drawn, len(points))
        means = np.array([np.mean(scores) for scores in points.values()])
        spreads = np.array([spread(scores) or 0 for scores in points.values()])
        colour = drawing.colour(curve.style_index)
        low, high = np.clip([means - spreads, means + spreads], 0, 100)
        axes.fill_between(list(points), low, high, color=colour, alpha=0.15, lw=0)
        style = MARKERS[curve.style_index % len(MARKERS)] + ("--" if curve.dashed else "-")
        interval = max(math.ceil(len(points) / MAX_MARKERS), 1)
        (lines[curve.title],) = axes.plot(
            list(points), means, style, color=colour, lw=1, ms=3, markevery=interval
        )
    is_online = key == "online_accuracy"
    if is_online:
        lines |= _plot_blind_baselines(axes, curves)
    axes.set(xlabel="Rows" if is_online else "Tasks learnt", ylabel=AXIS_LABELS[key])
    axes.xaxis.set_major_locator(
        MaxNLocator("auto", integer=True, min_n_ticks=min(points_drawn, 2))
    )
    if is_online:  # Labels such as "20k" stay apart where "20000" would touch its neighbours.
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5]))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    return lines


def _plot_blind_baselines(axes: Axes, curves: Sequence[Curve]) -> dict[str, Any]:
    """Draws one baseline for each batch size, since it repeats the last label of the last batch."""
    by_size = {curve.results["protocol"]["batch_size"]: curve.results for curve in curves}
    lines = {}
    for index, (size, results) in enumerate(by_size.items()):
        points = _scores_by_position(results, "blind_accuracy")
        means = [np.mean(scores) for scores in points.values()]
        title = "Repeating the last label" + (f", batches of {size}" if len(by_size) > 1 else "")
        dashes = (0, (1 + 2 * index, 1.5))
        (lines[title],) = axes.plot(list(points), means, color="black", ls=dashes, lw=1)
    return lines


def _scores_by_position(results: Results, key: str) -> dict[int, list[float]]:
    """Returns the seeds' scores in percent, by the number of rows or tasks learnt so far."""
    is_online = key in ("online_accuracy", "blind_accuracy")
    scores = defaultdict(list)
    for run in results["runs"]:
        points: list[Any] = run["over_time"] if is_online else run["curve"]
        for point in points:
            if point.get(key) is not None:
                scores[point["row"] if is_online else point["task"] + 1].append(100 * point[key])
    return scores
