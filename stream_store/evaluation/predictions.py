"""Has a learner predict test rows, in blocks of a bounded size."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_store._util.errors import StreamStoreError
from stream_store._util.seeding import Indices
from stream_store.learners import Learner
from stream_store.streams.stream import Stream
from stream_store.streams.task import Task

BLOCK_VALUES = 1 << 22  # of features, and of scores
KEPT_VALUES = 1 << 25  # of small tasks' features: 128 MB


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
    if not scores.max(initial=0) < np.inf:
        raise StreamStoreError(
            f"{name}.predict gave NaN or infinity. If training diverged, lower its learning rate."
        )
    # The first row settles it for most learners.
    if num_classes > 1 and _are_probabilities(scores[:1]) and _are_probabilities(scores):
        with np.errstate(divide="ignore"):
            return np.log(scores)  # or a second softmax would flatten them
    return scores


def block_rows(stream: Stream) -> int:
    """The most rows in one call of `predict`."""
    return max(BLOCK_VALUES // max(math.prod(stream.shape), stream.num_classes), 1)


class TaskGroup:
    """Tasks whose rows are predicted together, so that a thousand small ones need few calls."""

    def __init__(self, tasks: Sequence[Task], split: str, rows_at_once: int) -> None:
        self.tasks = tasks
        self.keep = False  # whether it holds its rows from one test to the next
        self._splits = [getattr(task, split) for task in tasks]
        self.sizes = np.array([len(each) for each in self._splits])
        self._rows_at_once = rows_at_once
        self._x: NDArray[Any] | None = None
        self._y: Indices | None = None

    def labels(self) -> Indices:
        """Those of all its tasks, end to end."""
        y = np.concatenate([each.labels() for each in self._splits]) if self._y is None else self._y
        self._y = y if self.keep else None
        return y

    def blocks(self, wanted: NDArray[np.bool_]) -> Iterator[tuple[Indices, NDArray[Any]]]:
        """The places of the wanted rows, and a copy of their features."""
        start = 0
        for x in self._features() if wanted.any() else ():
            rows = np.flatnonzero(wanted[start : start + len(x)])
            if len(rows):
                yield start + rows, x[rows] if self.keep or len(rows) < len(x) else x
            start += len(x)

    def _features(self) -> Iterator[NDArray[Any]]:
        if len(self._splits) == 1:
            yield from (x for x, _ in self._splits[0].batches(self._rows_at_once))
            return
        x = np.concatenate([s.arrays()[0] for s in self._splits]) if self._x is None else self._x
        self._x = x if self.keep else None
        yield x


def grouped(
    stream: Stream, tasks: Sequence[Task], split: str, kind: Callable[[Task], object]
) -> list[TaskGroup]:
    """Neighbouring tasks of one `kind` share a group for as long as they fit in one block."""
    most, rows = block_rows(stream), 0
    members: list[list[Task]] = []
    for task in tasks:
        size = len(getattr(task, split))
        if not members or rows + size > most or kind(task) != kind(members[-1][0]):
            members.append([])
            rows = 0
        members[-1].append(task)
        rows += size
    groups, room = [TaskGroup(each, split, most) for each in members], KEPT_VALUES
    for group in groups:
        if len(group.tasks) > 1:
            room -= group.sizes.sum() * math.prod(stream.shape)
            group.keep = room >= 0
    return groups


def _are_probabilities(scores: NDArray[Any]) -> bool:
    return bool((scores >= 0).all() and np.allclose(scores.sum(1), 1, atol=1e-3))
