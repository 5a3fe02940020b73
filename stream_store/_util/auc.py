"""The AUC of class scores, as the Stream paper measures it."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

KEPT_VALUES = 1 << 26  # 512 MB
CACHED_VALUES = 1 << 17  # This many values are processed at once, to stay in the CPU's cache.

Doubles = NDArray[np.float64]


def auc(scores: NDArray[Any], y: NDArray[Any]) -> float | None:
    """Returns Hand and Till's one-against-one AUC of the softmax, over the classes in `y`.

    scikit-learn's version makes one call for each pair of classes, and refuses absent classes.
    """
    counter = BlockwiseAuc(y)
    counter.add(scores)
    return counter.value(lambda: [scores])


class BlockwiseAuc:
    """Computes the same value as `auc`, from scores that arrive in blocks of rows.

    The rows of each class are compared with all other rows by their score for that class, so every
    score is needed at the end. If they are too many to keep, they are requested a second time.
    """

    def __init__(self, y: NDArray[Any]) -> None:
        self._classes, self._class_indices, self._sizes = np.unique(
            y, return_inverse=True, return_counts=True
        )
        self._true_values = np.empty(len(y))  # Each row's value for its true class.
        fits = len(self._classes) * len(y) <= KEPT_VALUES
        self._columns = np.empty((len(self._classes), len(y))) if fits else None
        self._added = 0

    def add(self, scores: NDArray[Any]) -> None:
        """Adds the scores of the next rows, with a column for every class of the stream."""
        if len(self._classes) < 2:
            return
        rows = slice(self._added, self._added + len(scores))
        columns = self._by_class(scores, None if self._columns is None else self._columns[:, rows])
        self._true_values[rows] = columns[self._class_indices[rows], np.arange(len(scores))]
        self._added = rows.stop

    def value(self, predict_again: Callable[[], Iterable[NDArray[Any]]]) -> float | None:
        """Returns the AUC, or None with fewer than two classes. It may be called only once.

        `predict_again` must return the same blocks again. It is called only if they were not kept.
        """
        count = len(self._classes)
        if count < 2:
            return None
        by_class = self._true_values[np.lexsort((self._true_values, self._class_indices))]
        true_values = np.split(by_class, np.cumsum(self._sizes)[:-1])
        weights = 1 / self._sizes[self._class_indices]  # Every class has equal weight.
        lost, done = 0.0, 0
        for columns in (
            map(self._by_class, predict_again()) if self._columns is None else [self._columns]
        ):
            rows = columns.shape[1]
            lost += _lost_comparisons(true_values, columns, weights[done : done + rows])
            done += rows
        lost -= count / 2  # Each class was also compared with itself, and lost half the time.
        return float(np.clip(round(1 - lost / (count * (count - 1)), 14), 0, 1))

    def _by_class(self, scores: NDArray[Any], columns: Doubles | None = None) -> Doubles:
        """Returns the values to rank by, as an array with one row for each class."""
        if columns is None:
            columns = np.empty((len(self._classes), len(scores)))
        wanted = slice(None) if len(self._classes) == scores.shape[1] else self._classes
        step = max(CACHED_VALUES // scores.shape[1], 16)
        for start in range(0, len(scores), step):
            rows = slice(start, start + step)
            columns[:, rows] = _ranking_values(scores[rows])[:, wanted].T
        return columns


def _lost_comparisons(true_values: list[Doubles], columns: Doubles, weights: Doubles) -> float:
    """Returns the weighted number of comparisons in which a class's own rows lose.

    For each class and row, it adds the row's weight times the fraction of the class's
    `true_values` that the row exceeds. A tie counts half. Each array of `true_values` must be
    sorted. `columns` may be sorted in place.
    """
    total = 0.0
    if weights.min() == weights.max():  # With equal weights, sorting is several times faster.
        columns.sort(axis=1)
        for values, column in zip(true_values, columns, strict=True):
            places = column.searchsorted(values, "left") + column.searchsorted(values, "right")
            total += len(column) - places.sum() / (2 * len(values))
        return total * weights[0]
    for values, column in zip(true_values, columns, strict=True):
        rows = np.flatnonzero(column >= values[0])  # These are few for a good learner.
        rivals = column[rows]
        places = values.searchsorted(rivals, "left") + values.searchsorted(rivals, "right")
        total += places @ weights[rows] / (2 * len(values))
    return total


def _ranking_values(scores: NDArray[Any]) -> Doubles:
    """Returns values that rank as the softmax does, but never round to a tie at 0 or 1.

    A value is the logarithm of the probability up to a half, and of the odds above that.
    """
    scores = np.array(scores, np.float64)
    rows, best = np.arange(len(scores)), scores.argmax(1)
    scores[np.isneginf(scores[rows, best])] = 0
    scores -= scores[rows, best, None]
    scores[rows, best] = -np.inf
    second = scores.max(1)
    weights = scores - np.where(np.isneginf(second), 0, second)[:, None]
    np.exp(np.maximum(weights, -100, out=weights), out=weights)  # Underflow is slow.
    others = second + np.log(weights.sum(1))  # Their log weight, if the best has weight 1.
    scores[rows, best] = 0
    scores -= np.logaddexp(0, others)[:, None]
    scores[rows, best] = np.where(others < 0, -others, scores[rows, best])
    return scores
