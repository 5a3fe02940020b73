"""Tests a learner after each task, and works out the figures of the run."""

import functools
import time
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_store._util.auc import auc
from stream_store._util.errors import StreamStoreError
from stream_store.evaluation import metrics
from stream_store.evaluation.scores import Value
from stream_store.evaluation.seen import MOST_TASKS, AfterEachTask, SeenClasses, Tally, accuracy_of
from stream_store.learners import Learner
from stream_store.streams.stream import Stream
from stream_store.streams.task import Task
from stream_store.streams.task_split import TaskSplit

BLOCK_VALUES = 1 << 22


class TaskScore(NamedTuple):
    """A learner's scores on one task's rows."""

    auc: Value
    accuracy: Value
    rows: int
    seen: Tally  # its rows of the classes seen so far, choosing among those


def predicted(learner: Learner, x: NDArray[Any], num_classes: int) -> NDArray[np.float64]:
    """A learner's scores as logits, checked."""
    given = learner.predict(x)
    given = given.detach().cpu().double() if hasattr(given, "detach") else given
    name, wanted = type(learner).__name__, (len(x), num_classes)
    if np.shape(given) != wanted:
        raise StreamStoreError(
            f"{name}.predict must give a score for each row and class: shape {wanted}, not "
            f"{np.shape(given)}. A class not yet seen may score minus infinity."
        )
    scores = np.asarray(given, np.float64)
    if not (scores < np.inf).all():
        raise StreamStoreError(
            f"{name}.predict gave NaN or infinity. If training diverged, lower its learning rate."
        )
    if num_classes > 1 and (scores >= 0).all() and np.allclose(scores.sum(1), 1, atol=1e-3):
        with np.errstate(divide="ignore"):
            return np.log(scores)  # probabilities, which a second softmax would flatten
    return scores


def blocks(split: TaskSplit, stream: Stream) -> Any:
    """A split in batches of a size that suits testing."""
    return split.batches(max(BLOCK_VALUES // int(np.prod(stream.shape)), 1))


class Scoreboard:
    """After any task it tests that task and the next; at a checkpoint, all of them.

    In a class-incremental stream, it also tests the classes seen so far after every task.
    """

    def __init__(self, stream: Stream, split: str, checkpoints: int) -> None:
        self.seconds = 0.0
        self._stream, self._split = stream, split
        count = min(checkpoints, len(stream))
        self._checkpoints = [-(-len(stream) * (n + 1) // count) - 1 for n in range(count)]
        self._learned: list[TaskScore] = []
        self._ahead: list[Value] = [None]
        self._matrix: list[list[TaskScore]] = []
        self._pooled_auc: Value = None
        self._task_aware: dict[str, Tally] = {}
        self._after_each = AfterEachTask(len(stream))
        self.seen = SeenClasses(stream)

    @functools.cached_property
    def _distinct(self) -> list[Task]:
        """A task that comes again has the same rows."""
        return list({task.name: task for task in self._stream}.values())

    def seen_accuracy(self, learner: Learner) -> Value:
        """Tests the learner now, on the classes seen so far."""
        return accuracy_of(self._seen_tallies(learner, {}).values())

    def after(self, index: int, learner: Learner, isolated: bool) -> None:
        """Tests the learner, which has just finished that task."""
        finished, last = self._stream[index], index + 1 == len(self._stream)
        self.seen.finish(finished)
        whole = not isolated and index == self._checkpoints[len(self._matrix)]
        tasks = self._stream[:] if whole else self._stream[index : index + 2]
        by_name = {}
        for name, task in {task.name: task for task in tasks}.items():
            scores, y = self._tested(learner, task)
            accuracy = float((scores.argmax(1) == y).mean()) if len(y) else None
            by_name[name] = TaskScore(
                auc(scores, y), accuracy, len(y), self.seen.tally(task, scores, y)
            )
            if name == finished.name if isolated else last:
                self._task_aware[name] = Tally.among(task.classes, scores, y)
        by_task = {task.index: by_name[task.name] for task in tasks}
        every_task = self._stream.class_incremental and len(self._stream) <= MOST_TASKS
        if whole or (every_task and not isolated):
            known = {name: each.seen for name, each in by_name.items()}
            self._after_each.add(finished, self._seen_tallies(learner, known))
        self._learned.append(by_task[index])
        if index + 1 in by_task:
            self._ahead.append(by_task[index + 1].auc)
        if whole:
            self._matrix.append(list(by_task.values()))
        if whole and last and all(each.auc is None for each in by_task.values()):
            tested = [self._tested(learner, task) for task in tasks]
            self._pooled_auc = auc(*map(np.concatenate, zip(*tested, strict=True)))

    def figures(self) -> dict[str, Any]:
        """The run's scores, curve and matrices."""
        final = self._matrix[-1] if self._matrix else self._learned
        learned = [each.auc for each in self._learned]
        aucs = [[each.auc for each in row] for row in self._matrix]
        checkpoints = self._checkpoints[: len(aucs)]
        mean_auc = metrics.mean(each.auc for each in final)
        curve = [
            {"task": after, "auc": metrics.mean(m.auc for m in row[: after + 1])}
            | {"accuracy": _accuracy(row), "seen_accuracy": self._after_each.accuracies[after]}
            for after, row in zip(checkpoints, self._matrix, strict=True)
        ]
        return self._after_each.figures() | {
            "task_aware_accuracy": accuracy_of(self._task_aware.values()),
            "auc": self._pooled_auc if mean_auc is None else mean_auc,
            "accuracy": _accuracy(final),
            "average_accuracy": metrics.mean(point["accuracy"] for point in curve),
            "forward_transfer": metrics.mean(self._ahead),
            "backward_transfer": metrics.backward_transfer(learned, aucs[-1]) if aucs else None,
            "forgetting": metrics.forgetting(learned, checkpoints, aucs) if aucs else None,
            "tasks": [
                {"name": task.name, "gap": task.gap, "auc_before": ahead, "auc_learned": own}
                | {"auc": end.auc, "accuracy": end.accuracy}
                for task, ahead, own, end in zip(
                    self._stream, self._ahead, learned, final, strict=True
                )
            ],
            "curve": curve,
            "auc_matrix": aucs,
            "accuracy_matrix": [[each.accuracy for each in row] for row in self._matrix],
        }

    def _tested(self, learner: Learner, task: Task) -> tuple[NDArray[Any], NDArray[Any]]:
        split, classes = getattr(task, self._split), self._stream.num_classes
        scores = [np.zeros((0, classes))]
        for x, _ in blocks(split, self._stream):
            started = time.perf_counter()
            scores.append(predicted(learner, x, classes))
            self.seconds += time.perf_counter() - started
        return np.concatenate(scores), split.labels()

    def _seen_tallies(self, learner: Learner, known: dict[str, Tally]) -> dict[str, Tally]:
        """By task name. Those that are `known` are not tested again."""
        tallies = dict(known)
        for task in self._distinct:
            if task.name in known or not self.seen.reaches(task):
                continue
            if self.seen.counted(task, getattr(task, self._split).labels()).any():
                tallies[task.name] = self.seen.tally(task, *self._tested(learner, task))
        return tallies


def _accuracy(by_task: list[TaskScore]) -> Value:
    """Over all their rows together."""
    rows = sum(each.rows for each in by_task)
    return sum((each.accuracy or 0) * each.rows for each in by_task) / rows if rows else None
