"""The AUC of class scores, as the Stream paper measures it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def auc(scores: NDArray[Any], y: NDArray[Any]) -> float | None:
    """Hand and Till's one-against-one AUC of the softmax, over the classes that `y` has.

    scikit-learn's takes a call for each pair of classes, and refuses absent ones.
    """
    classes, places, sizes = np.unique(y, return_inverse=True, return_counts=True)
    if len(classes) < 2:
        return None
    total = 0.0
    for place, odds in enumerate(_log_odds(scores)[:, classes].T):
        own = np.sort(odds[places == place])
        not_above = np.searchsorted(own, odds, "left") + np.searchsorted(own, odds, "right")
        beaten = np.bincount(places, 1 - not_above / (2 * len(own))) / sizes
        total += beaten.sum() - beaten[place]
    return float(total / (len(classes) * (len(classes) - 1)))


def _log_odds(scores: NDArray[Any]) -> NDArray[np.float64]:
    """They rank as the softmax does, but never round to a tie at 0 or 1."""
    scores = np.array(scores, np.float64)
    scores[np.isneginf(scores).all(1)] = 0
    rows, best = np.arange(len(scores)), scores.argmax(1)
    scores -= scores[rows, best, None]
    with np.errstate(divide="ignore", invalid="ignore"):
        weights = np.exp(scores)
        odds = scores - np.log(weights.sum(1, keepdims=True) - weights)
        scores[rows, best] = -np.inf
        odds[rows, best] = -np.logaddexp.reduce(scores, 1)
    return odds
