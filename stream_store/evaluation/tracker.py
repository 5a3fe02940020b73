"""The interface between the training loop and the objects that measure it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from stream_store.evaluation.feeding import BatchPart
from stream_store.learners import Learner
from stream_store.streams.task import Task


class Tracker:
    """Measures one aspect of a run. The loop calls its hooks, which do nothing by default."""

    def before_batch(self, learner: Learner, task: Task, batch: BatchPart) -> None:
        """Is called before the learner sees a batch. The learner may then modify its arrays."""

    def after_batch(self, learner: Learner) -> None:
        """Is called after the learner has learnt a batch."""

    def on_task_end(self, learner: Learner, task: Task) -> None:
        """Is called after the last batch of a task, and before any row of the next task."""


class Stopwatch:
    """Adds up the seconds that a run spends on loading, learning and predicting."""

    def __init__(self) -> None:
        self.seconds = {"loading": 0.0, "learning": 0.0, "predicting": 0.0}

    @contextmanager
    def measure(self, activity: str) -> Iterator[None]:
        """Adds the duration of a `with` block to one of the three activities."""
        start = time.perf_counter()
        yield
        self.seconds[activity] += time.perf_counter() - start

    def measure_loading(self, batches: Iterator[BatchPart]) -> Iterator[BatchPart]:
        """Yields the batches, and counts the time spent waiting for each as loading."""
        start = time.perf_counter()
        for batch in batches:
            self.seconds["loading"] += time.perf_counter() - start
            yield batch
            start = time.perf_counter()
