"""Names the statistics that detectors can read, and computes those that need no network.

These are available with any learner:

- `loss`, `energy` and `rows` are numbers, and `uncertainty` has a value for each class.
- `input-mean` and `input-variance` have a value for each column. Maps are first averaged to 4x4.

These need a built-in network:

- `gradient-mean`, `gradient-norm`, `fisher-mean`, `fisher-norm`, `feature-mean`, `feature-norm` and
  `feature-mean-norm` have a value for each layer.
- `input-gradient-mean`, `penultimate-gradient-mean` and `penultimate-feature-mean` have a value for
  each column or channel.
- `penultimate-gradient` and `penultimate-feature` are not reduced, and cover a batch's first 8
  rows.
"""

from collections.abc import Iterable
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from stream_store._util.errors import StreamStoreError, unknown_choice
from stream_store._util.pooling import pooled
from stream_store.detectors.contexts import Moments

SCALARS = ("loss", "energy")
FROM_SCORES = (*SCALARS, "uncertainty")
# These keep a value for each row and each unit of the layer, instead of a mean or a norm.
UNREDUCED = ("penultimate-gradient", "penultimate-feature")
NAMES = (  # These are the meta-statistics of the Stream paper's Table 15.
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
FROM_INPUT = ("input-mean", "input-variance", "rows")  # These are not in the paper.
KNOWN = (*NAMES, *FROM_INPUT)
MIN_RELATIVE_LOGIT = -80.0  # Relative to the highest logit. It keeps an unseen class's loss finite.


class Statistics(dict[str, Any]):
    """One batch's statistics by name, as a detector's `update` receives them.

    It is a dict, and is constructed like one. "loss", "energy" and "rows" are numbers, and the
    others are vectors. Only the statistics in the detector's `statistics` attribute are computed.
    Looking up any other raises a `StreamStoreError`.
    """

    def __missing__(self, name: str) -> NoReturn:
        check_statistic_names([name])
        raise StreamStoreError(
            f"{name!r} was not computed. List it in the detector's `statistics` attribute."
        )


def check_statistic_names(names: str | Iterable[str]) -> tuple[str, ...]:
    """Returns one or more names of statistics as a tuple, or raises an error for an unknown one."""
    listed = (names,) if isinstance(names, str) else tuple(names)
    for name in listed:
        if name not in KNOWN:
            raise StreamStoreError(unknown_choice("statistic", name, KNOWN))
    return listed


def statistics_read_by(detector: object) -> tuple[str, ...]:
    """Returns the names of the statistics that a detector reads, by default those of the logits."""
    return check_statistic_names(getattr(detector, "statistics", FROM_SCORES))


def logit_statistics(scores: NDArray[Any], y: NDArray[Any], names: Iterable[str]) -> Statistics:
    """Returns the requested statistics of the logits, as means over the rows.

    They are the loss, the energy and the uncertainty, which is each class's term of the entropy.
    """
    statistics = Statistics()
    requested = [name for name in names if name in FROM_SCORES]
    if not requested:
        return statistics
    highest = scores.max(1, keepdims=True)
    shifted = np.maximum(scores - highest, MIN_RELATIVE_LOGIT)
    log_total = np.log(np.exp(shifted).sum(1, keepdims=True))
    log_p = shifted - log_total
    if "loss" in requested:
        statistics["loss"] = float(-log_p[np.arange(len(y)), y].mean())
    if "energy" in requested:
        statistics["energy"] = float(-(highest + log_total).mean())
    if "uncertainty" in requested:
        statistics["uncertainty"] = -(np.exp(log_p) * log_p).mean(0)
    return statistics


def input_statistics(x: NDArray[Any], names: Iterable[str]) -> Statistics:
    """Returns the requested statistics of the inputs. Maps are first average-pooled to 4x4."""
    requested = [name for name in names if name in FROM_INPUT]
    if not requested:
        return Statistics()
    moments = Moments.of(pooled(x).reshape(len(x), -1))
    values = {"input-mean": moments.mean, "input-variance": moments.variance, "rows": moments.rows}
    return Statistics({name: values[name] for name in requested})
