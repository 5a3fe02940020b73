"""Feeds a learner and scores it. Only this side knows which task a batch is from."""

import inspect
import itertools
import math
import random
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from stream_store._util import methods, seeding
from stream_store._util.errors import StreamStoreError
from stream_store._util.footprint import bytes_held
from stream_store._util.progress import note, progress
from stream_store.detectors import Detector, meta_statistics
from stream_store.evaluation.detection import detection_scores
from stream_store.evaluation.domains import domain_scores
from stream_store.evaluation.feeding import Batches, WholeTasks
from stream_store.evaluation.online import OnlineScores
from stream_store.evaluation.options import RunOptions
from stream_store.evaluation.predictions import predicted
from stream_store.evaluation.scoreboard import Scoreboard
from stream_store.evaluation.specs import TOLD, Spec
from stream_store.learners import Learner
from stream_store.learners.base import BuiltInLearner
from stream_store.streams.boundaries import Boundaries
from stream_store.streams.stream import Stream

SCORES_KEPT = 2000  # of a detector's, for plotting: the highest of each stretch of batches


def context_for(stream: Stream, options: RunOptions, detector: Detector | None) -> dict[str, Any]:
    """All that a learner may be told."""
    known = vars(stream) | vars(options) | {"detector": detector}
    return {name: known[name] for name in TOLD}


class _Witness:
    """Stands in for a detector and notes its answers. `batch` is all that the loop tells it."""

    def __init__(self, detector: Detector) -> None:
        self.statistics = meta_statistics.wanted_by(detector)
        self.batch = 0
        self.alarms: list[int] = []
        self.scores: dict[int, float] = {}
        self._detector = detector

    def update(self, statistics: Any) -> bool:
        answer = self._detector.update(statistics)
        if answer is not None and (math.prod(np.shape(answer)) != 1 or answer not in (0, 1)):
            raise StreamStoreError(
                f"{type(self._detector).__name__}.update must give True or False, not {answer!r}. "
                "Compare the score with a threshold."
            )
        alarm = bool(answer)
        if alarm and self.alarms[-1:] != [self.batch]:  # a batch may come in several pieces
            self.alarms.append(self.batch)
        score = getattr(self._detector, "score", None)
        if isinstance(score, float | int | np.floating) and math.isfinite(score):
            self.scores[self.batch] = float(score)
        return alarm


def run_variants(
    stream: Stream,
    spec: Spec,
    detector: Detector | None,
    options: RunOptions,
    variants: list[dict[str, Any]],
    only: str | None = None,
) -> list[dict[str, Any]]:
    """The scores of one pass, in which each test is taken under each variant's options.

    Those must be options that act only when the learner solves. If `only` a final score is wanted,
    it takes no test along the way.
    """
    witness = _Witness(detector) if detector is not None else None
    alongside = None if spec.takes("detector") else witness
    restarts = spec.tags.restarts_each_task
    first = Scoreboard(stream, options, restarts, only)
    boards = [first, *(first.twin() for _ in variants[1:])]
    online = OnlineScores(stream) if stream.ordered else None
    loading = learning = 0.0
    done = 0

    def each_variant() -> Iterator[Scoreboard]:
        for board, variant in zip(boards, variants, strict=True):
            if variant:
                learner.set_options(**variant)
            yield board

    with global_seeds(stream.seed):
        learner = spec.make(context_for(stream, options, witness))
        onlooker = _attach(learner, alongside)
        if options.whole_tasks:
            feed: Batches | WholeTasks = WholeTasks(stream)
        else:
            watched = bool(witness and not onlooker)
            feed = Batches(stream, options.batch_size, whole=watched or options.whole_batches)
        for board in boards:
            board.start(sum(feed.task_rows))
        end_task = _end_task_of(learner)
        with progress(f"{spec.name}, seed {stream.seed}", feed.count, "batch") as advance:
            for task in stream:
                if restarts and task.index:
                    learner = spec.make(context_for(stream, options, witness))
                    end_task = _end_task_of(learner)
                started = time.perf_counter()
                for number, x, y, opens in feed.pieces(task.index):
                    due = [board.learnt(task, y) for board in boards]  # before `learn` can alter y
                    loading += time.perf_counter() - started
                    if online:
                        online.before_learning(learner, x, y)
                    loaded = time.perf_counter()
                    if witness:
                        witness.batch = number
                    # Many learners cannot predict before they learn.
                    if onlooker and opens and (number or not _reads_scores(onlooker)):
                        _show(onlooker, learner, *opens, stream.num_classes)
                    learner.learn(x, y)
                    learning += time.perf_counter() - loaded
                    for board in each_variant() if any(due) else ():
                        board.test_anytime(learner)
                    advance(number + 1 - done)
                    done, started = number + 1, time.perf_counter()
                if end_task:
                    end_task()
                    learning += time.perf_counter() - started
                for board in each_variant():
                    board.after(task, learner)
                if online:
                    online.after(task, learner)
    figures = {
        "batches": feed.count,
        "bytes": bytes_held(learner, but=alongside),
        "passes": [given / len(t.train) for given, t in zip(feed.task_rows, stream, strict=True)],
        "late_rows": feed.late_rows,
        "class_incremental": stream.class_incremental,
        "end_task": end_task is not None,
    }
    if isinstance(learner, BuiltInLearner) and (chosen := learner.chosen()):
        figures["chosen"] = chosen
    if not restarts and not only:
        figures |= domain_scores(learner, stream, options.split)
    if online:
        figures |= online.figures()
        first.seconds += online.seconds
    if witness:
        figures |= _detection(witness, Boundaries.of(stream, stream.batches(options.batch_size)))
    seconds = {"loading": loading, "learning": learning}
    return [
        board.figures() | figures | {"seconds": seconds | {"predicting": board.seconds}}
        for board in boards
    ]


