"""Records a detector's alarms during a run."""

import itertools
import math
from typing import Any

import numpy as np

from stream_store._util.errors import StreamStoreError
from stream_store.detectors import Detector, meta_statistics
from stream_store.evaluation.detection import detection_scores
from stream_store.evaluation.feeding import BatchPart
from stream_store.evaluation.predictions import predict_logits
from stream_store.evaluation.tracker import Stopwatch, Tracker
from stream_store.learners import Learner
from stream_store.streams.boundaries import Boundaries
from stream_store.streams.task import Task

MAX_PLOTTED_SCORES = 2000  # A longer run keeps the highest score of each interval of batches.


class DetectorMonitor(Tracker):
    """Wraps a detector, and records the batches in which it raises an alarm.

    It has a detector's interface, so the learner can be given it in place of the detector. For
    that reason it holds neither the stream nor the true boundaries.

    Attributes:
        statistics: The names of the statistics that the detector reads.
        updated_by_loop: Whether the loop computes those statistics. Otherwise the learner does.
    """

    def __init__(self, detector: Detector, num_classes: int, stopwatch: Stopwatch) -> None:
        self.statistics = meta_statistics.statistics_read_by(detector)
        self.updated_by_loop = False
        self._detector = detector
        self._reads_scores = any(name in meta_statistics.FROM_SCORES for name in self.statistics)
        self._num_classes = num_classes
        self._stopwatch = stopwatch
        self._batch = 0
        self._alarms: list[int] = []
        self._scores: dict[int, float] = {}

    def attach_to(self, learner: Learner) -> None:
        """Connects the detector to a learner whose constructor does not take one.

        A learner with a `watch` method reports its own statistics. For any other learner, the loop
        computes the statistics that follow from its inputs and its predictions.
        """
        if watch := getattr(learner, "watch", None):
            watch(self)
            return
        available = (*meta_statistics.FROM_SCORES, *meta_statistics.FROM_INPUT)
        if missing := [name for name in self.statistics if name not in available]:
            raise StreamStoreError(
                f"the detector reads {missing[0]}, and {type(learner).__name__} shows only its "
                "scores. Give the detector the option "
                f"statistic={' or '.join(meta_statistics.FROM_SCORES)}."
            )
        self.updated_by_loop = True

    def update(self, statistics: Any) -> bool:
        """Passes one batch's statistics to the detector, and records its answer."""
        answer = self._detector.update(statistics)
        if answer is not None and (math.prod(np.shape(answer)) != 1 or answer not in (0, 1)):
            raise StreamStoreError(
                f"{type(self._detector).__name__}.update must give True or False, not {answer!r}. "
                "Compare the score with a threshold."
            )
        # A batch may be learnt in several parts, but it counts as one alarm.
        if answer and self._alarms[-1:] != [self._batch]:
            self._alarms.append(self._batch)
        score = getattr(self._detector, "score", None)
        if isinstance(score, float | int | np.floating) and math.isfinite(score):
            self._scores[self._batch] = float(score)
        return bool(answer)

    def before_batch(self, learner: Learner, task: Task, batch: BatchPart) -> None:
        self._batch = batch.number
        if not self.updated_by_loop or batch.whole is None:
            return
        if self._reads_scores and batch.number == 0:
            return  # Many learners cannot predict before they have learnt anything.
        with self._stopwatch.measure("learning"):
            x, y = batch.whole
            statistics = meta_statistics.input_statistics(x, self.statistics)
            if self._reads_scores:
                logits = predict_logits(learner, x, self._num_classes)
                statistics |= meta_statistics.logit_statistics(logits, y, self.statistics)
            self.update(statistics)

    def score_alarms(self, boundaries: Boundaries) -> dict[str, Any]:
        """Returns the detection metrics, given the true boundaries."""
        batch_count = boundaries.ends[-1]
        interval = math.ceil(batch_count / MAX_PLOTTED_SCORES)
        groups = itertools.groupby(self._scores.items(), lambda item: item[0] // interval)
        trace = {
            "boundaries": boundaries.starts,
            "alarms": self._alarms,
            "scores": [list(max(group, key=lambda item: item[1])) for _, group in groups],
        }
        scores = detection_scores(self._alarms, boundaries.starts, boundaries.gaps, batch_count)
        return scores | {"detection": trace}
