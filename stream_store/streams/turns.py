"""The arithmetic of turns: rotations in seeded pairs of columns, which lose nothing.

A stream's turns share their pairs, so any number of them add up to one. Each step turns some pairs
forwards and the rest backwards, by one of a few seeded patterns. With one pattern, two steps near a
right angle would negate a task, and four would bring it back.
"""

import functools

import numpy as np

from stream_store._util import seeding
from stream_store._util.seeding import Indices
from stream_store.streams.gathers import Turn

PATTERNS = 16
UNIT = 1_000_000  # to a degree: whole numbers add up exactly


def pair_seed(seed: int) -> int:
    return seeding.integer((seed, "pairs"), 48)


def patterns_of(seed: int, steps: int) -> list[int]:
    """Each in turn; from then on, a draw from the half that has rested longest."""
    waiting, chosen = list(range(PATTERNS)), []
    for step, draw in enumerate(seeding.uniforms((seed, "patterns"), np.arange(steps))):
        chosen.append(waiting.pop(int(draw * PATTERNS / 2) if step >= PATTERNS else 0))
        waiting.append(chosen[-1])
    return chosen


def one_step(pattern: int, degrees: float) -> Indices:
    """What it adds to each pattern's total."""
    return np.where(np.arange(PATTERNS) == pattern, round(degrees * UNIT), 0)


def turn_gather(pairs: int, totals: Indices | tuple[int, ...], shape: tuple[int, ...]) -> Turn:
    order, signs = _pairing(pairs, shape[0])
    return Turn(order, signs @ np.array(totals, np.int64) % (360 * UNIT) / UNIT, len(shape))


@functools.lru_cache(maxsize=8)
def _pairing(pairs: int, width: int) -> tuple[Indices, Indices]:
    draws = seeding.uniforms((pairs, "signs"), np.arange(width // 2 * PATTERNS))
    signs = np.where(draws < 0.5, -1, 1).reshape(-1, PATTERNS)
    return seeding.permutation((pairs, "pairs"), width), signs
