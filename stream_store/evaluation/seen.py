"""Accuracy on the classes seen so far, and the scores that the field makes of it."""

from collections.abc import Iterable, Mapping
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

    @property
    def accuracy(self) -> Value:
        """None if there were no rows."""
        return self.right / self.rows if self.rows else None

    @classmethod
    def by_task(
        cls, right: NDArray[np.bool_], counted: NDArray[np.bool_], sizes: Indices
    ) -> list["Tally"]:
        """Of the rows that are `counted`, in tasks of those sizes that lie end to end."""
        tasks = np.repeat(np.arange(len(sizes)), sizes)
        hits = np.bincount(tasks[right & counted], minlength=len(sizes))
        rows = np.bincount(tasks[counted], minlength=len(sizes))
        return list(map(cls, hits.tolist(), rows.tolist()))


def accuracy_of(tallies: Iterable[Tally]) -> Value:
    """Over all their rows together."""
    return Tally(*map(sum, zip((0, 0), *tallies, strict=True))).accuracy


def guesses_among(classes: Indices, scores: NDArray[Any], best: Indices) -> Indices:
    """The learner's answers when it may choose only among those sorted classes.

    `best` are its answers among all classes, most of which can stand.
    """
    allowed = np.zeros(scores.shape[1], bool)
    allowed[classes] = True
    guesses, rows = best.copy(), np.flatnonzero(~allowed[best])
    guesses[rows] = classes[scores[np.ix_(rows, classes)].argmax(1)]
    return guesses


class SeenClasses:
    """Which test rows count, and which classes the learner may answer with.

    A class of a later domain, or under a later transform, has not been seen, though its label has.
    """

    def __init__(self, stream: Stream) -> None:
        self._class_incremental = stream.class_incremental
        self._labels = np.zeros(stream.num_classes, bool)
        self._by_kind: dict[object, set[int]] = {}
        self._finished: set[str] = set()

    def add(self, task: Task, labels: Any) -> None:
        """Notes labels that were learnt in that task."""
        self._labels[labels] = True
        self._by_kind.setdefault(self.kind(task), set()).update(np.unique(labels).tolist())

    def finish(self, task: Task) -> None:
        """From now on all of its test rows count, even of a class that it did not train on."""
        self.add(task, task.classes)
        if not self._class_incremental:  # Si-Blurry may move all of a class's rows to later tasks
            self._finished.add(task.name)

    def counted(self, task: Task, y: Indices) -> NDArray[np.bool_]:
        """Which of a task's test rows, with those labels, are of a class that has been seen."""
        if task.name in self._finished:
            return np.ones(len(y), bool)
        return np.isin(y, list(self._by_kind.get(self.kind(task), ())))

    def reaches(self, task: Task) -> bool:
        """False if none of the task's rows can count, which saves reading them."""
        return self.kind(task) in self._by_kind

    def labels(self) -> Indices:
        """Those that the learner may answer with."""
        return np.flatnonzero(self._labels)

    def kind(self, task: Task) -> object:
        """Equal for tasks in which a label means the same class."""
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
