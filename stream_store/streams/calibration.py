"""Finds the angles that give a wanted forward transfer. It reads training rows alone."""

import itertools
import math
from typing import TYPE_CHECKING

import numpy as np
from xxhash import xxh3_64_hexdigest

from stream_store import seeding
from stream_store.auc import auc
from stream_store.errors import StreamStoreError
from stream_store.seeding import Indices
from stream_store.store.reader import Features
from stream_store.streams.gathers import Gather
from stream_store.streams.groups import Part
from stream_store.streams.probe import MOST_ROWS, Probe
from stream_store.streams.task import TaskSplit
from stream_store.streams.transforms import turn

if TYPE_CHECKING:
    from stream_store.streams.recipe import Recipe

FOLDS = 5
ENOUGH_ROWS = 2000  # held out, over the folds that are used
STEEPEST = 0.01  # between two points of the curve
Fold = tuple[Probe, Features, Indices]

_last_folds: dict[str, list[Fold]] = {}  # they serve every seed


def angles_for(part: Part, recipe: "Recipe", seed: int) -> list[float]:
    if part.features.shape[0] < 2:
        raise StreamStoreError(f"a turn needs two columns or channels; {part.title} has one.")
    if recipe.angles:
        return list(recipe.angles)
    angles, transfers = transfer_curve(part, seed)
    # Rounded inwards, so that the ends in the message are accepted.
    lowest, highest = math.ceil(transfers[-1] * 1000) / 1000, int(transfers[0] * 1000) / 1000
    wanted = np.array(recipe.transfer or recipe.transfer_range)
    for value in wanted[(wanted < transfers[-1]) | (wanted > transfers[0])][:1]:
        raise StreamStoreError(
            f"a transfer of {value:g} is out of reach on {part.title}. The reachable range is "
            f"{min(lowest, highest):g} to {highest:g}, the top being a probe's AUC with no turn."
        )
    if recipe.transfer_range and recipe.tasks:
        draws = seeding.uniforms((seed, "transfer"), np.arange(recipe.tasks - 1))
        wanted = wanted.min() + draws * np.ptp(wanted)
    # Three digits hide the last bits, in which machines differ.
    return [float(f"{angle:.3g}") for angle in np.interp(-wanted, -transfers, angles)]


def transfer_curve(part: Part, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Rising angles and falling AUCs, of probes on training rows that they were not fitted to."""
    bases = []
    for probe, x, y in _folds(part):
        # Scores are linear in the angle's cosine and sine, so three angles give them all.
        linear = Probe(probe.weights, np.zeros_like(probe.offsets))
        ahead, across, back = (linear.predict(turn(seed, angle)(x)) for angle in (0, 90, 180))
        still = (ahead + back) / 2
        bases.append((ahead - still, across - still, still + probe.offsets, y))

    def transfer(degrees: float) -> float:
        cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
        return float(np.mean([auc(cos * a + sin * b + c, y) or 0.0 for a, b, c, y in bases]))

    curve = {float(angle): transfer(angle) for angle in range(0, 181, 10)}
    while between := [
        (a + b) / 2
        for a, b in itertools.pairwise(sorted(curve))
        if curve[a] - curve[b] > STEEPEST and b - a > 0.01
    ]:
        curve |= {angle: transfer(angle) for angle in between}
    angles, transfers = np.array(sorted(curve.items())).T
    return angles, np.minimum.accumulate(transfers)


def _folds(part: Part) -> list[Fold]:
    x, y = TaskSplit(part.train, Gather(), None)._sample(MOST_ROWS * FOLDS // (FOLDS - 1))
    key = f"{x.shape} {part.num_classes} {xxh3_64_hexdigest(x.data)} {xxh3_64_hexdigest(y.data)}"
    if folds := _last_folds.get(key):
        return folds
    shuffled = seeding.permutation(("folds",), len(y))
    by_class, folds = shuffled[np.argsort(y[shuffled], kind="stable")], []
    for held in (by_class[number::FOLDS] for number in range(FOLDS)):
        if len(np.unique(y[held])) > 1 and sum(len(fold[2]) for fold in folds) < ENOUGH_ROWS:
            probe = Probe.fit(np.delete(x, held, 0), np.delete(y, held), part.num_classes)
            folds.append((probe, x[held], y[held]))
    if not folds:
        raise StreamStoreError(
            f"{part.title} has too few training rows or classes to calibrate on. Set `angles`."
        )
    _last_folds.clear()
    _last_folds[key] = folds
    return folds
