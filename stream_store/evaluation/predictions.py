"""Asks a learner for predictions, and reads test rows in blocks of a bounded size."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_store._util.errors import StreamStoreError
from stream_store._util.seeding import Indices
from stream_store.evaluation.seen_classes import label_space
from stream_store.learners import Learner
from stream_store.streams.stream import Stream
from stream_store.streams.task import Task

MAX_BLOCK_VALUES = 1 << 22  # This bounds both the features and the scores of one `predict` call.
MAX_CACHED_VALUES = 1 << 25  # Small tasks keep up to 128 MB of features between tests.

Observer = Callable[[Indices, NDArray[Any]], None]  # It receives rows' positions and their logits.


def predict_logits(learner: Learner, x: NDArray[Any], num_classes: int) -> NDArray[np.float64]:
    """Calls `learner.predict`, checks its output, and converts probabilities to logits."""
    output = learner.predict(x)
    if hasattr(output, "detach"):
        output = output.detach().cpu().double()
    name, expected_shape = type(learner).__name__, (len(x), num_classes)
    if np.shape(output) != expected_shape:
        raise StreamStoreError(
            f"{name}.predict must give a score for each row and class: shape {expected_shape}, not "
            f"{np.shape(output)}. A class not yet seen may score minus infinity."
        )
    scores = np.asarray(output, np.float64)
    highest = scores.max(initial=0)
    if np.isnan(highest) or highest == np.inf:
        raise StreamStoreError(
            f"{name}.predict gave NaN or infinity. If training diverged, lower its learning rate."
        )
    # The AUC applies a softmax, which would make probabilities nearly uniform. For most learners,
    # the first row is enough to show that the scores are not probabilities.
    if num_classes > 1 and _are_probabilities(scores[:1]) and _are_probabilities(scores):
        with np.errstate(divide="ignore"):
            return np.log(scores)
    return scores


def best_log_odds(logits: NDArray[Any]) -> NDArray[np.float64]:
    """Returns the log odds of each row's best class under the softmax."""
    rows, best = np.arange(len(logits)), logits.argmax(1)
    others = np.maximum(logits, -1e300, dtype=np.float64)  # Minus infinity would give NaN.
    highest = others[rows, best]
    others[rows, best] = -1e300
    second = others.max(1)
    others -= second[:, None]
    np.exp(np.maximum(others, -100, out=others), out=others)  # Underflow is slow.
    others[rows, best] = 0
    return highest - second - np.log(np.maximum(others.sum(1), 1))


def max_block_rows(stream: Stream) -> int:
    """Returns the largest number of rows that one call of `predict` receives."""
    return max(MAX_BLOCK_VALUES // max(math.prod(stream.shape), stream.num_classes), 1)


class TaskGroup:
    """Tasks whose rows are predicted together, so that many small tasks need few calls.

    Attributes:
        tasks: The tasks. Their rows are concatenated in this order.
        sizes: The number of rows of each task.
        use_cache: Whether the rows stay in memory from one test to the next.
    """

    def __init__(self, tasks: Sequence[Task], split: str, block_rows: int) -> None:
        self.tasks = tasks
        self._splits = [getattr(task, split) for task in tasks]
        self.sizes = np.array([len(each) for each in self._splits])
        self.use_cache = False
        self._block_rows = block_rows
        self._cached_x: NDArray[Any] | None = None
        self._cached_y: Indices | None = None

    def labels(self) -> Indices:
        """Returns the labels of all rows of the group."""
        if self._cached_y is not None:
            return self._cached_y
        y = np.concatenate([each.labels() for each in self._splits])
        if self.use_cache:
            self._cached_y = y
        return y

    def blocks(self, wanted: NDArray[np.bool_]) -> Iterator[tuple[Indices, NDArray[Any]]]:
        """Yields the positions of the wanted rows and a copy of their features, block by block."""
        if not wanted.any():
            return
        start = 0
        for x in self._feature_blocks():
            rows = np.flatnonzero(wanted[start : start + len(x)])
            if len(rows):
                needs_copy = self.use_cache or len(rows) < len(x)
                yield start + rows, x[rows] if needs_copy else x
            start += len(x)

    def _feature_blocks(self) -> Iterator[NDArray[Any]]:
        if len(self._splits) == 1:
            yield from (x for x, _ in self._splits[0].batches(self._block_rows))
        elif self._cached_x is not None:
            yield self._cached_x
        else:
            x = np.concatenate([each.arrays()[0] for each in self._splits])
            if self.use_cache:
                self._cached_x = x
            yield x


def group_tasks(stream: Stream, tasks: Sequence[Task], split: str) -> list[TaskGroup]:
    """Groups neighbouring tasks, as long as they fit in one block.

    A group has one label space: label 0 is the same class in all its tasks. So tasks from two
    datasets that both number their classes from 0 are not grouped.
    """
    block_rows, rows = max_block_rows(stream), 0
    members: list[list[Task]] = []
    for task in tasks:
        size = len(getattr(task, split))
        fits = members and rows + size <= block_rows
        if not fits or label_space(stream, task) != label_space(stream, members[-1][0]):
            members.append([])
            rows = 0
        members[-1].append(task)
        rows += size
    groups, cached_values = [TaskGroup(each, split, block_rows) for each in members], 0
    for group in groups:
        if len(group.tasks) > 1:
            cached_values += group.sizes.sum() * math.prod(stream.shape)
            group.use_cache = cached_values <= MAX_CACHED_VALUES
    return groups


def _are_probabilities(scores: NDArray[Any]) -> bool:
    return bool((scores >= 0).all() and np.allclose(scores.sum(1), 1, atol=1e-3))
