"""Pictures of a stream itself. Each shows its first tasks."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from sklearn.manifold import TSNE

from stream_store.analysis.drawing import canvas, colour, heat_map, legend
from stream_store.analysis.gaps import transfer_matrix
from stream_store.streams.stream import Stream, task_feature_sets
from stream_store.streams.task import Task

TIMELINE_TASKS = 100
COMPARED_TASKS = 40
POINTS = 1200
TEST_ROWS = 1000
GAPS = {"cross-modal": ("black", "D"), "in-modal": ("#a6329b", "s"), "distribution": ("0.6", "o")}


def timeline(stream: Stream) -> Figure:
    """Plots a bar for each task, with a marker for the kind of gap before it."""
    tasks, colours = stream[:TIMELINE_TASKS], _colours(stream)
    figure, axes = canvas(10, 1.7 + 0.2 * (len(colours) // 4))
    positions = [task.index for task in tasks]
    axes.bar(positions, 1, 0.94, color=[colours[task.dataset] for task in tasks])
    handles: dict[str, Any] = {name: Patch(color=each) for name, each in colours.items()}
    for gap, (shade, marker) in GAPS.items():
        if before := [task.index - 0.5 for task in tasks if task.gap == gap]:
            points = axes.scatter(before, [1.2] * len(before), 22, shade, marker=marker)
            handles[f"{gap} gap"] = points
    if len(tasks) <= COMPARED_TASKS:
        for task in tasks:
            text = _short_label(task)
            axes.text(task.index, 0.5, text, rotation=90, ha="center", va="center", color="white")
    axes.set(xlabel="Task", yticks=[], xlim=(-0.6, len(tasks) - 0.4), ylim=(0, 1.4))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.spines["left"].set_visible(False)
    legend(figure, handles, 4)
    return figure


def embedding(stream: Stream) -> Figure:
    """Plots t-SNE as in the Stream paper's Figure 2: a hue for each set, a shade for each task."""
    tasks, colours = sorted(stream[:COMPARED_TASKS], key=lambda task: task.name), _colours(stream)
    samples = [task.train.sample(POINTS // len(tasks))[0] for task in tasks]
    x = np.concatenate([rows.reshape(len(rows), -1) for rows in samples]).astype(np.float64)
    x = (x - x.mean(0)) / (np.abs(x).max() or 1)
    points = np.zeros((len(x), 2))
    if x.shape[1] <= 2 or not x.any():
        points[:, : min(x.shape[1], 2)] = x[:, :2]
    else:
        points = TSNE(perplexity=min(30, len(x) / 3), random_state=0).fit_transform(x)
    shades = []
    for task, rows in zip(tasks, samples, strict=True):
        same_set = [each for each in tasks if each.dataset == task.dataset]
        light = 0.6 * same_set.index(task) / len(same_set)
        shades += [np.multiply(colours[task.dataset], 1 - light) + light] * len(rows)
    figure, axes = canvas(5, 4.25)
    axes.scatter(
        points[:, 0], points[:, 1], 8, np.clip(shades, 0, 1), linewidths=0, rasterized=True
    )
    axes.set_axis_off()
    dots = {name: Line2D([], [], color=c, marker="o", linestyle="") for name, c in colours.items()}
    legend(figure, dots)
    return figure


def transfers(stream: Stream) -> Figure:
    """Plots a probe's AUC from each task to each other task."""
    matrix = transfer_matrix(stream, COMPARED_TASKS, TEST_ROWS)
    return heat_map(matrix, list(range(len(matrix))), "AUC", "Task learnt", 5)


def _short_label(task: Task) -> str:
    """Returns a task's transform, or its part of the feature set if it has no transform."""
    if task.transform.kind == "permutation":
        return "perm"
    if task.transform.kind == "turn":
        return f"{task.transform.degrees:g}°"
    text = str(task.transform)
    if text == "identity":
        text = task.name.removeprefix(task.dataset)[1:]
    return text.rpartition("+")[2]  # Of several chained transforms, only the last one fits.


def _colours(stream: Stream) -> dict[str, Any]:
    return {
        features.name: colour(number) for number, features in enumerate(task_feature_sets(stream))
    }