def _end_task_of(learner: Learner) -> Callable[[], object] | None:
    """The learner's `end_task`, if it has one that can be called with no arguments."""
    end_task = getattr(learner, "end_task", None)
    if not callable(end_task):
        return None
    try:
        inspect.signature(end_task).bind()
    except TypeError:
        note(f"{type(learner).__name__}.end_task is never called, since it needs arguments.")
        return None
    return end_task


def _attach(learner: Learner, alongside: _Witness | None) -> _Witness | None:
    """Lets a detector watch the learner's steps. Returns it if it can only be shown scores."""
    methods.require_methods(learner, "learner", "learn", "predict")
    if alongside is None:
        return None
    if watch := getattr(learner, "watch", None):
        watch(alongside)
        return None
    outer = (*meta_statistics.FROM_SCORES, *meta_statistics.FROM_INPUT)
    if inner := [name for name in alongside.statistics if name not in outer]:
        raise StreamStoreError(
            f"the detector reads {inner[0]}, and {type(learner).__name__} shows only its scores. "
            f"Give the detector the option statistic={' or '.join(meta_statistics.FROM_SCORES)}."
        )
    return alongside


def _show(detector: _Witness, learner: Learner, x: Any, y: Any, num_classes: int) -> None:
    found = meta_statistics.from_input(x, detector.statistics)
    if _reads_scores(detector):
        scores = predicted(learner, x, num_classes)
        found |= meta_statistics.from_scores(scores, y, detector.statistics)
    detector.update(found)


def _reads_scores(detector: _Witness) -> bool:
    return any(name in meta_statistics.FROM_SCORES for name in detector.statistics)


def _detection(witness: _Witness, changes: Boundaries) -> dict[str, Any]:
    batches = changes.ends[-1]
    stretch = -(-batches // SCORES_KEPT)
    groups = itertools.groupby(witness.scores.items(), lambda item: item[0] // stretch)
    trace = {
        "boundaries": changes.starts,
        "alarms": witness.alarms,
        "scores": [list(max(group, key=lambda item: item[1])) for _, group in groups],
    }
    scores = detection_scores(witness.alarms, changes.starts, changes.gaps, batches)
    return scores | {"detection": trace}


@contextmanager
def global_seeds(seed: int) -> Iterator[None]:
    """For users' methods that draw from the global generators. They are put back afterwards."""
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
