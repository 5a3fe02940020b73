"""Tests a learner once on the held-out rows of some tasks."""

import functools
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_store._util.auc import BlockwiseAuc
from stream_store._util.seeding import Indices
from stream_store.evaluation.predictions import (
    Observer,
    TaskGroup,
    group_tasks,
    max_block_rows,
    predict_logits,
)
from stream_store.evaluation.scores import Value
from stream_store.evaluation.seen_classes import SeenClasses, Tally, best_among, tally_by_task
from stream_store.evaluation.tracker import Stopwatch
from stream_store.learners import Learner
from stream_store.streams.stream import Stream
from stream_store.streams.task import Task


class TaskScore(NamedTuple):
    """A learner's scores on the rows of one task.

    Attributes:
        auc: The AUC over the task's classes.
        overall: All rows, with any class allowed as the answer.
        seen: The rows of the classes seen so far, with only those classes allowed.
        task_aware: All rows, with only the task's own classes allowed. It is filled on request.
    """

    auc: Value
    overall: Tally
    seen: Tally
    task_aware: Tally


class TaskTester:
    """Holds a stream's test or validation rows, and scores a learner on them.

    Attributes:
        stream: The stream.
        tasks: All of its tasks, in order.
    """

    def __init__(self, stream: Stream, split: str, stopwatch: Stopwatch) -> None:
        self.stream = stream
        self.tasks = list(stream)
        self._split, self._stopwatch = split, stopwatch

    @functools.cached_property
    def all_groups(self) -> list[TaskGroup]:
        """Groups that together contain every task once."""
        return group_tasks(self.stream, _distinct(self.tasks), self._split)

    def single_groups(self, tasks: list[Task]) -> list[TaskGroup]:
        """Returns a group for each distinct task."""
        block_rows = max_block_rows(self.stream)
        return [TaskGroup([task], self._split, block_rows) for task in _distinct(tasks)]

    def score(
        self,
        learner: Learner,
        group: TaskGroup,
        seen: SeenClasses,
        *,
        with_auc: bool,
        task_aware: bool,
        pooled_auc: BlockwiseAuc | None,
        observers: Sequence[Observer],
    ) -> dict[str, TaskScore]:
        """Predicts all rows of a group, and returns the scores by task name.

        Args:
            learner: The learner.
            group: The tasks to test.
            seen: The classes that have been trained on.
            with_auc: Whether to compute each task's AUC.
            task_aware: Whether to compute the task-aware accuracy.
            pooled_auc: If given, it also receives the predictions.
            observers: Further functions that receive the predictions.
        """
        y, task_starts = group.labels(), np.cumsum(group.sizes)[:-1]
        aucs = [BlockwiseAuc(labels) for labels in np.split(y, task_starts)]
        task_classes = [np.array(task.classes) for task in group.tasks] if task_aware else []
        best, best_seen, best_in_task = np.full((3, len(y)), -1)
        all_rows = np.ones(len(y), bool)
        for rows, logits in self._predict(learner, group, all_rows):
            if pooled_auc:
                pooled_auc.add(logits)
            for observe in observers:
                observe(rows, logits)
            best[rows] = logits.argmax(1)
            best_seen[rows] = best_among(seen.labels(), logits, best[rows])
            # A block holds either several whole tasks or a part of a single task.
            by_task = zip(np.split(rows, task_starts), np.split(logits, task_starts), strict=True)
            for index, (task_rows, task_logits) in enumerate(by_task):
                if with_auc:
                    aucs[index].add(task_logits)
                if task_aware:
                    classes = task_classes[index]
                    best_in_task[task_rows] = best_among(classes, task_logits, best[task_rows])

        predict_again = functools.partial(self.all_logits, learner, [group])
        scores = map(
            TaskScore,
            [auc.value(predict_again) if with_auc else None for auc in aucs],
            tally_by_task(best == y, all_rows, group.sizes),
            tally_by_task(best_seen == y, seen.counted_rows(group.tasks[0], y), group.sizes),
            tally_by_task(best_in_task == y, all_rows, group.sizes),
        )
        return {task.name: score for task, score in zip(group.tasks, scores, strict=True)}

    def tally_seen_classes(
        self, learner: Learner, seen: SeenClasses, skip: Collection[str] = ()
    ) -> dict[str, Tally]:
        """Predicts only the rows of seen classes, and returns tallies by task name.

        The tasks that are named in `skip` are left out.
        """
        tallies: dict[str, Tally] = {}
        for group in self.all_groups:
            included = [task.name not in skip for task in group.tasks]
            if not any(included) or not seen.may_count(group.tasks[0]):
                continue
            y = group.labels()
            wanted = seen.counted_rows(group.tasks[0], y) & np.repeat(included, group.sizes)
            predicted = np.full(len(y), -1)
            for rows, logits in self._predict(learner, group, wanted):
                predicted[rows] = best_among(seen.labels(), logits, logits.argmax(1))
            by_task = zip(
                group.tasks, tally_by_task(predicted == y, wanted, group.sizes), strict=True
            )
            tallies |= {task.name: tally for task, tally in by_task if tally.rows}
        return tallies

    def make_pooled_auc(self) -> BlockwiseAuc | None:
        """Returns a counter for the AUC of all tasks' rows together, if that is needed.

        It is needed when every task has only one class, so that no task has an AUC of its own.
        """
        labels = [getattr(task, self._split).labels() for task in _distinct(self.tasks)]
        if any(len(np.unique(each)) > 1 for each in labels):
            return None
        return BlockwiseAuc(np.concatenate(labels))

    def all_logits(self, learner: Learner, groups: Iterable[TaskGroup]) -> Iterator[NDArray[Any]]:
        """Yields the learner's logits for all rows of the groups, block by block."""
        for group in groups:
            for _, logits in self._predict(learner, group, np.ones(group.sizes.sum(), bool)):
                yield logits

    def _predict(
        self, learner: Learner, group: TaskGroup, wanted: NDArray[np.bool_]
    ) -> Iterator[tuple[Indices, NDArray[Any]]]:
        for rows, x in group.blocks(wanted):
            with self._stopwatch.measure("predicting"):
                logits = predict_logits(learner, x, self.stream.num_classes)
            yield rows, logits


def _distinct(tasks: list[Task]) -> list[Task]:
    """Removes repeated visits to a task, which have the same rows."""
    return list({task.name: task for task in tasks}.values())
