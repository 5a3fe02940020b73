"""Scores of a learner. A value that is not defined is None, and means leave it out."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from stream_store.evaluation.scores import Value


def mean(values: Iterable[Value]) -> Value:
    """The mean of those that are defined."""
    known = [value for value in values if value is not None]
    return float(np.mean(known)) if known else None


def interval(values: Iterable[Value]) -> Value:
    """Half the width of the mean's 95% confidence interval, by Student's t."""
    from scipy.special import stdtrit

    known = [value for value in values if value is not None]
    if len(known) < 2:
        return None
    return float(stdtrit(len(known) - 1, 0.975) * np.std(known, ddof=1) / np.sqrt(len(known)))


def backward_transfer(learned: Sequence[Value], final: Sequence[Value]) -> Value:
    """The final score less the one just after learning, for every task but the last."""
    pairs = zip(learned[:-1], final, strict=False)
    return mean(end - own for own, end in pairs if own is not None and end is not None)


def forgetting(
    learned: Sequence[Value], checkpoints: Sequence[int], matrix: Sequence[Sequence[Value]]
) -> Value:
    """A task's best score between learning it and the last task, less its final one."""
    drops = []
    for task, (own, end) in enumerate(zip(learned[:-1], matrix[-1], strict=False)):
        rows = zip(checkpoints, matrix[:-1], strict=False)
        later = [row[task] or 0 for after, row in rows if after > task]
        if own is not None and end is not None:
            drops.append(max([own, *later]) - end)
    return mean(drops)


def dispersion(thresholds: Sequence[float]) -> Value:
    """The variance-to-mean ratio (VMR)."""
    size = abs(float(np.mean(thresholds)))
    return float(np.var(thresholds, ddof=1) / size) if len(thresholds) > 1 and size else None


def relative_time(runs: Sequence[Any], references: Sequence[Any]) -> Value:
    """Training time over that of the reference runs on the same streams."""
    seconds = {run["fingerprint"]: run["seconds"]["learning"] for run in references}
    paired = [run for run in runs if run["fingerprint"] in seconds]
    if not paired:
        return None
    own = sum(run["seconds"]["learning"] for run in paired)
    return own / sum(seconds[run["fingerprint"]] for run in paired)
