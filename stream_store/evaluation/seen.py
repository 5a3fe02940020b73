"""Accuracy on the classes seen so far, and the scores that the field makes of it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_store._util.errors import StreamStoreError
from stream_store._util.seeding import Indices
from stream_store.evaluation import metrics
from stream_store.evaluation.options import RunOptions
from stream_store.evaluation.scores import Value
from stream_store.streams.stream import Stream
from stream_store.streams.task import Task

ANYTIME_ROWS = 1000  # between tests, as in Si-Blurry
FEWEST_ANYTIME_TESTS = 5
MOST_TASKS = 1000  # testing every task so far after each one is quadratic


class Tally(NamedTuple):
    """How many rows were right, of how many."""

    right: int
    rows: int

    @classmethod
    def among(cls, classes: Any, scores: NDArray[Any], y: Indices) -> "Tally":
        """When the learner may choose only among those classes."""
        guesses = np.asarray(classes)[scores[:, classes].argmax(1)] if len(y) else y
        return cls(int((guesses == y).sum()), len(y))


def accuracy_of(tallies: Any) -> Value:
    """Over all their rows together."""
    right, rows = np.sum([(0, 0), *tallies], 0).tolist()
    return right / rows if rows else None


class SeenClasses:
    """Which test rows count, and which classes the learner may answer with.

    A class of a later domain, or under a later transform, has not been seen, though its label has.
    """

    def __init__(self, stream: Stream) -> None:
        self._class_incremental = stream.class_incremental
        self._labels = np.zeros(stream.num_classes, bool)
        self._by_setting: dict[object, set[int]] = {}
        self._finished: set[str] = set()

    def add(self, task: Task, labels: Any) -> None:
        """Notes labels that were learnt in that task."""
        self._labels[labels] = True
        self._by_setting.setdefault(self._setting(task), set()).update(np.unique(labels).tolist())

    def finish(self, task: Task) -> None:
        """From now on all of its test rows count, even of a class that it did not train on."""
        self.add(task, task.classes)
        if not self._class_incremental:  # Si-Blurry may move all of a class's rows to later tasks
            self._finished.add(task.name)

    def counted(self, task: Task, y: Indices) -> NDArray[np.bool_]:
        """Which of a task's test rows, with those labels, are of a class that has been seen."""
        if task.name in self._finished:
            return np.ones(len(y), bool)
        return np.isin(y, list(self._by_setting.get(self._setting(task), ())))

    def reaches(self, task: Task) -> bool:
        """False if none of the task's rows can count, which saves reading them."""
        return self._setting(task) in self._by_setting

    def tally(self, task: Task, scores: NDArray[Any], y: Indices) -> Tally:
        """From the learner's scores on a task's test rows."""
        counted = self.counted(task, y)
        return Tally.among(np.flatnonzero(self._labels), scores[counted], y[counted])

    def _setting(self, task: Task) -> object:
        # Si-Blurry's classes come before their home task, which has their test rows.
        return (task.dataset, task.transform) if self._class_incremental else task.name


class AfterEachTask:
    """The seen-class accuracy after each task, and each task's best and latest accuracy."""

    def __init__(self, tasks: int) -> None:
        self.accuracies: list[Value] = [None] * tasks
        self._tests = 0
        self._best: dict[str, float] = {}
        self._latest: dict[str, float] = {}
        self._learnt: list[str] = []

    def add(self, task: Task, by_name: Mapping[str, Tally]) -> None:
        """Notes the test that followed that task."""
        self.accuracies[task.index] = accuracy_of(by_name.values())
        self._tests += 1
        self._learnt.append(task.name)
        for name in dict.fromkeys(self._learnt):
            if name in by_name and by_name[name].rows:
                self._latest[name] = by_name[name].right / by_name[name].rows
                self._best[name] = max(self._best.get(name, 0), self._latest[name])

    def figures(self) -> dict[str, Any]:
        """A mean over only some of the tasks would not be the field's, so it is left undefined."""
        complete = self._tests == len(self.accuracies)
        earlier = [name for name in self._learnt[:-1] if name in self._best]
        drops = [self._best[name] - self._latest[name] for name in earlier]
        return {
            "seen_accuracy": self.accuracies,
            "incremental_accuracy": metrics.mean(self.accuracies) if complete else None,
            "accuracy_forgetting": metrics.mean(drops) if complete else None,
        }


def anytime_interval(stream: Stream, rows: int, options: RunOptions) -> int:
    """The training rows between the tests of `anytime_accuracy`, or 0 for no such tests."""
    if options.test_every is not None:
        if options.test_every > rows:
            raise StreamStoreError(
                f"test_every is {options.test_every:,}, but the stream gives only {rows:,} rows."
            )
        return options.test_every
    if options.whole_tasks or not stream.class_incremental:
        return 0
    if rows < FEWEST_ANYTIME_TESTS * ANYTIME_ROWS:
        return max(rows // 10, 1)
    return ANYTIME_ROWS * -(-(rows // ANYTIME_ROWS) // options.checkpoints)
