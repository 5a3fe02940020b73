"""Recorded statistics with the true task boundaries, on which detectors are trained."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_store._util.errors import StreamStoreError
from stream_store.detectors.meta_statistics import Statistics

DETECTION_WINDOW = (
    5  # An alarm detects a task if it is raised within this many batches of the task's start.
)
Scores = NDArray[np.float64]


@dataclass(frozen=True)
class Recording:
    """A learner's statistics on a stream, with the true task boundaries.

    `stream_store.record` makes one, and a detector's `fit` takes a list of them. Its length is the
    number of batches, and iterating gives each batch's `Statistics`.

    Args:
        statistics: For each statistic's name, an array with a row for each batch.
        boundaries: The number of the first batch of each new task, in order, counting from 0.
        gaps: The kind of each boundary: "cross-modal", "in-modal" or "distribution".
        fingerprint: The fingerprint of the stream. It is used to check that a detector is not
            scored on the stream that it was tuned on.
    """

    statistics: dict[str, NDArray[Any]]
    boundaries: list[int]
    gaps: list[str]
    fingerprint: str | None = None

    def __len__(self) -> int:
        return len(next(iter(self.statistics.values())))

    def __iter__(self) -> Iterator[Statistics]:
        arrays = self.statistics.values()
        columns = (array.tolist() if array.ndim == 1 else array for array in arrays)
        for values in zip(*columns, strict=True):
            yield Statistics(zip(self.statistics, values, strict=True))


def get_statistic(recording: Recording, name: str) -> NDArray[Any]:
    """Returns the values of one statistic, or raises an error if it was not recorded."""
    if name not in recording.statistics:
        raise StreamStoreError(
            f"the detector reads {name!r}, but the recording has only "
            f"{', '.join(recording.statistics)}. Record that statistic too."
        )
    return recording.statistics[name]


def detection_windows(boundaries: Sequence[int], length: int) -> list[range]:
    """Returns the batches in which an alarm detects each boundary. They stop at the next one."""
    return [
        range(start, min(start + DETECTION_WINDOW, end))
        for start, end in pairwise([*boundaries, length])
    ]


def in_detection_windows(boundaries: Sequence[int], length: int) -> NDArray[np.bool_]:
    """Returns, for each of `length` batches, whether an alarm in it detects a boundary."""
    inside = np.zeros(length, bool)
    for window in detection_windows(boundaries, length):
        inside[window.start : window.stop] = True
    return inside


def best_threshold(scores: Sequence[Scores], recordings: Sequence[Recording]) -> float:
    """Returns the threshold with the highest F1 over all recordings, midway between two scores."""
    window_maxima: list[float] = []
    outside_windows: list[Scores] = []
    for values, recording in zip(scores, recordings, strict=True):
        for window in detection_windows(recording.boundaries, len(values)):
            window_maxima.append(values[window.start : window.stop].max())
        outside_windows.append(values[~in_detection_windows(recording.boundaries, len(values))])
    if not window_maxima:
        raise StreamStoreError("tuning a detector needs a stream of two or more tasks.")
    positives, negatives = np.sort(window_maxima), np.sort(np.concatenate(outside_windows))
    levels = np.concatenate([positives, negatives])
    levels = levels[np.isfinite(levels)]
    candidates = positives[np.isfinite(positives)]
    if not len(candidates):  # No threshold detects a boundary, so choose one that raises no alarm.
        return float(levels.max(initial=0))
    hits = len(positives) - np.searchsorted(positives, candidates)
    false_alarms = len(negatives) - np.searchsorted(negatives, candidates)
    lowest_alarm = candidates[np.argmax(hits / (len(positives) + hits + false_alarms))]
    below = levels[levels < lowest_alarm]
    return float((lowest_alarm + below.max()) / 2 if len(below) else lowest_alarm - 1)
