"""The loop that trains a learner on a stream and scores it. The learner never sees a task id."""

import inspect
import random
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Protocol

import numpy as np

from stream_store._util import seeding
from stream_store._util.errors import StreamStoreError
from stream_store._util.footprint import bytes_held
from stream_store._util.messages import warn
from stream_store._util.progress import progress
from stream_store.detectors import Detector, meta_statistics
from stream_store.evaluation.detector_monitor import DetectorMonitor
from stream_store.evaluation.domains import domain_scores
from stream_store.evaluation.feeding import BatchFeed, BatchPart, WholeTaskFeed
from stream_store.evaluation.final_predictions import FinalPredictions
from stream_store.evaluation.online import OnlineScorer
from stream_store.evaluation.options import RunOptions
from stream_store.evaluation.task_scorer import TaskScorer
from stream_store.evaluation.task_tester import TaskTester
from stream_store.evaluation.tracker import Stopwatch, Tracker
from stream_store.learners import Learner
from stream_store.learners.adapters import as_learner
from stream_store.learners.base import BuiltInLearner
from stream_store.learners.tags import LearnerTags
from stream_store.streams.boundaries import Boundaries
from stream_store.streams.stream import Stream
from stream_store.streams.task import Task

# A learner's constructor receives those of these arguments that it has parameters for.
INJECTED_ARGUMENTS = (
    "shape",
    "num_classes",
    "seed",
    "device",
    "whole_tasks",
    "detector",
    "stream_protocol",
)

# A function that receives the stream, the trained learner and its predictions when a run ends.
OnFinish = Callable[[Stream, Any, FinalPredictions], None]


class LearnerFactory(Protocol):
    """What the loop needs to know about a learner before it exists."""

    @property
    def name(self) -> str:
        """The learner's name, for the progress bar."""

    @property
    def tags(self) -> LearnerTags:
        """What the learner declares about itself."""

    def takes(self, parameter: str) -> bool:
        """Returns whether the learner's constructor has that parameter."""

    def make(self, injected: Mapping[str, Any]) -> Any:
        """Returns the learner, given values for `INJECTED_ARGUMENTS`."""


def train_and_score(
    stream: Stream,
    factory: LearnerFactory,
    detector: Detector | None,
    options: RunOptions,
    variants: Sequence[Mapping[str, Any]] = ({},),
    only_score: str | None = None,
    on_finish: OnFinish | None = None,
) -> list[dict[str, Any]]:
    """Trains a learner once on a stream, and returns its metrics for each variant.

    Args:
        stream: The stream, which must have an end.
        factory: Makes the learner.
        detector: A novelty detector that is ready to use, or None. It is modified.
        options: How the learner is fed and tested.
        variants: Sets of options that the learner can change without learning again, such as a
            ridge penalty. Every test is repeated with each set.
        only_score: One of `FINAL_SCORES`, to skip all tests that this score does not need.
        on_finish: Is called after the last test. It cannot be combined with `only_score`.
    """
    stopwatch, restarts = Stopwatch(), factory.tags.restarts_each_task
    monitor = None if detector is None else DetectorMonitor(detector, stream.num_classes, stopwatch)
    injected = injected_arguments(stream, options, monitor)
    with global_seeds(stream.seed):
        learner = as_learner(factory.make(injected), stream.num_classes)
        if monitor and not factory.takes("detector"):
            monitor.attach_to(learner)
        feed = _make_feed(stream, options, monitor)
        tester = TaskTester(stream, options.split, stopwatch)
        scorers = [
            TaskScorer(tester, options, sum(feed.task_rows), restarts, variant, only_score)
            for variant in variants
        ]
        unscored_rows = _tuning_rows(feed, options)
        online = OnlineScorer(stream, stopwatch, unscored_rows) if stream.ordered else None
        trackers = [each for each in (*scorers, online, monitor) if each is not None]
        calls_end_task = _has_end_task(learner)

        with progress(f"{factory.name}, seed {stream.seed}", feed.batch_count, "batch") as advance:
            for task in stream:
                if restarts and task.index:
                    learner = as_learner(factory.make(injected), stream.num_classes)
                for batch in stopwatch.measure_loading(feed.batches(task.index)):
                    _learn_batch(learner, task, batch, trackers, stopwatch)
                    advance(batch.whole is not None)
                if calls_end_task:
                    with stopwatch.measure("learning"):
                        learner.end_task()
                for tracker in trackers:
                    tracker.on_task_end(learner, task)

    metrics = {
        "batches": feed.batch_count,
        "bytes": bytes_held(learner, excluding=None if factory.takes("detector") else monitor),
        "passes": [rows / len(t.train) for rows, t in zip(feed.task_rows, stream, strict=True)],
        "late_rows": feed.late_rows,
        "class_incremental": stream.class_incremental,
        "end_task": calls_end_task,
    }
    if isinstance(learner, BuiltInLearner) and (chosen := learner.chosen()):
        metrics["chosen"] = chosen
    if not restarts and not only_score:
        metrics |= domain_scores(learner, stream, options.split)
    if online:
        metrics |= online.metrics()
    if monitor:
        metrics |= monitor.score_alarms(Boundaries.of(stream, stream.batches(options.batch_size)))
    if on_finish and scorers[0].predictions:
        on_finish(stream, learner, scorers[0].predictions)
    return [scorer.metrics() | metrics | {"seconds": stopwatch.seconds} for scorer in scorers]


