"""How well a stream's tasks can be told apart from their inputs alone."""

import itertools
from typing import TypedDict

import numpy as np
from numpy.typing import NDArray

from stream_store.detectors.contexts import floored
from stream_store.store.reader import Features
from stream_store.streams.stream import Stream
from stream_store.streams.task import Task

MAX_TASKS = 40
FITTED_ROWS, CORRELATED_ROWS, TESTED_ROWS, BATCH_ROWS = 10_000, 512, 128, 64  # of each task
MIN_ROWS = 4
DIRECTIONS = 16  # of correlation, for each task


class Chances(TypedDict):
    """The mean probability of the right task, from one row and from a batch of up to 64.

    Counting the likeliest task instead would make much of differences that are mere rounding.
    """

    row: float
    batch: float


class TaskCue(TypedDict):
    """A Gaussian is fitted to each task's training inputs, and is asked about held-out ones."""

    tasks: int
    chance: float
    by_columns: Chances  # from each column's mean and variance
    by_correlations: Chances  # from those, and the strongest correlations


def task_cue(stream: Stream) -> TaskCue | None:
    """Of the first tasks that differ. None unless two have enough training and held-out rows."""
    distinct = {task.name: task for task in itertools.islice(stream, 10 * MAX_TASKS)}
    tasks = [t for t in distinct.values() if min(len(t.train), len(t.test)) >= MIN_ROWS]
    tasks = tasks[:MAX_TASKS]
    if len(tasks) < 2:
        return None
    held_out = [_flat(task.test.sample(TESTED_ROWS)[0]) for task in tasks]
    rows = np.concatenate(held_out)
    densities = np.stack([_log_densities(task, rows) for task in tasks], -1)
    edges = np.cumsum([len(each) for each in held_out])[:-1]
    by_columns, by_correlations = (_chances(np.split(each, edges)) for each in densities)
    return TaskCue(
        tasks=len(tasks),
        chance=1 / len(tasks),
        by_columns=by_columns,
        by_correlations=by_correlations,
    )


def cue_sentence(cue: TaskCue) -> str:
    """What the command and the report say of it."""
    columns, correlations = cue["by_columns"], cue["by_correlations"]
    return (
        f"Without labels, each column's mean and variance give the right one of {cue['tasks']} "
        f"tasks a probability of {columns['row']:.0%} from a test row, and {columns['batch']:.0%} "
        f"from a batch. With correlations too: {correlations['row']:.0%} and "
        f"{correlations['batch']:.0%}. Chance is {cue['chance']:.1%}."
    )


def _flat(x: Features) -> Features:
    return x.reshape(len(x), -1)


def _log_densities(task: Task, rows: Features) -> NDArray[np.float64]:
    """(2, rows): under a diagonal Gaussian, and under probabilistic PCA of what that leaves."""
    from sklearn.utils.extmath import randomized_svd

    x = _flat(task.train.sample(FITTED_ROWS)[0])
    mean, deviation = (
        x.mean(0, np.float64).astype(np.float32),
        np.sqrt(floored(x.var(0, np.float64))).astype(np.float32),
    )
    x = x[:: -(-len(x) // CORRELATED_ROWS)]
    own, z = (x - mean) / deviation, (rows - mean) / deviation
    squares, volume = (z * z).sum(1, np.float64), 2 * np.log(deviation).sum(dtype=np.float64)

    count = min(DIRECTIONS, len(x) // 4, x.shape[1] - 1)
    if not count:
        return -np.stack([squares + volume] * 2) / 2
    _, values, directions = randomized_svd(own, count, n_iter=2, random_state=0)
    variances, others = values.astype(np.float64) ** 2 / len(x), x.shape[1] - count
    noise = max((own.var(0).sum() - variances.sum()) / others, 0.01)
    variances, along = np.maximum(variances, noise), (z @ directions.T) ** 2
    correlated = (squares - along.sum(1)) / noise + along @ (1 / variances)
    correlated += np.log(variances).sum() + others * np.log(noise)
    return -np.stack([squares + volume, correlated + volume]) / 2


def _chances(by_task: list[NDArray[np.float64]]) -> Chances:
    """Means over tasks, from each one's (rows, tasks) log densities."""
    from scipy.special import softmax

    rows, batches = [], []
    for number, own in enumerate(by_task):
        rows.append(softmax(own, 1)[:, number].mean())
        parts = np.array_split(own, -(-len(own) // BATCH_ROWS))
        batches.append(np.mean([softmax(part.sum(0))[number] for part in parts]))
    return Chances(row=float(np.mean(rows)), batch=float(np.mean(batches)))
