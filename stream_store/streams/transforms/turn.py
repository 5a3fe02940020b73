"""Turns, which are lossless rotations of seeded pairs of columns.

All turns of a stream use the same pairs, so any number of them combine into one turn. Each step
rotates some pairs forwards and the rest backwards, according to one of a few seeded sign patterns.
With a single pattern, two steps of about 90 degrees would negate a task, and four would repeat it.
"""

import functools
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from stream_store._util import seeding
from stream_store._util.seeding import Indices
from stream_store.streams.transforms.base import Batch, Operation, Shape, Transform, take

PATTERNS = 16
UNITS_PER_DEGREE = 1_000_000  # angles are kept as integers, so that their sums are exact


@dataclass(frozen=True, kw_only=True)
class Turn(Transform):
    """Rotates pairs of columns or channels. `value` seeds the pairs. An unpaired one is unchanged.

    Attributes:
        step: The number of steps that the stream has made. The last one was by `degrees`.
        totals: For each sign pattern, the total angle of its steps, in millionths of a degree.
    """

    kind: str = "turn"
    step: int = 1
    totals: tuple[int, ...] = field(repr=False)

    def __str__(self) -> str:
        return f"turn-{self.step}-by-{self.degrees:g}"

    def operation(self, shape: Shape) -> Operation:
        order, signs = _draw_pairs(self.value, shape[0])
        units = signs @ np.array(self.totals, np.int64) % (360 * UNITS_PER_DEGREE)
        return _RotatePairs(order, units / UNITS_PER_DEGREE, len(shape))


class _RotatePairs(Operation):
    """Rotates with two products and a sum in float32, which all machines round identically."""

    def __init__(self, order: Indices, degrees: NDArray[np.float64], ndim: int) -> None:
        first, second = order[: len(order) // 2 * 2].reshape(-1, 2).T
        cos = np.cos(np.radians(degrees)).round(12)  # rounding makes right angles exact
        sin = np.sin(np.radians(degrees)).round(12)
        self.partners = np.arange(len(order))
        self.partners[first], self.partners[second] = second, first
        cosines, sines = np.ones(len(order), np.float32), np.zeros(len(order), np.float32)
        cosines[first] = cosines[second] = cos
        sines[first], sines[second] = -sin, sin
        by_channel = (-1,) + (1,) * (ndim - 1)
        self.cosines, self.sines = cosines.reshape(by_channel), sines.reshape(by_channel)

    def apply(self, x: Batch) -> Batch:
        partners = take(x, self.partners, 1)
        partners *= self.sines
        x *= self.cosines
        x += partners
        return x


def pair_seed(seed: int) -> int:
    """Returns the seed of the column pairs, which all turns of a stream share."""
    return seeding.integer((seed, "pairs"), 48)


def draw_patterns(seed: int, steps: int) -> list[int]:
    """Returns the sign pattern of each step.

    Each pattern is first used once. Later ones are drawn from the least recently used half.
    """
    queue = list(range(PATTERNS))
    patterns = []
    for step, draw in enumerate(seeding.uniforms((seed, "patterns"), np.arange(steps))):
        index = int(draw * PATTERNS / 2) if step >= PATTERNS else 0
        patterns.append(queue.pop(index))
        queue.append(patterns[-1])
    return patterns


def step_totals(pattern: int, degrees: float) -> Indices:
    """Returns the angle that one step adds to the total of each sign pattern."""
    return np.where(np.arange(PATTERNS) == pattern, round(degrees * UNITS_PER_DEGREE), 0)


@functools.lru_cache(maxsize=8)
def _draw_pairs(seed: int, width: int) -> tuple[Indices, Indices]:
    """Returns a column order in which neighbours are paired, and each pair's sign by pattern."""
    draws = seeding.uniforms((seed, "signs"), np.arange(width // 2 * PATTERNS))
    signs = np.where(draws < 0.5, -1, 1).reshape(-1, PATTERNS)
    return seeding.permutation((seed, "pairs"), width), signs
