"""Decides when a learner is tested during a run, and computes the run's metrics."""

import math
from collections.abc import Mapping
from typing import Any

from stream_store.evaluation import metrics
from stream_store.evaluation.feeding import BatchPart
from stream_store.evaluation.final_predictions import FinalPredictions
from stream_store.evaluation.novelty import NoveltyTest
from stream_store.evaluation.options import RunOptions
from stream_store.evaluation.scores import Value
from stream_store.evaluation.seen_classes import (
    IncrementalAccuracy,
    SeenClasses,
    Tally,
    anytime_interval,
    pooled_accuracy,
)
from stream_store.evaluation.task_tester import TaskScore, TaskTester
from stream_store.evaluation.tracker import Tracker
from stream_store.streams.task import Task

FINAL_SCORES = ("accuracy", "auc", "task_aware_accuracy")  # These need only the last test.
# Testing all earlier tasks after every task takes quadratic time, so longer streams skip it.
MAX_TASKS_FOR_INCREMENTAL_ACCURACY = 1000


class TaskScorer(Tracker):
    """Tests the current and the next task after every task, and all tasks at each checkpoint.

    In a class-incremental stream, it also tests the classes seen so far after every task, and at
    intervals within tasks.

    Args:
        tester: Holds the rows to test on.
        options: How often the learner is tested.
        total_rows: The number of training rows in the whole run.
        isolated: Whether each task has its own learner, which is not tested on earlier tasks.
        variant: Options that are passed to the learner's `set_options` before each test.
        only_score: One of `FINAL_SCORES`, if no other metric is wanted.

    Attributes:
        predictions: The predictions of the last test, unless only one score is wanted.
    """

    def __init__(
        self,
        tester: TaskTester,
        options: RunOptions,
        total_rows: int,
        isolated: bool,
        variant: Mapping[str, Any],
        only_score: str | None,
    ) -> None:
        stream, task_count = tester.stream, len(tester.tasks)
        self._tester, self._isolated, self._variant = tester, isolated, variant
        self._last_test_only = bool(only_score) and not isolated
        self._with_auc = only_score in (None, "auc")
        count = 1 if only_score else min(options.checkpoints, task_count)
        self._checkpoints = [math.ceil(task_count * (n + 1) / count) - 1 for n in range(count)]
        self._tests_seen_classes_after_each_task = (
            stream.class_incremental
            and task_count <= MAX_TASKS_FOR_INCREMENTAL_ACCURACY
            and not isolated
        )
        self._anytime_interval = 0
        if not isolated and not only_score:
            self._anytime_interval = anytime_interval(stream, total_rows, options)
        self._rows_learnt = 0
        self._seen = SeenClasses(stream)

        self._just_learnt: list[TaskScore] = []  # Each task's scores right after it was learnt.
        self._auc_before: list[Value] = [None]  # Each task's AUC right before it was learnt.
        self._matrix: list[list[TaskScore]] = []  # Every task's scores at each checkpoint.
        self._pooled_auc: Value = None
        self._task_aware: dict[str, Tally] = {}
        self._incremental = IncrementalAccuracy(task_count)
        self._anytime_accuracies: list[Value] = []
        self._tests_novelty = stream.class_incremental and 1 < count == task_count and not isolated
        self._novelty_aucs: list[Value] = []
        self.predictions = None if only_score else FinalPredictions(stream, options.split)

    def before_batch(self, learner: Any, task: Task, batch: BatchPart) -> None:
        if self._anytime_interval:
            self._seen.add(task, batch.y)
            self._rows_learnt += len(batch.y)

    def after_batch(self, learner: Any) -> None:
        """Takes the anytime tests that are due. One large batch may cover several."""
        if not self._anytime_interval:
            return
        if due := self._rows_learnt // self._anytime_interval - len(self._anytime_accuracies):
            self._select_variant(learner)
            tallies = self._tester.tally_seen_classes(learner, self._seen)
            self._anytime_accuracies += [pooled_accuracy(tallies.values())] * due

    def on_task_end(self, learner: Any, task: Task) -> None:
        tasks = self._tester.tasks
        is_last = task.index + 1 == len(tasks)
        self._seen.finish(task)
        if self._last_test_only and not is_last:
            return
        self._select_variant(learner)
        is_checkpoint = not self._isolated and task.index == self._checkpoints[len(self._matrix)]
        scores = self._test(learner, task, is_checkpoint, is_last)
        if is_checkpoint or self._tests_seen_classes_after_each_task:
            known = {name: score.seen for name, score in scores.items()}
            others = self._tester.tally_seen_classes(learner, self._seen, skip=known)
            self._incremental.add(task, known | others)
        self._just_learnt.append(scores[task.name])
        if not is_last:
            self._auc_before.append(scores[tasks[task.index + 1].name].auc)
        if is_checkpoint:
            self._matrix.append([scores[each.name] for each in tasks])

    def metrics(self) -> dict[str, Any]:
        """Returns the run's scores, learning curve and matrices."""
        final = self._matrix[-1] if self._matrix else self._just_learnt
        mean_auc = metrics.mean(score.auc for score in final)
        values: dict[str, Any] = {
            "auc": self._pooled_auc if mean_auc is None else mean_auc,
            "accuracy": pooled_accuracy(score.overall for score in final),
            "task_aware_accuracy": pooled_accuracy(self._task_aware.values()),
        }
        if self._last_test_only:
            return values
        if "shots" in self._tester.stream.recipe.in_effect():
            values |= self._base_and_new_accuracy(final)
        if interval := self._anytime_interval:
            values["anytime"] = {"every": interval, "accuracies": self._anytime_accuracies}
        values["anytime_accuracy"] = metrics.mean(self._anytime_accuracies)
        if self._tests_novelty:
            values["novelty_auc"] = metrics.mean(self._novelty_aucs)
        if self.predictions and values["accuracy"] is not None:
            values["mistakes"] = self.predictions.mistakes()
        return values | self._incremental.metrics() | self._metrics_over_time(final)

    def _base_and_new_accuracy(self, final: list[TaskScore]) -> dict[str, Value]:
        """Returns the final accuracy on the classes of each set's first task, and on all others."""
        tasks = self._tester.tasks
        base_classes = {task.dataset: task.classes for task in reversed(tasks)}
        tallies: dict[str, list[Tally]] = {"base_accuracy": [], "new_accuracy": []}
        for task, score in zip(tasks, final, strict=True):
            is_base = task.classes == base_classes[task.dataset]
            tallies["base_accuracy" if is_base else "new_accuracy"].append(score.overall)
        return {key: pooled_accuracy(each) for key, each in tallies.items()}

    def _select_variant(self, learner: Any) -> None:
        if self._variant:
            learner.set_options(**self._variant)

    def _test(
        self, learner: Any, task: Task, is_checkpoint: bool, is_last: bool
    ) -> dict[str, TaskScore]:
        """Returns scores by task name: for all tasks, or for `task` and the one after it."""
        tester, pooled_auc = self._tester, None
        if is_checkpoint:
            groups = tester.all_groups
            pooled_auc = tester.make_pooled_auc() if is_last and self._with_auc else None
        else:
            groups = tester.single_groups(tester.tasks[task.index : task.index + 2])
        novelty = NoveltyTest(learner, self._seen) if self._tests_novelty and not is_last else None
        scores: dict[str, TaskScore] = {}
        for group in groups:
            # The task-aware accuracy is that of the last learner which is tested on the task.
            task_aware = group.tasks[0].name == task.name if self._isolated else is_last
            collectors = (novelty, self.predictions if task_aware else None)
            group_scores = tester.score(
                learner,
                group,
                self._seen,
                with_auc=self._with_auc,
                task_aware=task_aware,
                pooled_auc=pooled_auc,
                observers=[each.observer(group) for each in collectors if each],
            )
            scores |= group_scores
            if task_aware:
                self._task_aware |= {name: each.task_aware for name, each in group_scores.items()}
        if novelty:
            self._novelty_aucs.append(novelty.roc_area())
        if pooled_auc:
            self._pooled_auc = pooled_auc.value(lambda: tester.all_logits(learner, groups))
        return scores

    def _metrics_over_time(self, final: list[TaskScore]) -> dict[str, Any]:
        learnt = [score.auc for score in self._just_learnt]
        aucs = [[score.auc for score in row] for row in self._matrix]
        checkpoints = self._checkpoints[: len(aucs)]
        curve = [
            {
                "task": index,
                "auc": metrics.mean(score.auc for score in row[: index + 1]),
                "accuracy": pooled_accuracy(score.overall for score in row),
                "seen_accuracy": self._incremental.after_each_task[index],
            }
            for index, row in zip(checkpoints, self._matrix, strict=True)
        ]
        tasks = [
            {
                "name": task.name,
                "gap": task.gap,
                "auc_before": self._auc_before[task.index],
                "auc_learned": learnt[task.index],
                "auc": final[task.index].auc,
                "accuracy": final[task.index].overall.accuracy,
            }
            for task in self._tester.tasks
        ]
        return {
            "average_accuracy": metrics.mean(point["accuracy"] for point in curve),
            "forward_transfer": metrics.mean(self._auc_before),
            "backward_transfer": metrics.backward_transfer(learnt, aucs[-1]) if aucs else None,
            "forgetting": metrics.forgetting(learnt, checkpoints, aucs) if aucs else None,
            "tasks": tasks,
            "curve": curve,
            "auc_matrix": aucs,
            "accuracy_matrix": [[score.overall.accuracy for score in row] for row in self._matrix],
        }
