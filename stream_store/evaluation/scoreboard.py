"""Tests a learner after each task, and works out the figures of the run."""

import functools
import time
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_store._util.auc import BlockwiseAuc
from stream_store._util.seeding import Indices
from stream_store.evaluation import metrics
from stream_store.evaluation.options import RunOptions
from stream_store.evaluation.predictions import TaskGroup, block_rows, grouped, predicted
from stream_store.evaluation.scores import Value
from stream_store.evaluation.seen import (
    MOST_TASKS,
    AfterEachTask,
    SeenClasses,
    Tally,
    accuracy_of,
    anytime_interval,
    guesses_among,
)
from stream_store.learners import Learner
from stream_store.streams.stream import Stream
from stream_store.streams.task import Task

FINAL_SCORES = ("accuracy", "auc", "task_aware_accuracy")  # they need no test along the way


class TaskScore(NamedTuple):
    """A learner's scores on one task's rows."""

    auc: Value
    every: Tally
    seen: Tally  # its rows of the classes seen so far, choosing among those
    aware: Tally  # choosing among the task's own classes, where that was asked for


class Scoreboard:
    """After any task it tests that task and the next; at a checkpoint, all of them.

    In a class-incremental stream, it also tests the classes seen so far after every task, and at
    intervals within tasks.

    Args:
        stream: What is learnt.
        options: Which rows are tested, and how often.
        isolated: Whether each task has a learner of its own, which is tested on no other.
        only: One of `FINAL_SCORES`, if no other score is wanted.
    """

    def __init__(
        self, stream: Stream, options: RunOptions, isolated: bool, only: str | None = None
    ) -> None:
        self.seconds = 0.0
        self._stream, self._options, self._isolated = stream, options, isolated
        self._only = only
        self._final_only = bool(only) and not isolated
        self._with_auc = only in (None, "auc")
        count = 1 if only else min(options.checkpoints, len(stream))
        self._checkpoints = [-(-len(stream) * (n + 1) // count) - 1 for n in range(count)]
        self._learned: list[TaskScore] = []
        self._ahead: list[Value] = [None]
        self._matrix: list[list[TaskScore]] = []
        self._pooled_auc: Value = None
        self._task_aware: dict[str, Tally] = {}
        self._after_each = AfterEachTask(len(stream))
        self._seen = SeenClasses(stream)
        self._anytime: list[Value] = []
        self._every = self._rows_learnt = 0

    def twin(self) -> "Scoreboard":
        """Another board with no scores yet, which shares the test rows that this one holds."""
        twin = Scoreboard(self._stream, self._options, self._isolated, self._only)
        vars(twin).update(_tasks=self._tasks, _groups=self._groups)
        return twin

    def start(self, rows: int) -> None:
        """Says how many training rows will come in all."""
        if not (self._isolated or self._final_only):
            self._every = anytime_interval(self._stream, rows, self._options)

    def learnt(self, task: Task, y: Indices) -> bool:
        """Notes the labels of a batch. True if `test_anytime` is due once it has been learnt."""
        if not self._every:
            return False
        self._seen.add(task, y)
        self._rows_learnt += len(y)
        return self._rows_learnt // self._every > len(self._anytime)

    def test_anytime(self, learner: Learner) -> None:
        """Tests the learner now, on the classes seen so far."""
        due = self._rows_learnt // self._every - len(self._anytime)
        self._anytime += [accuracy_of(self._seen_tallies(learner, ()).values())] * due

    def after(self, finished: Task, learner: Learner) -> None:
        """Tests the learner, which has just finished that task."""
        stream, index = self._stream, finished.index
        last = index + 1 == len(stream)
        self._seen.finish(finished)
        if self._final_only and not last:
            return
        whole = not self._isolated and index == self._checkpoints[len(self._matrix)]
        tasks = self._tasks if whole else self._tasks[index : index + 2]
        by_name: dict[str, TaskScore] = {}
        pooled = self._pooled_counter() if whole and last and self._with_auc else None
        for group in self._groups if whole else map(self._alone, _distinct(tasks)):
            aware = group.tasks[0].name == finished.name if self._isolated else last
            scores = self._scored(learner, group, aware, pooled)
            by_name |= scores
            if aware:
                self._task_aware |= {name: each.aware for name, each in scores.items()}
        every_task = stream.class_incremental and len(stream) <= MOST_TASKS
        if whole or (every_task and not self._isolated):
            known = {name: each.seen for name, each in by_name.items()}
            self._after_each.add(finished, known | self._seen_tallies(learner, known))
        self._learned.append(by_name[finished.name])
        if not last:
            self._ahead.append(by_name[self._tasks[index + 1].name].auc)
        if whole:
            self._matrix.append([by_name[task.name] for task in tasks])
        if pooled:
            self._pooled_auc = pooled.value(lambda: self._all_scores(learner, self._groups))

    def figures(self) -> dict[str, Any]:
        """The run's scores, curve and matrices."""
        final = self._matrix[-1] if self._matrix else self._learned
        mean_auc = metrics.mean(each.auc for each in final)
        figures: dict[str, Any] = {
            "auc": self._pooled_auc if mean_auc is None else mean_auc,
            "accuracy": _accuracy(final),
            "task_aware_accuracy": accuracy_of(self._task_aware.values()),
        }
        if self._final_only:
            return figures
        if self._every:
            figures["anytime"] = {"every": self._every, "accuracies": self._anytime}
        figures["anytime_accuracy"] = metrics.mean(self._anytime)
        return figures | self._after_each.figures() | self._course(final)

    def _course(self, final: list[TaskScore]) -> dict[str, Any]:
        learned = [each.auc for each in self._learned]
        aucs = [[each.auc for each in row] for row in self._matrix]
        checkpoints = self._checkpoints[: len(aucs)]
        curve = [
            {"task": after, "auc": metrics.mean(m.auc for m in row[: after + 1])}
            | {"accuracy": _accuracy(row), "seen_accuracy": self._after_each.accuracies[after]}
            for after, row in zip(checkpoints, self._matrix, strict=True)
        ]
        return {
            "average_accuracy": metrics.mean(point["accuracy"] for point in curve),
            "forward_transfer": metrics.mean(self._ahead),
            "backward_transfer": metrics.backward_transfer(learned, aucs[-1]) if aucs else None,
            "forgetting": metrics.forgetting(learned, checkpoints, aucs) if aucs else None,
            "tasks": [
                {"name": task.name, "gap": task.gap, "auc_before": ahead, "auc_learned": own}
                | {"auc": end.auc, "accuracy": end.every.accuracy}
                for task, ahead, own, end in zip(
                    self._tasks, self._ahead, learned, final, strict=True
                )
            ],
            "curve": curve,
            "auc_matrix": aucs,
            "accuracy_matrix": [[each.every.accuracy for each in row] for row in self._matrix],
        }

    @functools.cached_property
    def _tasks(self) -> list[Task]:
        return list(self._stream)

    @functools.cached_property
    def _groups(self) -> list[TaskGroup]:
        return grouped(self._stream, _distinct(self._tasks), self._options.split, self._seen.kind)

    def _alone(self, task: Task) -> TaskGroup:
        return TaskGroup([task], self._options.split, block_rows(self._stream))

    def _predictions(
        self, learner: Learner, group: TaskGroup, wanted: NDArray[np.bool_] | None = None
    ) -> Iterator[tuple[Indices, NDArray[Any]]]:
        for rows, x in group.blocks(np.ones(group.sizes.sum(), bool) if wanted is None else wanted):
            started = time.perf_counter()
            scores = predicted(learner, x, self._stream.num_classes)
            self.seconds += time.perf_counter() - started
            yield rows, scores

    def _scored(
        self, learner: Learner, group: TaskGroup, aware: bool, pooled: BlockwiseAuc | None
    ) -> dict[str, TaskScore]:
        """By task name. Several tasks come in one block, and a large one in several."""
        y, starts = group.labels(), np.cumsum(group.sizes)[:-1]
        aucs = [BlockwiseAuc(labels) for labels in np.split(y, starts)]
        own_classes = [np.array(task.classes) for task in group.tasks] if aware else []
        best, among_seen, among_own = (np.full(len(y), -1) for _ in range(3))
        for rows, scores in self._predictions(learner, group):
            if pooled:
                pooled.add(scores)
            best[rows] = scores.argmax(1)
            among_seen[rows] = guesses_among(self._seen.labels(), scores, best[rows])
            parts = zip(np.split(rows, starts), np.split(scores, starts), strict=True)
            for number, (own, part) in enumerate(parts):
                if self._with_auc:
                    aucs[number].add(part)
                if aware:
                    among_own[own] = guesses_among(own_classes[number], part, best[own])

        again = functools.partial(self._all_scores, learner, [group])
        everything = np.ones(len(y), bool)
        scores_by_task = zip(
            [each.value(again) if self._with_auc else None for each in aucs],
            Tally.by_task(best == y, everything, group.sizes),
            Tally.by_task(among_seen == y, self._seen.counted(group.tasks[0], y), group.sizes),
            Tally.by_task(among_own == y, everything, group.sizes),
            strict=True,
        )
        return {t.name: TaskScore(*s) for t, s in zip(group.tasks, scores_by_task, strict=True)}

    def _seen_tallies(self, learner: Learner, known: Collection[str]) -> dict[str, Tally]:
        """By task name, but for those that are `known`. Only rows that count are predicted."""
        tallies: dict[str, Tally] = {}
        for group in self._groups:
            unknown = [task.name not in known for task in group.tasks]
            if not any(unknown) or not self._seen.reaches(group.tasks[0]):
                continue
            y = group.labels()
            wanted = self._seen.counted(group.tasks[0], y) & np.repeat(unknown, group.sizes)
            guesses = np.full(len(y), -1)
            for rows, scores in self._predictions(learner, group, wanted):
                guesses[rows] = guesses_among(self._seen.labels(), scores, scores.argmax(1))
            found = zip(group.tasks, Tally.by_task(guesses == y, wanted, group.sizes), strict=True)
            tallies |= {task.name: tally for task, tally in found if tally.rows}
        return tallies

    def _pooled_counter(self) -> BlockwiseAuc | None:
        """For the AUC of all rows together, if no task has two classes of its own to tell apart."""
        labels = [getattr(task, self._options.split).labels() for task in _distinct(self._tasks)]
        if any(len(np.unique(each)) > 1 for each in labels):
            return None
        return BlockwiseAuc(np.concatenate(labels))

    def _all_scores(self, learner: Learner, groups: list[TaskGroup]) -> Iterator[NDArray[Any]]:
        for group in groups:
            yield from (scores for _, scores in self._predictions(learner, group))


def _distinct(tasks: list[Task]) -> list[Task]:
    """A task that comes again has the same rows."""
    return list({task.name: task for task in tasks}.values())


def _accuracy(by_task: list[TaskScore]) -> Value:
    return accuracy_of(each.every for each in by_task)
