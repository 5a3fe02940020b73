"""The Stream paper's 63 ways to turn a statistic into an alarm (its Tables 16 to 19)."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from stream_store._util.progress import progress
from stream_store.detectors import meta_statistics
from stream_store.detectors.base import ThresholdDetector
from stream_store.detectors.bayes import Bayes
from stream_store.detectors.recording import Recording, best_threshold
from stream_store.detectors.similarity import Similarity
from stream_store.detectors.z import Z
from stream_store.evaluation import metrics
from stream_store.evaluation.detection import detection_scores


def all_heuristics() -> Iterator[tuple[str, ThresholdDetector]]:
    """Yields the name of each heuristic's detector, and the untuned detector."""
    for statistic in meta_statistics.NAMES:
        scalar = statistic in meta_statistics.SCALARS
        if not scalar:
            yield "similarity", Similarity(statistic=statistic)
        if statistic not in meta_statistics.UNREDUCED:
            yield "z", Z(statistic=statistic)
            yield "bayes", Bayes(statistic=statistic)
            yield "bayes", Bayes(statistic=statistic, aggregate="max")
            if not scalar:
                yield "z", Z(statistic=statistic, aggregate="max")


def score_heuristics(
    dummies: Sequence[Recording], held_out: Sequence[Recording]
) -> list[dict[str, Any]]:
    """Tunes each heuristic on the dummies, and returns its held-out scores, the best first."""
    rows, heuristics = [], list(all_heuristics())
    with progress("protocols", len(heuristics), "protocol") as advance:
        for name, detector in heuristics:
            tuning = [detector.scores(each) for each in dummies]
            testing = [detector.scores(each) for each in held_out]
            threshold = best_threshold(tuning, dummies)
            pairs = zip([*tuning, *testing], [*dummies, *held_out], strict=True)
            best_for_each = [best_threshold([scores], [recording]) for scores, recording in pairs]
            rows.append(
                {
                    "detector": name,
                    "statistic": detector.statistic,
                    "aggregate": getattr(detector, "aggregate", None),
                    "threshold": threshold,
                    "dummy_f1": mean_f1(tuning, threshold, dummies),
                    "f1": mean_f1(testing, threshold, held_out),
                    "vmr": metrics.dispersion(best_for_each),
                }
            )
            advance(1)
    return sorted(rows, key=lambda row: -(row["f1"] or 0))


def mean_f1(scores: list[Any], threshold: float, recordings: Sequence[Recording]) -> float | None:
    """Returns the mean F1 over recordings, if every score above the threshold is an alarm."""
    alarms = (np.flatnonzero(each > threshold).tolist() for each in scores)
    return metrics.mean(map(f1, alarms, recordings))


def f1(alarms: list[int], recording: Recording) -> float | None:
    """Returns the F1 of alarms, which are given as batch numbers."""
    return detection_scores(alarms, recording.boundaries, recording.gaps, len(recording))["f1"]


def replayed_f1(detector: Any, recordings: Sequence[Recording]) -> float | None:
    """Returns a trained built-in detector's mean F1 on recorded statistics."""
    return mean_f1([detector.scores(each) for each in recordings], detector.threshold, recordings)
