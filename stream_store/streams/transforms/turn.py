"""Turns: rotations in seeded pairs of columns, which lose nothing.

A stream's turns share their pairs, so any number of them add up to one. Each step turns some pairs
forwards and the rest backwards, by one of a few seeded patterns. With one pattern, two steps near a
right angle would negate a task, and four would bring it back.
"""

import functools
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from stream_store._util import seeding
from stream_store._util.seeding import Indices
from stream_store.streams.transforms.base import Batch, Operation, Shape, Transform, take

PATTERNS = 16
UNIT = 1_000_000  # to a degree: whole numbers add up exactly


@dataclass(frozen=True, kw_only=True)
class Turn(Transform):
    """Rotates pairs of columns, or of channels. `value` seeds the pairs; an odd one out stays.

    Attributes:
        step: How many steps the stream has made, the last of them by `degrees`.
        totals: How far the steps of each pattern have turned in all, in `UNIT`s.
    """

    kind: str = "turn"
    step: int = 1
    totals: tuple[int, ...] = field(repr=False)

    def __str__(self) -> str:
        return f"turn-{self.step}-by-{self.degrees:g}"

    def operation(self, shape: Shape) -> Operation:
        order, signs = _pairing(self.value, shape[0])
        units = signs @ np.array(self.totals, np.int64) % (360 * UNIT)
        return _RotatePairs(order, units / UNIT, len(shape))


class _RotatePairs(Operation):
    """Two products and a sum in float32, which every machine rounds alike."""

    def __init__(self, order: Indices, degrees: NDArray[np.float64], ndim: int) -> None:
        first, second = order[: len(order) // 2 * 2].reshape(-1, 2).T
        cos = np.cos(np.radians(degrees)).round(12)  # rounding makes right angles exact
        sin = np.sin(np.radians(degrees)).round(12)
        self.partners = np.arange(len(order))
        self.partners[first], self.partners[second] = second, first
        own, other = np.ones(len(order), np.float32), np.zeros(len(order), np.float32)
        own[first] = own[second] = cos
        other[first], other[second] = -sin, sin
        by_channel = (-1,) + (1,) * (ndim - 1)
        self.own, self.other = own.reshape(by_channel), other.reshape(by_channel)

    def apply(self, x: Batch) -> Batch:
        partners = take(x, self.partners, 1)
        partners *= self.other
        x *= self.own
        x += partners
        return x


def pair_seed(seed: int) -> int:
    """The `value` of all of a stream's turns."""
    return seeding.integer((seed, "pairs"), 48)


def patterns_of(seed: int, steps: int) -> list[int]:
    """Each in turn; from then on, a draw from the half that has rested longest."""
    waiting, chosen = list(range(PATTERNS)), []
    for step, draw in enumerate(seeding.uniforms((seed, "patterns"), np.arange(steps))):
        place = int(draw * PATTERNS / 2) if step >= PATTERNS else 0
        chosen.append(waiting.pop(place))
        waiting.append(chosen[-1])
    return chosen


def one_step(pattern: int, degrees: float) -> Indices:
    """What a step adds to each pattern's total."""
    return np.where(np.arange(PATTERNS) == pattern, round(degrees * UNIT), 0)


@functools.lru_cache(maxsize=8)
def _pairing(pairs: int, width: int) -> tuple[Indices, Indices]:
    draws = seeding.uniforms((pairs, "signs"), np.arange(width // 2 * PATTERNS))
    signs = np.where(draws < 0.5, -1, 1).reshape(-1, PATTERNS)
    return seeding.permutation((pairs, "pairs"), width), signs
