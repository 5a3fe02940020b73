"""Accuracy on the classes seen so far, and the class-incremental metrics that follow from it.

A test on the classes seen so far uses only their test rows. If tasks share labels, as domains and
permutations do, it uses the rows of the tasks so far. For `base_accuracy` and `new_accuracy`, the
learner chooses among all classes.

A checkpoint is a test of every task. A class-incremental stream of up to 1,000 tasks has one after
each task. Any other stream has up to `checkpoints` of them, evenly spread, but a task and the next
one are always tested. With fewer checkpoints than tasks, incremental accuracy and its forgetting
are `null`.

As in Si-Blurry, anytime tests come every 1,000 training rows of a class-incremental stream, after
the call of `learn` that reaches that count. The interval grows in thousands so that there are at
most `checkpoints` tests, and a stream of under 5,000 rows is tested ten times. A run records the
interval in `anytime`. `--test-every N` sets it for any stream. With `--whole-tasks` there are no
anytime tests.
"""

import math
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

ANYTIME_ROWS = 1000  # The training rows between two anytime tests, as in the Si-Blurry paper.
MIN_ANYTIME_TESTS = 5


class Tally(NamedTuple):
    """The number of correct predictions among a number of rows."""

    correct: int
    rows: int

    @property
    def accuracy(self) -> Value:
        """The share of correct predictions, or None if there are no rows."""
        return self.correct / self.rows if self.rows else None


def tally_by_task(
    correct: NDArray[np.bool_], counted: NDArray[np.bool_], task_sizes: Indices
) -> list[Tally]:
    """Returns a tally of the `counted` rows for each task, given the tasks' concatenated rows."""
    tasks = np.repeat(np.arange(len(task_sizes)), task_sizes)
    hits = np.bincount(tasks[correct & counted], minlength=len(task_sizes))
    rows = np.bincount(tasks[counted], minlength=len(task_sizes))
    return list(map(Tally, hits.tolist(), rows.tolist()))


def pooled_accuracy(tallies: Iterable[Tally]) -> Value:
    """Returns the accuracy over the rows of all tallies together."""
    tallies = list(tallies)
    return Tally(sum(t.correct for t in tallies), sum(t.rows for t in tallies)).accuracy


def best_among(classes: Indices, scores: NDArray[Any], best: Indices) -> Indices:
    """Returns each row's best class when only the sorted `classes` are allowed.

    `best` is each row's best class overall. Most of those are allowed and need no new search.
    """
    allowed = np.zeros(scores.shape[1], bool)
    allowed[classes] = True
    labels, rows = best.copy(), np.flatnonzero(~allowed[best])
    labels[rows] = classes[scores[np.ix_(rows, classes)].argmax(1)]
    return labels


def label_space(stream: Stream, task: Task) -> object:
    """Returns a key that is equal for two tasks if a label means the same class in both.

    A class in another domain, or under another transform, counts as another class.
    """
    # In Si-Blurry, a class may be trained on before the task that has its test rows.
    return (task.dataset, task.transform) if stream.class_incremental else task.name


class SeenClasses:
    """Tracks the classes that have been trained on, and which test rows count because of that."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._is_seen = np.zeros(stream.num_classes, bool)
        self._seen_by_space: dict[object, set[int]] = {}
        self._finished_tasks: set[str] = set()

    def add(self, task: Task, labels: Any) -> None:
        """Records labels that were learnt in a task."""
        self._is_seen[labels] = True
        seen = self._seen_by_space.setdefault(label_space(self._stream, task), set())
        seen.update(np.unique(labels).tolist())

    def finish(self, task: Task) -> None:
        """Records the end of a task.

        All its test rows count from now on, even those of a class that it did not train on. The
        exception is a class-incremental stream, where a later task may have that class.
        """
        self.add(task, task.classes)
        if not self._stream.class_incremental:
            self._finished_tasks.add(task.name)

    def counted_rows(self, task: Task, y: Indices) -> NDArray[np.bool_]:
        """Returns which of a task's test rows, with the labels `y`, belong to a seen class."""
        if task.name in self._finished_tasks:
            return np.ones(len(y), bool)
        return np.isin(y, list(self._seen_by_space.get(label_space(self._stream, task), ())))

    def may_count(self, task: Task) -> bool:
        """Returns False if none of a task's test rows can count, so they need not be read."""
        return label_space(self._stream, task) in self._seen_by_space

    def labels(self) -> Indices:
        """Returns the seen labels, in ascending order."""
        return np.flatnonzero(self._is_seen)


class IncrementalAccuracy:
    """Records the seen-class accuracy after each task, and each task's best and latest accuracy.

    Attributes:
        after_each_task: The accuracy after each task, or None where it was not tested.
    """

    def __init__(self, task_count: int) -> None:
        self.after_each_task: list[Value] = [None] * task_count
        self._best: dict[str, float] = {}
        self._latest: dict[str, float] = {}
        self._learnt_tasks: list[str] = []

    def add(self, task: Task, tallies: Mapping[str, Tally]) -> None:
        """Records the test that followed `task`. The tallies are keyed by task name."""
        self.after_each_task[task.index] = pooled_accuracy(tallies.values())
        self._learnt_tasks.append(task.name)
        for name in dict.fromkeys(self._learnt_tasks):
            if name in tallies and (accuracy := tallies[name].accuracy) is not None:
                self._latest[name] = accuracy
                self._best[name] = max(self._best.get(name, 0), accuracy)

    def metrics(self) -> dict[str, Any]:
        """Returns the metrics. The two means are defined only if every task was tested."""
        complete = len(self._learnt_tasks) == len(self.after_each_task)
        earlier = [name for name in self._learnt_tasks[:-1] if name in self._best]
        drops = [self._best[name] - self._latest[name] for name in earlier]
        return {
            "seen_accuracy": self.after_each_task,
            "incremental_accuracy": metrics.mean(self.after_each_task) if complete else None,
            "accuracy_forgetting": metrics.mean(drops) if complete else None,
        }


def anytime_interval(stream: Stream, total_rows: int, options: RunOptions) -> int:
    """Returns the number of training rows between two anytime tests, or 0 if there are none."""
    if options.test_every is not None:
        if options.test_every > total_rows:
            raise StreamStoreError(
                f"test_every is {options.test_every:,}, but the stream gives only {total_rows:,} "
                "rows."
            )
        return options.test_every
    if options.whole_tasks or not stream.class_incremental:
        return 0
    if total_rows < MIN_ANYTIME_TESTS * ANYTIME_ROWS:
        return max(total_rows // 10, 1)
    return ANYTIME_ROWS * math.ceil(total_rows // ANYTIME_ROWS / options.checkpoints)
