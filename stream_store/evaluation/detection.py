"""Scores a detector's alarms against the true task boundaries."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stream_store.detectors.recording import detection_windows, in_detection_windows
from stream_store.evaluation.metrics import mean
from stream_store.evaluation.scores import Value


def detection_scores(
    alarms: Sequence[int], boundaries: Sequence[int], gaps: Sequence[str], batch_count: int
) -> dict[str, Any]:
    """Returns F1, precision, recall, delay and false alarms, overall and for each kind of gap.

    A boundary is detected if an alarm falls in the window of batches that follows it. Every alarm
    outside these windows is false, and counts against the boundary before it.

    Args:
        alarms: The numbers of the batches in which the detector raised an alarm.
        boundaries: The numbers of the batches in which a new task begins.
        gaps: The kind of gap at each boundary.
        batch_count: The number of batches in the stream.
    """
    is_alarm = np.zeros(batch_count, bool)
    is_alarm[list(alarms)] = True
    delays = []
    for window in detection_windows(boundaries, batch_count):
        in_window = is_alarm[window.start : window.stop]
        delays.append(int(in_window.argmax()) if in_window.any() else None)
    outside_windows = ~in_detection_windows(boundaries, batch_count)
    false_alarms = np.flatnonzero(is_alarm & outside_windows)
    tasks_of_false_alarms = np.searchsorted(boundaries, false_alarms)
    false_by_boundary = np.bincount(tasks_of_false_alarms, minlength=len(boundaries) + 1)[1:]
    by_gap = {}
    for gap in sorted(set(gaps)):
        indices = [index for index, each in enumerate(gaps) if each == gap]
        by_gap[gap] = _scores([delays[i] for i in indices], int(false_by_boundary[indices].sum()))
    rate = len(false_alarms) / int(outside_windows.sum()) if outside_windows.any() else None
    return _scores(delays, len(false_alarms)) | {"false_alarm_rate": rate, "by_gap": by_gap}


def _scores(delays: list[int | None], false_alarms: int) -> dict[str, Value]:
    """`delays` has an entry for each boundary, which is None if the boundary was missed."""
    detected = sum(delay is not None for delay in delays)
    return {
        "f1": 2 * detected / (len(delays) + detected + false_alarms) if delays else None,
        "precision": detected / (detected + false_alarms) if detected + false_alarms else None,
        "recall": detected / len(delays) if delays else None,
        "delay": mean(delays),
        "false_alarms": false_alarms,
    }
