"""Scores an ordered stream: every row is predicted before it is learnt."""

import time
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_store._util.seeding import Indices
from stream_store.evaluation import metrics
from stream_store.evaluation.predictions import block_rows, predicted
from stream_store.evaluation.scores import Value
from stream_store.learners import Learner
from stream_store.streams.stream import Stream
from stream_store.streams.task import Task

WINDOWS = 100  # of the accuracy over time
FEWEST_ROWS = 50  # in a window


class OnlineScores:
    """The first batch is not scored, since nothing has been learnt by then."""

    def __init__(self, stream: Stream) -> None:
        self.seconds = 0.0
        self._stream = stream
        self._sizes = [len(task.train) for task in stream]
        self._right = {key: np.zeros(sum(self._sizes), bool) for key in ("online", "blind")}
        self._first = self._given = 0  # the first row that was scored, and the next to come
        self._last_label = -1
        self._ahead: list[Value] = [None]

    def before_learning(self, learner: Learner, x: NDArray[Any], y: Indices) -> None:
        """Has the learner predict the next rows, beside a guess that repeats the last label."""
        rows = slice(self._given, self._given + len(y))
        if self._given:
            self._right["online"][rows] = self._guesses(learner, x) == y
            self._right["blind"][rows] = y == self._last_label
        else:
            self._first = len(y)
        self._given, self._last_label = rows.stop, int(y[-1])

    def after(self, finished: Task, learner: Learner) -> None:
        """Tests the learner, as it is now, on all of the next period."""
        for task in self._stream[finished.index + 1 : finished.index + 2]:
            right = sum((self._guesses(learner, x) == y).sum() for _, (x, y) in task.train.blocks())
            self._ahead.append(float(right / len(task.train)))

    def figures(self) -> dict[str, Any]:
        """In all, by period, and over windows of rows."""
        ends = np.cumsum(self._sizes).tolist()
        periods = [
            {"rows": size, **self._between(end - size, end), "next_period_accuracy": ahead}
            for size, end, ahead in zip(self._sizes, ends, self._ahead, strict=True)
        ]
        count = min(max((self._given - self._first) // FEWEST_ROWS, 1), WINDOWS)
        edges = np.linspace(self._first, self._given, count + 1, dtype=int).tolist()
        windows = [{"row": edges[n + 1], **self._between(*edges[n : n + 2])} for n in range(count)]
        return self._between(0, self._given) | {
            "next_period_accuracy": metrics.mean(self._ahead),
            "periods": periods,
            "over_time": windows,
        }

    def _between(self, start: int, stop: int) -> dict[str, Value]:
        scored = {key: right[max(start, self._first) : stop] for key, right in self._right.items()}
        return {f"{k}_accuracy": float(r.mean()) if len(r) else None for k, r in scored.items()}

    def _guesses(self, learner: Learner, x: NDArray[Any]) -> Indices:
        started, step, classes = (
            time.perf_counter(),
            block_rows(self._stream),
            self._stream.num_classes,
        )
        # Copies, since the rows are yet to be learnt and `predict` might alter them.
        blocks = (x[start : start + step].copy() for start in range(0, len(x), step))
        guesses = np.concatenate([predicted(learner, block, classes).argmax(1) for block in blocks])
        self.seconds += time.perf_counter() - started
        return guesses
