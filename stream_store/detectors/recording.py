"""A dummy learner's statistics with the true boundaries: what detectors are trained on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_store._util.errors import StreamStoreError
from stream_store.detectors.meta_statistics import Statistics

WINDOW = 5  # batches, from a task's first, in which an alarm finds it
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
        fingerprint: That of its stream, so that a detector is not scored where it was tuned.
    """

    statistics: dict[str, NDArray[Any]]
    boundaries: list[int]
    gaps: list[str]
    fingerprint: str | None = None

    def __len__(self) -> int:
        return len(next(iter(self.statistics.values())))

    def __iter__(self) -> Iterator[Statistics]:
        columns = (a.tolist() if a.ndim == 1 else a for a in self.statistics.values())
        for values in zip(*columns, strict=True):
            yield Statistics(zip(self.statistics, values, strict=True))


def recorded(recording: Recording, name: str) -> NDArray[Any]:
    """Returns the values of one statistic, or raises an error if it was not recorded."""
    if name not in recording.statistics:
        raise StreamStoreError(
            f"the detector reads {name!r}, but the recording has only "
            f"{', '.join(recording.statistics)}. Record that statistic too."
        )
    return recording.statistics[name]


def windows(boundaries: Sequence[int], length: int) -> list[range]:
    """The batches that count for each boundary. A window stops at the next one."""
    ends = [*boundaries[1:], length]
    return [range(b, min(b + WINDOW, end)) for b, end in zip(boundaries, ends, strict=False)]


def in_windows(boundaries: Sequence[int], length: int) -> NDArray[np.bool_]:
    """For each batch, whether an alarm there counts as finding a boundary."""
    inside = np.zeros(length, bool)
    for window in windows(boundaries, length):
        inside[window.start : window.stop] = True
    return inside


def best_threshold(scores: Sequence[Scores], recordings: Sequence[Recording]) -> float:
    """The threshold of highest F1 over all the recordings, midway between two scores."""
    maxima: list[float] = []
    quiet: list[Scores] = []
    for each, recording in zip(scores, recordings, strict=True):
        maxima += [each[w.start : w.stop].max() for w in windows(recording.boundaries, len(each))]
        quiet.append(each[~in_windows(recording.boundaries, len(each))])
    if not maxima:
        raise StreamStoreError("a detector is tuned on a stream of two or more tasks.")
    peaks, others = np.sort(maxima), np.sort(np.concatenate(quiet))
    levels = np.concatenate([peaks, others])
    levels = levels[np.isfinite(levels)]
    candidates = peaks[np.isfinite(peaks)]
    if not len(candidates):  # it could find no boundary, so it may as well be silent
        return float(levels.max(initial=0))
    found = len(peaks) - np.searchsorted(peaks, candidates)
    false = len(others) - np.searchsorted(others, candidates)
    lowest_alarm = candidates[np.argmax(found / (len(peaks) + found + false))]
    below = levels[levels < lowest_alarm]
    return float((lowest_alarm + below.max()) / 2 if len(below) else lowest_alarm - 1)
