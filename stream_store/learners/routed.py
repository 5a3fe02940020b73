"""Learners with one head for each task. `Routed` tells tasks apart by the mean of their inputs.

The head of each context can be any learner that has no `end_task`, as in
`-L head=ranpac -L 'head_options={"projections": 500}'`. The default head is shrunk much more than
`slda` is, because a task may have few rows. If the columns differ widely in scale, lower its
`shrinkage`.

Drift becomes a series of contexts, and tasks of under 64 rows may be merged. A context of under 256
rows that only interrupted another one is treated as a false alarm, and gets no test rows.
"""

import copy
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field

from stream_store._util import methods
from stream_store._util.errors import StreamStoreError
from stream_store._util.footprint import bytes_held
from stream_store._util.pooling import pooled, pooled_shape
from stream_store._util.validation import Positive, PositiveCount
from stream_store.detectors.mean_shift import DEFAULT_THRESHOLD
from stream_store.learners import REGISTRY, Learner
from stream_store.learners.base import BuiltInLearner, Floats, Labels
from stream_store.learners.router import Router
from stream_store.learners.tags import get_tags

MIN_TEST_ROWS = 64  # Smaller batches are buffered until the z-test has this many rows.
SLDA_SHRINKAGE = 0.1  # This is high because a task may have fewer rows than columns.


@dataclass(eq=False, kw_only=True)
class WithHeads(BuiltInLearner):
    """The base class of the learners that create other learners as their heads.

    Args:
        head: Any learner's name, or "module:Class".
        head_options: That learner's options. For "slda", `shrinkage` is 0.1 unless it is given.
        pool: Whether maps are average-pooled to 4x4 for the head. A covariance of whole maps takes
            2 GB.
        device: The device, which is passed to a head that accepts one.
        whole_tasks: Whether each call of `learn` receives a whole task. It is passed to a head that
            accepts it.
        stream_protocol: It is passed to a head that accepts it, whose default network it selects.
    """

    inner_learners: ClassVar[tuple[str, ...]] = ("head",)

    head: str = "slda"
    head_options: dict[str, Any] = field(default_factory=dict)
    pool: bool = True
    device: str = "cpu"
    whole_tasks: bool = False
    stream_protocol: bool = False

    def _new_head(self) -> Learner:
        head_class = REGISTRY.load(self.head)
        tags = get_tags(head_class)
        if tags.needs_detector or tags.restarts_each_task:
            raise StreamStoreError(f"{self.head} cannot be a head: only `evaluate` can run it.")
        names = "num_classes", "seed", "device", "whole_tasks", "stream_protocol"
        arguments = {name: getattr(self, name) for name in names}
        arguments["shape"] = pooled_shape(self.shape) if self.pool else self.shape
        defaults = {"shrinkage": SLDA_SHRINKAGE} if REGISTRY.name_of(head_class) == "slda" else {}
        head = methods.build(head_class, defaults | self.head_options, arguments)
        methods.require_methods(head, "learner", "learn", "predict")
        return head

    def _head_input(self, x: Floats) -> Floats:
        return pooled(x) if self.pool else x

    def _scores(self, head: Learner, x: Floats) -> Floats:
        scores = head.predict(self._head_input(x))
        if hasattr(scores, "detach"):
            scores = scores.detach().cpu().double()
        if np.shape(scores) != (len(x), self.num_classes):
            raise StreamStoreError(f"{self.head} must give a score for each row and class.")
        return np.asarray(scores, np.float64)


