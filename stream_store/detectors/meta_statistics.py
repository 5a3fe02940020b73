"""The meta-statistics of the Stream paper's Table 15, and three of the input: their names, and
those that need no network.
"""

from collections.abc import Iterable
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from stream_store._util.errors import StreamStoreError, unknown
from stream_store._util.pooling import pooled

SCALARS = ("loss", "energy")
FROM_SCORES = (*SCALARS, "uncertainty")
UNREDUCED = ("penultimate-gradient", "penultimate-feature")
NAMES = (
    *FROM_SCORES,
    "gradient-mean",
    "gradient-norm",
    "input-gradient-mean",
    "penultimate-gradient-mean",
    "fisher-mean",
    "fisher-norm",
    "feature-mean",
    "feature-norm",
    "feature-mean-norm",
    "penultimate-feature-mean",
    *UNREDUCED,
)
FROM_INPUT = ("input-mean", "input-variance", "rows")  # ours; NAMES are the paper's
KNOWN = (*NAMES, *FROM_INPUT)
LOWEST_SCORE = -80.0  # below the best; it keeps the loss of a class never seen finite


class Statistics(dict[str, Any]):
    """One batch's statistics by name, as a detector's `update` gets them.

    It is a dict, and is made like one. "loss", "energy" and "rows" are numbers; the others are
    vectors. Only those in the detector's `statistics` attribute are computed, and looking up
    another raises a `StreamStoreError` that says so.
    """

    def __missing__(self, name: str) -> NoReturn:
        checked_names([name])
        raise StreamStoreError(
            f"{name!r} was not computed. List it in the detector's `statistics` attribute."
        )


def checked_names(names: str | Iterable[str]) -> tuple[str, ...]:
    """One name or several as a tuple. An unknown statistic is refused."""
    listed = (names,) if isinstance(names, str) else tuple(names)
    for name in listed:
        if name not in KNOWN:
            raise StreamStoreError(unknown("statistic", name, KNOWN))
    return listed


def wanted_by(detector: object) -> tuple[str, ...]:
    """The statistics that a detector asks for; by default, those that logits give."""
    return checked_names(getattr(detector, "statistics", FROM_SCORES))


def from_scores(scores: NDArray[Any], y: NDArray[Any], names: Iterable[str]) -> Statistics:
    """Loss, energy and each class's share of the entropy, as means over the rows."""
    found = Statistics()
    wanted = [name for name in names if name in FROM_SCORES]
    if not wanted:
        return found
    best = scores.max(1, keepdims=True)
    shifted = np.maximum(scores - best, LOWEST_SCORE)
    total = np.log(np.exp(shifted).sum(1, keepdims=True))
    log_p = shifted - total
    if "loss" in wanted:
        found["loss"] = float(-log_p[np.arange(len(y)), y].mean())
    if "energy" in wanted:
        found["energy"] = float(-(best + total).mean())
    if "uncertainty" in wanted:
        found["uncertainty"] = -(np.exp(log_p) * log_p).mean(0)
    return found


def from_input(x: NDArray[Any], names: Iterable[str]) -> Statistics:
    """Each column's mean and variance, and the number of rows. Maps are first averaged to 4x4."""
    if not (wanted := [name for name in names if name in FROM_INPUT]):
        return Statistics()
    rows = pooled(x).reshape(len(x), -1)
    values = rows.mean(0, np.float64), rows.var(0, np.float64), len(rows)
    return Statistics({name: values[FROM_INPUT.index(name)] for name in wanted})
