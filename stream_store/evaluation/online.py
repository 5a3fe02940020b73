"""Scores an ordered stream, in which every row is predicted before it is learnt."""

import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_store._util.seeding import Indices
from stream_store.evaluation import metrics
from stream_store.evaluation.feeding import BatchPart
from stream_store.evaluation.predictions import max_block_rows, predict_logits
from stream_store.evaluation.scores import Value
from stream_store.evaluation.tracker import Stopwatch, Tracker
from stream_store.learners import Learner
from stream_store.streams.stream import Stream
from stream_store.streams.task import Task

# The accuracy over time is reported for windows of consecutive rows.
MAX_WINDOWS = 100
MIN_WINDOW_ROWS = 50


class OnlineScorer(Tracker):
    """Measures the online accuracy, and that of a blind baseline which repeats the last label.

    The first batch is not scored, because nothing has been learnt before it. The tasks of an
    ordered stream are periods of time.

    Args:
        stream: The stream.
        stopwatch: Measures the time of the predictions.
        unscored_rows: The number of first rows that are left out of all scores.
    """

    def __init__(self, stream: Stream, stopwatch: Stopwatch, unscored_rows: int = 0) -> None:
        self._stream, self._stopwatch = stream, stopwatch
        self._period_rows = [len(task.train) for task in stream]
        self._learner_correct = np.zeros(sum(self._period_rows), bool)
        self._blind_correct = np.zeros(sum(self._period_rows), bool)
        self._first_scored_row = unscored_rows
        self._rows_seen = 0
        self._last_label = -1
        self._next_period_accuracy: list[Value] = [None]

    def before_batch(self, learner: Learner, task: Task, batch: BatchPart) -> None:
        rows = slice(self._rows_seen, self._rows_seen + len(batch.y))
        if not self._rows_seen:
            self._first_scored_row = max(self._first_scored_row, len(batch.y))
        elif rows.stop > self._first_scored_row:
            self._learner_correct[rows] = self._predict_labels(learner, batch.x) == batch.y
            self._blind_correct[rows] = batch.y == self._last_label
        self._rows_seen, self._last_label = rows.stop, int(batch.y[-1])

    def on_task_end(self, learner: Learner, task: Task) -> None:
        """Tests the learner on all of the next period, without further training."""
        if task.index + 1 == len(self._stream):
            return
        if self._rows_seen < self._first_scored_row:  # Options were tuned on a part of that period.
            self._next_period_accuracy.append(None)
        else:
            rows = self._stream[task.index + 1].train
            correct = sum(
                (self._predict_labels(learner, x) == y).sum() for _, (x, y) in rows.blocks()
            )
            self._next_period_accuracy.append(float(correct / len(rows)))

    def metrics(self) -> dict[str, Any]:
        """Returns the accuracies overall, for each period, and for each window of rows."""
        periods, start = [], 0
        for rows, ahead in zip(self._period_rows, self._next_period_accuracy, strict=True):
            accuracies = self.accuracies(start, start + rows)
            periods.append({"rows": rows, **accuracies, "next_period_accuracy": ahead})
            start += rows
        scored_rows = self._rows_seen - self._first_scored_row
        count = min(max(scored_rows // MIN_WINDOW_ROWS, 1), MAX_WINDOWS)
        edges = np.linspace(self._first_scored_row, self._rows_seen, count + 1, dtype=int).tolist()
        windows = [{"row": b, **self.accuracies(a, b)} for a, b in itertools.pairwise(edges)]
        return self.accuracies(0, self._rows_seen) | {
            "next_period_accuracy": metrics.mean(self._next_period_accuracy),
            "periods": periods,
            "over_time": windows,
        }

    def accuracies(self, start: int, stop: int) -> dict[str, Value]:
        """Returns the online and the blind accuracy on the scored rows from `start` to `stop`."""
        start = max(start, self._first_scored_row)
        if start >= stop:
            return {"online_accuracy": None, "blind_accuracy": None}
        return {
            "online_accuracy": float(self._learner_correct[start:stop].mean()),
            "blind_accuracy": float(self._blind_correct[start:stop].mean()),
        }

    def _predict_labels(self, learner: Learner, x: NDArray[Any]) -> Indices:
        labels, step = [], max_block_rows(self._stream)
        with self._stopwatch.measure("predicting"):
            for start in range(0, len(x), step):
                block = x[start : start + step].copy()  # `predict` may modify its argument.
                labels.append(predict_logits(learner, block, self._stream.num_classes).argmax(1))
        return np.concatenate(labels)
