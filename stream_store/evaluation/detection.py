"""Scores a detector's alarms against the true boundaries."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stream_store.detectors.recording import in_windows, windows
from stream_store.evaluation.metrics import mean
from stream_store.evaluation.scores import Value


def detection_scores(
    alarms: Sequence[int], boundaries: Sequence[int], gaps: Sequence[str], batches: int
) -> dict[str, Any]:
    """A boundary is found by any alarm in its window; every alarm outside the windows is false.

    By gap kind, a false alarm counts against the boundary before it.
    """
    raised = np.zeros(batches, bool)
    raised[list(alarms)] = True
    delays = [
        int(raised[w.start : w.stop].argmax()) if raised[w.start : w.stop].any() else None
        for w in windows(boundaries, batches)
    ]
    quiet = ~in_windows(boundaries, batches)
    false = np.flatnonzero(raised & quiet)
    after = np.bincount(np.searchsorted(boundaries, false), minlength=len(boundaries) + 1)[1:]
    by_gap = {}
    for gap in sorted(set(gaps)):
        own = [index for index, each in enumerate(gaps) if each == gap]
        by_gap[gap] = _scores([delays[index] for index in own], int(after[own].sum()))
    rate = len(false) / int(quiet.sum()) if quiet.any() else None
    return _scores(delays, len(false)) | {"false_alarm_rate": rate, "by_gap": by_gap}


def _scores(delays: list[int | None], false: int) -> dict[str, Value]:
    found = sum(delay is not None for delay in delays)
    return {
        "f1": 2 * found / (len(delays) + found + false) if delays else None,
        "precision": found / (found + false) if found + false else None,
        "recall": found / len(delays) if delays else None,
        "delay": mean(delays),
        "false_alarms": false,
    }
