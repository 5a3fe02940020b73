"""The meta-statistics of the Stream paper's Table 15: their names, and those that scores give."""

from collections.abc import Iterable
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from stream_store._util.errors import StreamStoreError, unknown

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
LOWEST_SCORE = -80.0  # below the best; it keeps the loss of a class never seen finite


class Statistics(dict[str, Any]):
    """One batch's statistics by name, as a detector's `update` gets them.

    It is a dict, and is made like one. "loss" and "energy" are floats; the others are vectors. Only
    those in the detector's `statistics` attribute are computed, and looking up another raises a
    `StreamStoreError` that says so.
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
        if name not in NAMES:
            raise StreamStoreError(unknown("statistic", name, NAMES))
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
