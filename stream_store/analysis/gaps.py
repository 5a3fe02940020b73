"""Learning-gaps: how well a probe that has learnt one task does on another.

The probe "linear" is logistic regression with C = 0.01 on up to 10,000 rows, which are centred and
given one common scale. Feature maps are pooled to 4x4. The probe "resmlp" is the learner `sgd`,
trained for the recipe's `epochs` or for 200 steps, whichever is longer.
"""

import functools
import itertools
from collections.abc import Callable, Iterable
from typing import Any, TypedDict, cast

import numpy as np

from stream_store import learners
from stream_store._util.auc import auc
from stream_store._util.errors import StreamStoreError, require_baselines, unknown_choice
from stream_store._util.progress import progress
from stream_store.evaluation import metrics
from stream_store.evaluation.predictions import max_block_rows, predict_logits
from stream_store.evaluation.scores import Value
from stream_store.evaluation.sparse_labels import with_dense_labels
from stream_store.streams.probe import MAX_ROWS, Probe
from stream_store.streams.stream import Stream, require_finite, require_test_rows
from stream_store.streams.task import Task
from stream_store.streams.task_split import TaskSplit
from stream_store.streams.transforms.base import Transform

PROBES = ("linear", "resmlp")
MAX_TASKS = 10_000
BATCH_ROWS = 64
MIN_STEPS = 200  # With fewer steps, a network would learn little from a small sample.
Tester = Callable[[Task], Value]


class Prober:
    """Trains probes. `train(task)` returns a function that gives the probe's AUC on any task."""

    def __init__(
        self, stream: Stream, probe: str, test_rows: int = MAX_ROWS, cached_tests: int = 2
    ) -> None:
        if (kind := probe.strip().lower()) not in PROBES:
            raise StreamStoreError(unknown_choice("probe", probe, PROBES))
        require_baselines("sklearn" if kind == "linear" else "torch")
        self.train = self._train_linear if kind == "linear" else self._train_network
        self._stream = stream
        self._untransformed_probes: dict[TaskSplit, Probe] = {}
        self._test = functools.lru_cache(cached_tests)(lambda task: task.test.sample(test_rows))

    def _train_linear(self, task: Task) -> Tester:
        classes = self._stream.num_classes
        if task.transform.lossless:  # One probe of the stored rows serves all such tasks.
            untransformed = task.train.with_transform(Transform())
            if untransformed not in self._untransformed_probes:
                self._untransformed_probes[untransformed] = Probe.fit(
                    *untransformed.sample(MAX_ROWS), classes
                )
            probe = self._untransformed_probes[untransformed].moved(task.transform)
        else:
            probe = Probe.fit(*task.train.sample(MAX_ROWS), classes)

        def tester(other: Task) -> Value:
            x, y = self._test(other)
            return auc(probe.predict(x), y)

        return tester

    def _train_network(self, task: Task) -> Tester:
        stream, classes = self._stream, self._stream.num_classes
        learner = learners.SGD(
            shape=stream.shape, num_classes=classes, seed=stream.seed, network="resmlp"
        )
        steps = stream.recipe.epochs * len(task.train.batches(BATCH_ROWS))
        epochs = (task.train.batches(BATCH_ROWS, epoch=epoch) for epoch in itertools.count())
        batches = itertools.chain.from_iterable(epochs)
        for x, y in itertools.islice(batches, max(steps, MIN_STEPS)):
            learner.learn(x, y)

        def tester(other: Task) -> Value:
            blocks = other.test.batches(max_block_rows(stream))
            scores = [predict_logits(learner, x, classes) for x, _ in blocks]
            return auc(np.concatenate(scores), other.test.labels()) if scores else None

        return tester


class Gaps(TypedDict):
    """`tasks` has each task's `transfer` and `own` AUC; `mean` and `by_gap` average them."""

    stream: str
    seed: int
    fingerprint: str
    probe: str
    tasks: list[dict[str, Any]]
    mean: dict[str, Value]
    by_gap: dict[str, dict[str, Value]]


def measure_gaps(stream: Stream, probe: str = "linear") -> Gaps:
    """Measures the forward transfer from each task to the next.

    Args:
        stream: A stream of up to 10,000 tasks.
        probe: "linear" for logistic regression, or "resmlp" for the `sgd` learner.

    Returns:
        A plain dict. Each of its `tasks` has the AUC of a probe that learnt the task before
        (`transfer`), and of one that learnt the task itself (`own`).
    """
    require_finite(stream, "measuring gaps")
    require_test_rows(stream, "measuring gaps")
    if len(stream) > MAX_TASKS:
        raise StreamStoreError(f"gaps are measured for up to {MAX_TASKS:,} tasks. Ask for fewer.")
    stream = with_dense_labels(stream)
    prober, tasks = Prober(stream, probe), []
    previous_probe: Tester | None = None
    with progress(f"probing, seed {stream.seed}", len(stream), "task") as advance:
        for task in stream:
            transfer = previous_probe(task) if previous_probe else None
            previous_probe = prober.train(task)
            identity = {"index": task.index, "name": task.name, "gap": task.gap}
            tasks.append(identity | {"transfer": transfer, "own": previous_probe(task)})
            advance(1)
    identity = {"stream": stream.name, "seed": stream.seed, "fingerprint": stream.fingerprint}
    return cast(
        Gaps, identity | {"probe": probe.strip().lower(), "tasks": tasks} | gap_means(tasks)
    )


def gap_means(tasks: Iterable[dict[str, Any]]) -> dict[str, Any]:
    """Returns the mean scores of some measured tasks, overall and by kind of gap."""
    listed = list(tasks)
    by_gap = {}
    for gap in sorted({task["gap"] for task in listed if task["gap"]}):
        values = [task["transfer"] for task in listed if task["gap"] == gap]
        by_gap[gap] = {"transitions": len(values), "transfer": metrics.mean(values)}
    means = {key: metrics.mean(task[key] for task in listed) for key in ("transfer", "own")}
    return {"mean": means, "by_gap": by_gap}


def transfer_matrix(stream: Stream, count: int, test_rows: int) -> list[list[Value]]:
    """Returns the AUC from each of the first `count` tasks (a row) to each of them (a column)."""
    stream = with_dense_labels(stream)
    tasks, rows = stream[:count], []
    prober = Prober(stream, "linear", test_rows, count)
    with progress(f"probing {stream.name}", len(tasks), "task") as advance:
        for task in tasks:
            rows.append(list(map(prober.train(task), tasks)))
            advance(1)
    return rows
