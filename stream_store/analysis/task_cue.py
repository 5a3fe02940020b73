"""How well a stream's tasks can be told apart from their inputs alone.

A Gaussian is fitted to the training rows of each of the first 40 tasks, first with only each
column's mean and variance, and then also with the 16 strongest directions of correlation. The
result is the mean probability that they give to the right task, for one test row and for a batch of
64. All tasks of a set share its test rows, so if the tasks cannot be told apart, the value for a
batch may be far above or below chance.
"""

import itertools
import math
from typing import TypedDict

import numpy as np
from numpy.typing import NDArray

from stream_store.detectors.contexts import add_variance_floor
from stream_store.store.reader import Features
from stream_store.streams.stream import Stream
from stream_store.streams.task import Task

MAX_TASKS = 40
# These numbers of rows are taken from each task.
FITTED_ROWS = 10_000
PCA_ROWS = 512
TESTED_ROWS = 128
BATCH_ROWS = 64
MIN_ROWS = 4
PCA_COMPONENTS = 16


class Chances(TypedDict):
    """The mean probability of the correct task, given one row or a batch of up to 64.

    The accuracy of the most likely task is not used, because it would magnify rounding errors.
    """

    row: float
    batch: float


class TaskCue(TypedDict):
    """How well a Gaussian fitted to each task's training inputs identifies held-out inputs."""

    tasks: int
    chance: float
    by_columns: Chances  # This uses each column's mean and variance.
    by_correlations: Chances  # This also uses the strongest correlations.


def task_cue(stream: Stream) -> TaskCue | None:
    """Measures the first distinct tasks. Returns None unless two of them have enough rows."""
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
    """Returns the sentences with which the command and the report describe the result."""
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
    """Returns the log densities of `rows` under two models of a task, as a (2, rows) array.

    The first is a diagonal Gaussian. The second adds probabilistic PCA of the standardised rows.
    """
    from sklearn.utils.extmath import randomized_svd

    x = _flat(task.train.sample(FITTED_ROWS)[0])
    mean = x.mean(0, np.float64).astype(np.float32)
    deviation = np.sqrt(add_variance_floor(x.var(0, np.float64))).astype(np.float32)
    x = x[:: math.ceil(len(x) / PCA_ROWS)]
    train_z, z = (x - mean) / deviation, (rows - mean) / deviation
    squares, log_determinant = (
        (z * z).sum(1, np.float64),
        2 * np.log(deviation).sum(dtype=np.float64),
    )

    count = min(PCA_COMPONENTS, len(x) // 4, x.shape[1] - 1)
    if not count:
        return -np.stack([squares + log_determinant] * 2) / 2
    _, values, directions = randomized_svd(train_z, count, n_iter=2, random_state=0)
    variances, others = values.astype(np.float64) ** 2 / len(x), x.shape[1] - count
    noise = max((train_z.var(0).sum() - variances.sum()) / others, 0.01)
    variances, projected = np.maximum(variances, noise), (z @ directions.T) ** 2
    correlated = (squares - projected.sum(1)) / noise + projected @ (1 / variances)
    correlated += np.log(variances).sum() + others * np.log(noise)
    return -np.stack([squares + log_determinant, correlated + log_determinant]) / 2


def _chances(by_task: list[NDArray[np.float64]]) -> Chances:
    """Averages over tasks, given a (rows, tasks) array of log densities for each task's rows."""
    from scipy.special import softmax

    rows, batches = [], []
    for number, densities in enumerate(by_task):
        rows.append(softmax(densities, 1)[:, number].mean())
        parts = np.array_split(densities, math.ceil(len(densities) / BATCH_ROWS))
        batches.append(np.mean([softmax(part.sum(0))[number] for part in parts]))
    return Chances(row=float(np.mean(rows)), batch=float(np.mean(batches)))
