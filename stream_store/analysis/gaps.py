"""Learning-gaps: how well a probe that has learnt one task does on another."""

import functools
import itertools
from collections.abc import Callable, Iterable
from typing import Any, TypedDict, cast

import numpy as np

from stream_store import learners
from stream_store._util.auc import auc
from stream_store._util.errors import StreamStoreError, require_baselines, unknown
from stream_store._util.progress import progress
from stream_store.evaluation import metrics
from stream_store.evaluation.predictions import max_block_rows, predict_logits
from stream_store.evaluation.scores import Value
from stream_store.evaluation.sparse_labels import with_dense_labels
from stream_store.streams.probe import MAX_ROWS, Probe
from stream_store.streams.stream import Stream, require_end, require_test_rows
from stream_store.streams.task import Task
from stream_store.streams.task_split import TaskSplit
from stream_store.streams.transforms.base import Transform

PROBES = ("linear", "resmlp")
MAX_TASKS = 10_000
BATCH_ROWS = 64
MIN_STEPS = 200  # or a network would hardly train on a small sample
Tester = Callable[[Task], Value]


class Prober:
    """`trained(task)` gives a function from any task to the probe's AUC on its test rows."""

    def __init__(
        self, stream: Stream, probe: str, test_rows: int = MAX_ROWS, tests_kept: int = 2
    ) -> None:
        if (kind := probe.strip().lower()) not in PROBES:
            raise StreamStoreError(unknown("probe", probe, PROBES))
        require_baselines("sklearn" if kind == "linear" else "torch")
        self.trained = self._linear if kind == "linear" else self._network
        self._stream = stream
        self._plain: dict[TaskSplit, Probe] = {}
        self._test = functools.lru_cache(tests_kept)(lambda task: task.test.sample(test_rows))

    def _linear(self, task: Task) -> Tester:
        classes = self._stream.num_classes
        if task.transform.lossless:  # one probe of the stored rows serves all such tasks
            plain = task.train.with_transform(Transform())
            if plain not in self._plain:
                self._plain[plain] = Probe.fit(*plain.sample(MAX_ROWS), classes)
            probe = self._plain[plain].moved(task.transform)
        else:
            probe = Probe.fit(*task.train.sample(MAX_ROWS), classes)

        def tester(other: Task) -> Value:
            x, y = self._test(other)
            return auc(probe.predict(x), y)

        return tester

    def _network(self, task: Task) -> Tester:
        stream, classes = self._stream, self._stream.num_classes
        learner = learners.SGD(shape=stream.shape, num_classes=classes, seed=stream.seed)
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
    require_end(stream, "measuring gaps")
    require_test_rows(stream, "measuring gaps")
    if len(stream) > MAX_TASKS:
        raise StreamStoreError(f"gaps are measured for up to {MAX_TASKS:,} tasks. Ask for fewer.")
    stream = with_dense_labels(stream)
    prober, tasks = Prober(stream, probe), []
    before: Tester | None = None
    with progress(f"probing, seed {stream.seed}", len(stream), "task") as advance:
        for task in stream:
            transfer = before(task) if before else None
            before = prober.trained(task)
            heading = {"index": task.index, "name": task.name, "gap": task.gap}
            tasks.append(heading | {"transfer": transfer, "own": before(task)})
            advance(1)
    heading = {"stream": stream.name, "seed": stream.seed, "fingerprint": stream.fingerprint}
    return cast(Gaps, heading | {"probe": probe.strip().lower(), "tasks": tasks} | gap_means(tasks))


def gap_means(tasks: Iterable[dict[str, Any]]) -> dict[str, Any]:
    """The mean scores of some measured tasks, in all and by kind of gap."""
    listed = list(tasks)
    by_gap = {}
    for gap in sorted({task["gap"] for task in listed if task["gap"]}):
        values = [task["transfer"] for task in listed if task["gap"] == gap]
        by_gap[gap] = {"transitions": len(values), "transfer": metrics.mean(values)}
    means = {key: metrics.mean(task[key] for task in listed) for key in ("transfer", "own")}
    return {"mean": means, "by_gap": by_gap}


def transfer_matrix(stream: Stream, count: int, test_rows: int) -> list[list[Value]]:
    """Among the first tasks: a row for the task learnt, a column for the task tested."""
    stream = with_dense_labels(stream)
    tasks, rows = stream[:count], []
    prober = Prober(stream, "linear", test_rows, count)
    with progress(f"probing {stream.name}", len(tasks), "task") as advance:
        for task in tasks:
            rows.append(list(map(prober.trained(task), tasks)))
            advance(1)
    return rows
