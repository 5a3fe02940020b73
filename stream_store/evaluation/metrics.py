"""Formulas for metrics. A value that is not defined is None, and is left out of means."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from stream_store.evaluation.scores import Value


def mean(values: Iterable[Value]) -> Value:
    """Returns the mean of the values that are not None, or None if there are none."""
    known = [value for value in values if value is not None]
    return float(np.mean(known)) if known else None


def interval(values: Iterable[Value]) -> Value:
    """Returns half the width of the mean's 95% confidence interval, by Student's t."""
    from scipy.special import stdtrit

    known = [value for value in values if value is not None]
    if len(known) < 2:
        return None
    return float(stdtrit(len(known) - 1, 0.975) * np.std(known, ddof=1) / np.sqrt(len(known)))


def backward_transfer(learned: Sequence[Value], final: Sequence[Value]) -> Value:
    """Returns the mean change of a task's score between learning it and the end of the stream.

    The last task is left out.
    """
    pairs = zip(learned[:-1], final, strict=False)
    return mean(end - start for start, end in pairs if start is not None and end is not None)


def forgetting(
    learned: Sequence[Value], checkpoints: Sequence[int], matrix: Sequence[Sequence[Value]]
) -> Value:
    """Returns the mean drop from a task's best earlier score to its final score.

    Args:
        learned: Each task's score right after it was learnt. The last task is left out.
        checkpoints: The tasks after which all tasks were tested.
        matrix: A row for each checkpoint, with every task's score.
    """
    drops = []
    for task, (start, end) in enumerate(zip(learned[:-1], matrix[-1], strict=False)):
        rows = zip(checkpoints, matrix[:-1], strict=False)
        later = [row[task] or 0 for checkpoint, row in rows if checkpoint > task]
        if start is not None and end is not None:
            drops.append(max([start, *later]) - end)
    return mean(drops)


def dispersion(thresholds: Sequence[float]) -> Value:
    """Returns the variance-to-mean ratio (VMR) of some thresholds."""
    size = abs(float(np.mean(thresholds)))
    return float(np.var(thresholds, ddof=1) / size) if len(thresholds) > 1 and size else None


def relative_time(runs: Sequence[Any], references: Sequence[Any]) -> Value:
    """Returns the runs' training time divided by that of reference runs on the same streams."""
    seconds = {run["fingerprint"]: run["seconds"]["learning"] for run in references}
    paired = [run for run in runs if run["fingerprint"] in seconds]
    if not paired:
        return None
    total = sum(run["seconds"]["learning"] for run in paired)
    return total / sum(seconds[run["fingerprint"]] for run in paired)
