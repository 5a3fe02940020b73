"""Keeps the prediction for every row of a run's last test, and summarises the mistakes."""

import heapq
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from typing_extensions import TypedDict

from stream_store._util.seeding import Indices
from stream_store.evaluation.label_names import LabelNames
from stream_store.evaluation.predictions import Observer, TaskGroup, best_log_odds
from stream_store.streams.stream import Stream
from stream_store.streams.task import Task

MAX_LISTED = 20  # A run stores this many confused pairs, and this many mistakes.


class Mistake(TypedDict):
    """A row that was classified wrongly. `features` is the name of its feature set."""

    features: str
    row_id: int
    source: str
    label: str
    prediction: str
    confidence: float


class Mistakes(TypedDict):
    """What a learner got wrong in its last test."""

    by_class: list[list[str | int]]  # A class, its correct rows, and all its rows.
    confused_pairs: list[list[str | int]]  # A class, the class predicted for it, and how often.
    most_confident: list[Mistake]


class _TaskPredictions(NamedTuple):
    task: Task
    labels: Indices
    predicted: Indices
    log_odds: NDArray[np.float64]  # Unlike probabilities, these do not round to a tie at 1.


class FinalPredictions:
    """The best class of each test or validation row, and the learner's confidence in it."""

    def __init__(self, stream: Stream, split: str) -> None:
        self._names, self._split = LabelNames(stream), split
        self._by_task: dict[str, _TaskPredictions] = {}

    def observer(self, group: TaskGroup) -> Observer:
        """Returns the function that must receive the logits for all rows of a group."""
        y = group.labels()
        predicted, log_odds = np.zeros(len(y), np.int64), np.zeros(len(y))
        starts = np.cumsum(group.sizes)[:-1]
        views = (np.split(values, starts) for values in (y, predicted, log_odds))
        for task, *values in zip(group.tasks, *views, strict=True):
            self._by_task[task.name] = _TaskPredictions(task, *values)

        def observe(rows: Indices, logits: NDArray[Any]) -> None:
            predicted[rows], log_odds[rows] = logits.argmax(1), best_log_odds(logits)

        return observe

    def rows(self) -> Iterator[tuple[str, str, str, float, str]]:
        """Yields the source, the label, the prediction, the confidence and the task of each row."""
        for task, labels, predicted, log_odds in self._by_task.values():
            yield from zip(
                getattr(task, self._split).sources(),
                self._named(task, labels),
                self._named(task, predicted),
                _probabilities(log_odds).tolist(),
                [task.name] * len(labels),
                strict=True,
            )

    def mistakes(self) -> Mistakes:
        """Returns the accuracy of each class, and the most frequent and most confident mistakes."""
        rows: Counter[str] = Counter()
        pairs: Counter[tuple[str, str]] = Counter()
        candidates: list[tuple[float, _TaskPredictions, int]] = []
        for each in self._by_task.values():
            wrong = np.flatnonzero(each.labels != each.predicted)
            rows.update(self._named(each.task, each.labels))
            names = (self._named(each.task, y[wrong]) for y in (each.labels, each.predicted))
            pairs.update(zip(*names, strict=True))
            surest = wrong[np.argsort(-each.log_odds[wrong], kind="stable")[:MAX_LISTED]]
            candidates += [(each.log_odds[row], each, row) for row in surest.tolist()]
        correct = rows.copy()
        for (label, _), count in pairs.items():
            correct[label] -= count
        listed = heapq.nlargest(MAX_LISTED, candidates, key=lambda candidate: candidate[0])
        return {
            "by_class": [[name, correct[name], count] for name, count in rows.items()],
            "confused_pairs": [[*pair, count] for pair, count in pairs.most_common(MAX_LISTED)],
            "most_confident": [self._describe(each, row) for _, each, row in listed],
        }

    def _describe(self, predictions: _TaskPredictions, row: int) -> Mistake:
        task, labels, predicted, log_odds = predictions
        split = getattr(task, self._split)
        label, prediction = self._named(task, np.array([labels[row], predicted[row]]))
        return {
            "features": task.dataset,
            "row_id": int(split.row_ids()[row]),
            "source": split.sources()[row],
            "label": label,
            "prediction": prediction,
            "confidence": float(_probabilities(log_odds[row])),
        }

    def _named(self, task: Task, labels: Indices) -> list[str]:
        names = self._names.of(task)
        return [names.get(label) or f"label {label}" for label in labels.tolist()]


def _probabilities(log_odds: Any) -> Any:
    return np.exp(-np.logaddexp(0, -log_odds))