@dataclass(eq=False, kw_only=True)
class Routed(WithHeads):
    """Finds the tasks by the mean of their inputs, and keeps a head for each.

    A context is a task as the learner sees it: a running mean and variance of each column. A z-test
    compares a batch's mean with the current context, and then with the other contexts, so a task
    that returns is recognised. If none fits, a new context is created. A batch that holds two tasks
    is split between them. A test row goes to the context whose diagonal Gaussian gives it the
    highest probability. Small batches are buffered until there are 64 rows, and maps are
    average-pooled to 4x4 for routing.

    Args:
        threshold: The z-score above which a batch does not fit a context.
        contexts: The maximum number of contexts. After that, a batch that fits none joins the
            nearest.
        max_bytes: The memory limit of the heads. No context is added if the heads would then exceed
            it, assuming that each is as large as the largest.

    Example:
        >>> learner, y = Routed(shape=(2,), num_classes=2), np.arange(64) % 2
        >>> noise = np.random.default_rng(0).normal(0, 0.1, (64, 2))
        >>> for task in (np.c_[y, 0 * y], np.c_[1 - y, 9 + 0 * y], np.c_[y, 0 * y]):
        ...     learner.learn(task + noise, y)
        >>> learner.predict([[1, 0], [1, 9]]).argmax(1).tolist(), learner.chosen()
        ([1, 0], {'contexts': 2})
    """

    why_not_savable: ClassVar[str] = "it finds its tasks in the order of a stream's batches"

    threshold: Positive = DEFAULT_THRESHOLD
    contexts: Annotated[PositiveCount, Field(le=100_000)] = 100
    max_bytes: PositiveCount = 4 << 30

    def _start(self) -> None:
        self._router = Router(self.threshold)
        self._heads = [self._new_head()]
        if callable(getattr(self._heads[0], "end_task", None)):
            raise StreamStoreError(
                f"the head {self.head} has `end_task`, and routed is never told when a task ends."
            )
        self._full = self.contexts == 1
        self._buffer: list[tuple[Floats, Labels]] = []
        self._test_heads: dict[int, Learner] = {}

    def chosen(self) -> dict[str, Any]:
        """Returns the number of `contexts` that were created, and the heads' `network` if any."""
        head = self._heads[0]
        of_head = head.chosen() if isinstance(head, BuiltInLearner) else {}
        network = {"network": of_head["network"]} if "network" in of_head else {}
        return {"contexts": len(self._heads)} | network

    def _learn(self, x: Floats, y: Labels) -> None:
        self._buffer.append((x.copy(), y))
        self._test_heads = {}
        if sum(len(labels) for _, labels in self._buffer) < MIN_TEST_ROWS and not self.whole_tasks:
            return
        x, y = map(np.concatenate, zip(*self._buffer, strict=True))
        self._buffer = []
        assignments = self._router.assign(_routing_features(x), self._has_room)
        for context in np.unique(assignments).tolist():
            if context == len(self._heads):
                self._heads.append(self._new_head())
            rows = assignments == context
            self._heads[context].learn(self._head_input(x[rows]), y[rows])

    def _has_room(self) -> bool:
        if not self._full:
            needed = (len(self._heads) + 1) * max(map(bytes_held, self._heads))
            self._full = len(self._heads) == self.contexts or needed > self.max_bytes
        return not self._full

    def _predict(self, x: Floats) -> Floats:
        scores = np.zeros((len(x), self.num_classes))
        if not self._router.contexts and not self._buffer:
            return scores
        assignments = self._route(x)
        if self._buffer and not self._test_heads:
            self._train_test_heads()
        for context in np.unique(assignments).tolist():
            head = self._test_heads.get(context, self._heads[context])
            rows = assignments == context
            scores[rows] = self._scores(head, x[rows])
        return scores

    def _route(self, x: Floats) -> Labels:
        """Returns each row's most likely context, without updating the router."""
        return (
            self._router.predict(_routing_features(x))
            if self._router.contexts
            else np.zeros(len(x), int)
        )

    def _train_test_heads(self) -> None:
        """Trains copies of the heads on the buffered rows, so testing never changes training."""
        x, y = map(np.concatenate, zip(*self._buffer, strict=True))
        assignments = self._route(x)
        for context in np.unique(assignments).tolist():
            head = self._test_heads[context] = copy.deepcopy(self._heads[context])
            rows = assignments == context
            head.learn(self._head_input(x[rows]), y[rows])


@dataclass(eq=False, kw_only=True)
class IsolatedHead(WithHeads):
    """The upper bound of `routed`, which is given the true tasks in training and in testing.

    `evaluate` creates a new learner for each task, and tests it only on that task.

    Example:
        >>> IsolatedHead(shape=(2,), num_classes=2, head="ncm").restarts_each_task
        True
    """

    restarts_each_task: ClassVar[bool] = True
    upper_bound: ClassVar[bool] = True
    why_not_savable: ClassVar[str] = "it must be told the task of every row"

    def _start(self) -> None:
        self._head = self._new_head()
        self.end_task = getattr(self._head, "end_task", None)

    def chosen(self) -> dict[str, Any]:
        """Returns the settings that the head chose from the data."""
        return self._head.chosen() if isinstance(self._head, BuiltInLearner) else {}

    def _learn(self, x: Floats, y: Labels) -> None:
        self._head.learn(self._head_input(x), y)

    def _predict(self, x: Floats) -> Floats:
        return self._scores(self._head, x)


def _routing_features(x: Floats) -> Floats:
    return pooled(x).reshape(len(x), -1)
