"""Finds the angles that give a wanted forward transfer. It reads training rows alone."""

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
ENOUGH_ROWS = 2000  # held out, over the folds that are used
STEEPEST = 0.01  # between two points of the curve
Fold = tuple[Probe, Features, Indices]

_last_folds: dict[str, list[Fold]] = {}  # they serve every seed


def angles_for(
    part: Part, transfers: Sequence[float], asked: Sequence[float], seed: int
) -> list[float]:
    """An angle for each transfer. The values that the user `asked` for must be in reach."""
    folds, wanted = _folds(part), np.array(transfers)
    highest, lowest = map(_transfer_by_angle(folds, seed, 0), (0, 180))  # under any pattern
    for value in asked:
        if not min(lowest, highest) <= value <= highest:
            # Rounded inwards, so that the ends in the message are accepted.
            top = math.floor(highest * 1000) / 1000
            raise StreamStoreError(
                f"a transfer of {value:g} is out of reach on {part.title}. The reachable range is "
                f"{min(math.ceil(lowest * 1000) / 1000, top):g} to {top:g}, the top being a "
                "probe's AUC with no turn."
            )
    patterns, angles = np.array(turn.patterns_of(seed, len(wanted))), np.zeros(len(wanted))
    for pattern in np.unique(patterns).tolist():
        own = patterns == pattern
        angles[own] = _inverted(_transfer_by_angle(folds, seed, pattern), wanted[own])
    # Three digits hide the last bits, in which machines differ.
    return [float(f"{angle:.3g}") for angle in angles]


def _transfer_by_angle(folds: list[Fold], seed: int, pattern: int) -> Callable[[float], float]:
    """The AUC of probes on training rows that they were not fitted to, once those are turned."""
    bases = []
    for probe, x, y in folds:
        # Scores are linear in the angle's cosine and sine, so three angles give them all.
        linear = Probe(probe.weights, np.zeros_like(probe.offsets))
        steps = [tuple(turn.one_step(pattern, angle).tolist()) for angle in (0, 90, 180)]
        turns = [turn.Turn(turn.pair_seed(seed), totals=step) for step in steps]
        ahead, across, back = (linear.predict(each(x)) for each in turns)
        still = (ahead + back) / 2
        bases.append((ahead - still, across - still, still + probe.offsets, y))

    def transfer(degrees: float) -> float:
        cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
        return float(np.mean([auc(cos * a + sin * b + c, y) or 0.0 for a, b, c, y in bases]))

    return transfer


def _inverted(transfer: Callable[[float], float], wanted: np.ndarray) -> np.ndarray:
    """The first angle at which each value is reached. The curve is filled in only around those."""
    curve = {float(angle): transfer(angle) for angle in range(0, 181, 20)}
    while True:
        angles, transfers = np.array(sorted(curve.items())).T
        falling = np.minimum.accumulate(transfers)
        after = np.unique(np.searchsorted(-falling, -wanted).clip(1, len(angles) - 1))
        coarse = after[
            (-np.diff(falling)[after - 1] > STEEPEST) & (np.diff(angles)[after - 1] > 0.01)
        ]
        if not len(coarse):
            return np.interp(-wanted, -falling, angles)
        curve |= {angle: transfer(angle) for angle in (angles[coarse - 1] + angles[coarse]) / 2}


def _folds(part: Part) -> list[Fold]:
    x, y = TaskSplit(part.train, Transform(), None).sample(MAX_ROWS * FOLDS // (FOLDS - 1))
    classes, y = np.unique(y, return_inverse=True)  # however large the labels are
    key = f"{x.shape} {len(classes)} {xxh3_64_hexdigest(x.data)} {xxh3_64_hexdigest(y.data)}"
    if folds := _last_folds.get(key):
        return folds
    shuffled = seeding.permutation(("folds",), len(y))
    by_class, folds = shuffled[np.argsort(y[shuffled], kind="stable")], []
    for held in (by_class[number::FOLDS] for number in range(FOLDS)):
        if len(np.unique(y[held])) > 1 and sum(len(fold[2]) for fold in folds) < ENOUGH_ROWS:
            probe = Probe.fit(np.delete(x, held, 0), np.delete(y, held), len(classes))
            folds.append((probe, x[held], y[held]))
    if not folds:
        raise StreamStoreError(
            f"{part.title} has too few training rows or classes to calibrate on. Set `angles`."
        )
    _last_folds.clear()
    _last_folds[key] = folds
    return folds
