"""Finds the angles that give a target forward transfer. It reads only training rows."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from xxhash import xxh3_64_hexdigest

from stream_store._util import seeding
from stream_store._util.auc import auc
from stream_store._util.errors import StreamStoreError
from stream_store._util.seeding import Indices
from stream_store.store.reader import Features
from stream_store.streams.parts import Part
from stream_store.streams.probe import MAX_ROWS, Probe
from stream_store.streams.task_split import TaskSplit
from stream_store.streams.transforms import turn
from stream_store.streams.transforms.base import Transform

FOLDS = 5
TARGET_HOLDOUT_ROWS = 2000  # no more folds are fitted once this many rows are held out in total
MAX_TRANSFER_STEP = 0.01  # between the two points of the curve that surround a target
MIN_ANGLE_STEP = 0.01  # degrees
Fold = tuple[Probe, Features, Indices]  # a probe, and the held-out features and labels

_fold_cache: dict[str, list[Fold]] = {}  # the folds of the latest data, which all seeds share


class UnreachableTransfer(StreamStoreError):
    """A requested transfer lies outside `reachable`, the lowest and highest possible values."""

    reachable: tuple[float, float]


def calibrate_angles(
    part: Part, transfers: Sequence[float], requested: Sequence[float], seed: int
) -> list[float]:
    """Returns an angle for each of `transfers`.

    `requested` holds the values that the user gave. It is an error if no angle gives one of them.
    """
    folds = _fit_folds(part)
    # The transfers at 0 and 180 degrees are the same for every sign pattern.
    highest, lowest = map(_transfer_by_angle(folds, seed, 0), (0, 180))
    for value in requested:
        if not min(lowest, highest) <= value <= highest:
            # The limits are rounded inwards, so that the values in the message are accepted.
            top = math.floor(highest * 1000) / 1000
            bottom = min(math.ceil(lowest * 1000) / 1000, top)
            error = UnreachableTransfer(
                f"a transfer of {value:g} is out of reach on {part.title}. The reachable range is "
                f"{bottom:g} to {top:g}, where the upper limit is a probe's AUC with no turn."
            )
            error.reachable = bottom, top
            raise error
    targets = np.array(transfers)
    patterns = np.array(turn.draw_patterns(seed, len(targets)))
    angles = np.zeros(len(targets))
    for pattern in np.unique(patterns).tolist():
        steps = patterns == pattern
        angles[steps] = _invert(_transfer_by_angle(folds, seed, pattern), targets[steps])
    # Rounding to three digits removes the last bits, which differ between machines.
    return [float(f"{angle:.3g}") for angle in angles]


def _transfer_by_angle(folds: list[Fold], seed: int, pattern: int) -> Callable[[float], float]:
    """Returns a function from an angle to the probes' mean AUC on held-out rows turned by it."""
    terms = []
    for probe, x, y in folds:
        # Logits are linear in the angle's cosine and sine, so three angles determine all others.
        linear = Probe(probe.weights, np.zeros_like(probe.intercepts))
        steps = [tuple(turn.step_totals(pattern, angle).tolist()) for angle in (0, 90, 180)]
        turns = [turn.Turn(turn.pair_seed(seed), totals=step) for step in steps]
        at_0, at_90, at_180 = (linear.predict(transform(x)) for transform in turns)
        constant = (at_0 + at_180) / 2
        terms.append((at_0 - constant, at_90 - constant, constant + probe.intercepts, y))

    def transfer(degrees: float) -> float:
        cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
        return float(np.mean([auc(cos * a + sin * b + c, y) or 0.0 for a, b, c, y in terms]))

    return transfer


def _invert(transfer: Callable[[float], float], targets: np.ndarray) -> np.ndarray:
    """Returns the smallest angle at which the transfer falls to each target.

    It starts from a coarse curve, and bisects only the intervals that contain a target.
    """
    curve = {float(angle): transfer(angle) for angle in range(0, 181, 20)}
    while True:
        angles, transfers = np.array(sorted(curve.items())).T
        decreasing = np.minimum.accumulate(transfers)
        ends = np.unique(np.searchsorted(-decreasing, -targets).clip(1, len(angles) - 1))
        is_steep = -np.diff(decreasing)[ends - 1] > MAX_TRANSFER_STEP
        is_wide = np.diff(angles)[ends - 1] > MIN_ANGLE_STEP
        coarse = ends[is_steep & is_wide]
        if not len(coarse):
            return np.interp(-targets, -decreasing, angles)
        curve |= {angle: transfer(angle) for angle in (angles[coarse - 1] + angles[coarse]) / 2}


def _fit_folds(part: Part) -> list[Fold]:
    """Fits a probe for each stratified fold of a sample of the training rows."""
    x, y = TaskSplit(part.train, Transform(), None).sample(MAX_ROWS * FOLDS // (FOLDS - 1))
    classes, y = np.unique(y, return_inverse=True)  # the stored labels may be very large
    key = f"{x.shape} {len(classes)} {xxh3_64_hexdigest(x.data)} {xxh3_64_hexdigest(y.data)}"
    if folds := _fold_cache.get(key):
        return folds
    shuffled = seeding.permutation(("folds",), len(y))
    by_class = shuffled[np.argsort(y[shuffled], kind="stable")]
    folds = []
    for number in range(FOLDS):
        holdout = by_class[number::FOLDS]
        rows_so_far = sum(len(labels) for _, _, labels in folds)
        if len(np.unique(y[holdout])) > 1 and rows_so_far < TARGET_HOLDOUT_ROWS:
            probe = Probe.fit(np.delete(x, holdout, 0), np.delete(y, holdout), len(classes))
            folds.append((probe, x[holdout], y[holdout]))
    if not folds:
        raise StreamStoreError(
            f"{part.title} has too few training rows or classes to calibrate on. Set `angles`."
        )
    _fold_cache.clear()
    _fold_cache[key] = folds
    return folds
