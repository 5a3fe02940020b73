"""The AUC of class scores, as the Stream paper measures it."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

KEPT_VALUES = 1 << 26  # 512 MB
CACHED_VALUES = 1 << 17  # worked on at once, so that they stay in the processor's cache

Doubles = NDArray[np.float64]


def auc(scores: NDArray[Any], y: NDArray[Any]) -> float | None:
    """Hand and Till's one-against-one AUC of the softmax, over the classes that `y` has.

    scikit-learn's takes a call for each pair of classes, and refuses absent ones.
    """
    counter = BlockwiseAuc(y)
    counter.add(scores)
    return counter.value(lambda: [scores])


class BlockwiseAuc:
    """The same, from scores that come in blocks of rows.

    A class's rows are compared with all the others in that class's column, so every score is needed
    once every row has been seen. If they are too many to keep, they are asked for a second time.
    """

    def __init__(self, y: NDArray[Any]) -> None:
        self._classes, self._places, self._sizes = np.unique(
            y, return_inverse=True, return_counts=True
        )
        self._own = np.empty(len(y))  # each row's value in its own class's column
        fits = len(self._classes) * len(y) <= KEPT_VALUES
        self._columns = np.empty((len(self._classes), len(y))) if fits else None
        self._added = 0

    def add(self, scores: NDArray[Any]) -> None:
        """Takes the next rows' scores, for every class of the stream."""
        if len(self._classes) < 2:
            return
        rows = slice(self._added, self._added + len(scores))
        columns = self._ranked(scores, None if self._columns is None else self._columns[:, rows])
        self._own[rows] = columns[self._places[rows], np.arange(len(scores))]
        self._added = rows.stop

    def value(self, again: Callable[[], Iterable[NDArray[Any]]]) -> float | None:
        """The AUC, once. `again` gives the same blocks a second time, and is seldom called."""
        count = len(self._classes)
        if count < 2:
            return None
        by_class = self._own[np.lexsort((self._own, self._places))]
        own = np.split(by_class, np.cumsum(self._sizes)[:-1])
        weights = 1 / self._sizes[self._places]  # every class counts the same
        lost, done = 0.0, 0
        for columns in map(self._ranked, again()) if self._columns is None else [self._columns]:
            rows = columns.shape[1]
            lost += _lost(own, columns, weights[done : done + rows])
            done += rows
        lost -= count / 2  # each class also met itself, and lost half
        return float(np.clip(round(1 - lost / (count * (count - 1)), 14), 0, 1))

    def _ranked(self, scores: NDArray[Any], columns: Doubles | None = None) -> Doubles:
        """The values to rank by, with each class's in one piece of memory."""
        if columns is None:
            columns = np.empty((len(self._classes), len(scores)))
        wanted = slice(None) if len(self._classes) == scores.shape[1] else self._classes
        step = max(CACHED_VALUES // scores.shape[1], 16)
        for start in range(0, len(scores), step):
            rows = slice(start, start + step)
            columns[:, rows] = _ranking_values(scores[rows])[:, wanted].T
        return columns


def _lost(own: list[Doubles], columns: Doubles, weights: Doubles) -> float:
    """Over classes and weighted rows, the share of the class's own values that the row beats.

    A tie counts half. `own` is sorted, and `columns` may be left so.
    """
    total = 0.0
    if weights.min() == weights.max():  # then sorting is several times as quick as searching
        columns.sort(axis=1)
        for values, column in zip(own, columns, strict=True):
            places = column.searchsorted(values, "left") + column.searchsorted(values, "right")
            total += len(column) - places.sum() / (2 * len(values))
        return total * weights[0]
    for values, column in zip(own, columns, strict=True):
        rows = np.flatnonzero(column >= values[0])  # few, unless the learner is near chance
        rivals = column[rows]
        places = values.searchsorted(rivals, "left") + values.searchsorted(rivals, "right")
        total += places @ weights[rows] / (2 * len(values))
    return total


def _ranking_values(scores: NDArray[Any]) -> Doubles:
    """They rank as the softmax does, but never round to a tie at 0 or 1.

    That is the logarithm of a probability up to a half, and above it the logarithm of its odds.
    """
    scores = np.array(scores, np.float64)
    rows, best = np.arange(len(scores)), scores.argmax(1)
    scores[np.isneginf(scores[rows, best])] = 0
    scores -= scores[rows, best, None]
    scores[rows, best] = -np.inf
    second = scores.max(1)
    weights = scores - np.where(np.isneginf(second), 0, second)[:, None]
    np.exp(np.maximum(weights, -100, out=weights), out=weights)  # underflow is slow
    others = second + np.log(weights.sum(1))  # the log of their weight, where the best has 1
    scores[rows, best] = 0
    scores -= np.logaddexp(0, others)[:, None]
    scores[rows, best] = np.where(others < 0, -others, scores[rows, best])
    return scores
