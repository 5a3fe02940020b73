"""Measures how well a learner tells test rows of later classes from those of seen classes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_store._util.devices import to_host
from stream_store._util.errors import StreamStoreError
from stream_store._util.seeding import Indices
from stream_store.evaluation.predictions import Observer, TaskGroup, best_log_odds
from stream_store.evaluation.scores import Value
from stream_store.evaluation.seen_classes import SeenClasses


class NoveltyTest:
    """Collects a novelty value for every test row, after one task.

    The value comes from the learner's own `novelty(x)`, if it has that method. Otherwise rows are
    ranked by how low their highest softmax probability among the seen classes is.
    """

    def __init__(self, learner: Any, seen: SeenClasses) -> None:
        self._own_novelty, self._seen = getattr(learner, "novelty", None), seen
        self._values: list[NDArray[np.float64]] = []
        self._is_seen: list[NDArray[np.bool_]] = []

    def observer(self, group: TaskGroup) -> Observer:
        """Returns the function that must receive the logits for all rows of a group."""
        y, seen_labels = group.labels(), self._seen.labels()
        self._is_seen.append(self._seen.counted_rows(group.tasks[0], y))
        self._values.append(values := np.zeros(len(y)))
        if callable(self._own_novelty):
            for rows, x in group.blocks(np.ones(len(y), bool)):
                own = np.asarray(to_host(self._own_novelty(x)), np.float64)
                if own.shape != rows.shape or np.isnan(own).any():
                    raise StreamStoreError("a learner's `novelty` must give a number for each row.")
                values[rows] = own
            return lambda rows, logits: None

        def observe(rows: Indices, logits: NDArray[Any]) -> None:
            values[rows] = -best_log_odds(logits[:, seen_labels])

        return observe

    def roc_area(self) -> Value:
        """Returns the area under the ROC curve, or None unless there are rows of both kinds."""
        values, is_seen = np.concatenate(self._values), np.concatenate(self._is_seen)
        seen, later = np.sort(values[is_seen]), values[~is_seen]
        if not len(seen) or not len(later):
            return None
        wins = seen.searchsorted(later, "left") + seen.searchsorted(later, "right")
        return float(wins.mean() / (2 * len(seen)))
