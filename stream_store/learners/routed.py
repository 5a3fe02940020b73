"""A head for each task, with tasks told apart by the mean of their inputs."""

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
from stream_store.detectors.mean_shift import THRESHOLD
from stream_store.learners import REGISTRY, Learner
from stream_store.learners.base import BuiltInLearner, Floats, Labels
from stream_store.learners.router import Router
from stream_store.learners.tags import get_tags

MIN_ROWS = 64  # in a test; smaller batches are gathered
SLDA_SHRINKAGE = 0.1  # a task may have fewer rows than columns


@dataclass(eq=False, kw_only=True)
class WithHeads(BuiltInLearner):
    """The base of the learners that make other learners, their heads.

    Args:
        head: Any learner's name, or "module:Class".
        head_options: That learner's options. For "slda", `shrinkage` is 0.1 unless it is given.
        pool: Whether a head gets maps averaged to 4x4 cells. A covariance of whole maps takes 2 GB.
        device: For a head that takes one.
        whole_tasks: The same.
    """

    inner_learners: ClassVar[tuple[str, ...]] = ("head",)

    head: str = "slda"
    head_options: dict[str, Any] = field(default_factory=dict)
    pool: bool = True
    device: str = "cpu"
    whole_tasks: bool = False

    def _new_head(self) -> Learner:
        kind = REGISTRY.load(self.head)
        tags = get_tags(kind)
        if tags.needs_detector or tags.restarts_each_task:
            raise StreamStoreError(f"{self.head} cannot be a head: only `evaluate` can run it.")
        told = {key: getattr(self, key) for key in ("num_classes", "seed", "device", "whole_tasks")}
        told["shape"] = pooled_shape(self.shape) if self.pool else self.shape
        ours = {"shrinkage": SLDA_SHRINKAGE} if REGISTRY.name_of(kind) == "slda" else {}
        head = methods.build(kind, ours | self.head_options, told)
        methods.require_methods(head, "learner", "learn", "predict")
        return head

    def _for_head(self, x: Floats) -> Floats:
        return pooled(x) if self.pool else x

    def _scores(self, head: Learner, x: Floats) -> Floats:
        scores = head.predict(self._for_head(x))
        scores = scores.detach().cpu().double() if hasattr(scores, "detach") else scores
        if np.shape(scores) != (len(x), self.num_classes):
            raise StreamStoreError(f"{self.head} must give a score for each row and class.")
        return np.asarray(scores, np.float64)


@dataclass(eq=False, kw_only=True)
class Routed(WithHeads):
    """Finds the tasks by the mean of their inputs, and keeps a head for each.

    A context is a task as the learner sees it: a running mean and variance of each column. A
    batch's mean is compared with the current context's by a z-test, then with the others', so a
    task that returns is recognised. If none fits, a new context opens. A batch that holds two tasks
    is divided between them. A test row goes to the context under whose diagonal Gaussian it is
    likeliest. Batches of under 64 rows are gathered first, and maps are judged by 4x4 averages.

    Args:
        threshold: The z-score above which a batch does not fit a context.
        contexts: The most that it opens. After that, a batch that fits none joins the nearest.
        max_bytes: It opens no context if heads as large as the largest would then take more.

    Example:
        >>> learner, y = Routed(shape=(2,), num_classes=2), np.arange(64) % 2
        >>> noise = np.random.default_rng(0).normal(0, 0.1, (64, 2))
        >>> for task in (np.c_[y, 0 * y], np.c_[1 - y, 9 + 0 * y], np.c_[y, 0 * y]):
        ...     learner.learn(task + noise, y)
        >>> learner.predict([[1, 0], [1, 9]]).argmax(1).tolist(), learner.chosen()
        ([1, 0], {'contexts': 2})
    """

    threshold: Positive = THRESHOLD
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
        self._gathered: list[tuple[Floats, Labels]] = []
        self._caught_up: dict[int, Learner] = {}

    def chosen(self) -> dict[str, Any]:
        """How many contexts it has opened."""
        return {"contexts": len(self._heads)}

    def _learn(self, x: Floats, y: Labels) -> None:
        self._gathered.append((x.copy(), y))
        self._caught_up = {}
        if sum(len(labels) for _, labels in self._gathered) < MIN_ROWS and not self.whole_tasks:
            return
        x, y = map(np.concatenate, zip(*self._gathered, strict=True))
        self._gathered = []
        owners = self._router.assign(_cue(x), self._has_room)
        for number in np.unique(owners).tolist():
            if number == len(self._heads):
                self._heads.append(self._new_head())
            own = owners == number
            self._heads[number].learn(self._for_head(x[own]), y[own])

    def _has_room(self) -> bool:
        if not self._full:
            needed = (len(self._heads) + 1) * max(map(bytes_held, self._heads))
            self._full = len(self._heads) == self.contexts or needed > self.max_bytes
        return not self._full

    def _predict(self, x: Floats) -> Floats:
        scores, owners = np.zeros((len(x), self.num_classes)), self._owners(x)
        if self._gathered and not self._caught_up:
            self._catch_up()
        for number in np.unique(owners).tolist() if self._router.contexts or self._gathered else ():
            head = self._caught_up.get(number, self._heads[number])
            scores[owners == number] = self._scores(head, x[owners == number])
        return scores

    def _owners(self, x: Floats) -> Labels:
        return self._router.likeliest(_cue(x)) if self._router.contexts else np.zeros(len(x), int)

    def _catch_up(self) -> None:
        """Copies of heads learn the gathered rows, so that testing never changes the training."""
        x, y = map(np.concatenate, zip(*self._gathered, strict=True))
        owners = self._owners(x)
        for number in np.unique(owners).tolist():
            head = self._caught_up[number] = copy.deepcopy(self._heads[number])
            head.learn(self._for_head(x[owners == number]), y[owners == number])


@dataclass(eq=False, kw_only=True)
class IsolatedHead(WithHeads):
    """`routed` with the true tasks, in training and in testing: its upper bound.

    `evaluate` makes a fresh one for each task, and tests it on that task alone.

    Example:
        >>> IsolatedHead(shape=(2,), num_classes=2, head="ncm").restarts_each_task
        True
    """

    restarts_each_task: ClassVar[bool] = True
    upper_bound: ClassVar[bool] = True

    def _start(self) -> None:
        self._head = self._new_head()
        self.end_task = getattr(self._head, "end_task", None)

    def chosen(self) -> dict[str, Any]:
        """What its head has chosen for itself."""
        return self._head.chosen() if isinstance(self._head, BuiltInLearner) else {}

    def _learn(self, x: Floats, y: Labels) -> None:
        self._head.learn(self._for_head(x), y)

    def _predict(self, x: Floats) -> Floats:
        return self._scores(self._head, x)


def _cue(x: Floats) -> Floats:
    return pooled(x).reshape(len(x), -1)