def score_first_part(
    stream: Stream, factory: LearnerFactory, detector: Detector | None, options: RunOptions
) -> dict[str, Any]:
    """Returns the online scores on the share `options.tune_on` of an ordered stream.

    No later row is scored, and none is learnt before a scored row is predicted. The arguments are
    those of `train_and_score`.
    """
    stopwatch = Stopwatch()
    monitor = None if detector is None else DetectorMonitor(detector, stream.num_classes, stopwatch)
    with global_seeds(stream.seed):
        made = factory.make(injected_arguments(stream, options, monitor))
        learner = as_learner(made, stream.num_classes)
        if monitor and not factory.takes("detector"):
            monitor.attach_to(learner)
        feed, online = _make_feed(stream, options, monitor), OnlineScorer(stream, stopwatch)
        trackers = [each for each in (online, monitor) if each is not None]
        rows_left = tuning_rows = _tuning_rows(feed, options)
        if tuning_rows <= (feed.task_rows[0] if options.whole_tasks else options.batch_size):
            raise StreamStoreError(
                f"tune_on gives only {tuning_rows:,} rows, and the first batch is never scored. "
                "Raise tune_on, or lower the batch size."
            )
        for task in stream:
            for batch in feed.batches(task.index):
                _learn_batch(learner, task, batch, trackers, stopwatch)
                if (rows_left := rows_left - len(batch.y)) <= 0:
                    return online.accuracies(0, tuning_rows)
            if _has_end_task(learner):
                learner.end_task()
    raise AssertionError("the first part is shorter than the stream")


def _tuning_rows(feed: BatchFeed | WholeTaskFeed, options: RunOptions) -> int:
    return int(sum(feed.task_rows) * (options.tune_on or 0))


def injected_arguments(stream: Stream, options: RunOptions, detector: Any) -> dict[str, Any]:
    """Returns the values of `INJECTED_ARGUMENTS`, which are all that a learner is told."""
    values = vars(stream) | vars(options) | {"detector": detector}
    values["stream_protocol"] = _follows_stream_paper(stream, detector)
    return {name: values[name] for name in INJECTED_ARGUMENTS}


def _follows_stream_paper(stream: Stream, detector: Any) -> bool:
    """Returns whether tasks are transformed, or the detector needs the network it was tuned on."""
    statistics = () if detector is None else meta_statistics.statistics_read_by(detector)
    reads_layers = set(statistics) - {*meta_statistics.FROM_SCORES, *meta_statistics.FROM_INPUT}
    return bool(reads_layers) or any(task.transform.kind != "identity" for task in stream)


@contextmanager
def global_seeds(seed: int) -> Iterator[None]:
    """Seeds the global random generators for users' methods, and restores them afterwards."""
    number = seeding.integer((seed, "global"), 32)
    with ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        random.seed(number)
        np.random.seed(number)  # noqa: NPY002
        if torch := sys.modules.get("torch"):
            undo.enter_context(torch.random.fork_rng([]))
            torch.default_generator.manual_seed(number)
        yield


def _learn_batch(
    learner: Learner,
    task: Task,
    batch: BatchPart,
    trackers: Sequence[Tracker],
    stopwatch: Stopwatch,
) -> None:
    for tracker in trackers:
        tracker.before_batch(learner, task, batch)
    with stopwatch.measure("learning"):
        learner.learn(batch.x, batch.y)
    for tracker in trackers:
        tracker.after_batch(learner)


def _make_feed(
    stream: Stream, options: RunOptions, monitor: DetectorMonitor | None
) -> BatchFeed | WholeTaskFeed:
    if options.whole_tasks:
        return WholeTaskFeed(stream)
    # A short batch would reveal the boundary to a detector that sees the learner's own steps.
    sees_steps = monitor is not None and not monitor.updated_by_loop
    return BatchFeed(stream, options.batch_size, keep_whole=sees_steps or options.whole_batches)


def _has_end_task(learner: Learner) -> bool:
    """Returns whether the learner has an `end_task` method that needs no arguments."""
    end_task = getattr(learner, "end_task", None)
    if not callable(end_task):
        return False
    try:
        inspect.signature(end_task).bind()
    except TypeError:
        summary = f"{type(learner).__name__}.end_task is never called, because it needs arguments."
        warn("end-task-not-called", summary)
        return False
    return True
