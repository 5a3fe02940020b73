"""The Stream paper's permutations and grid rotations, and the turn, which loses nothing."""

import functools
import math
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from stream_store._util import seeding
from stream_store._util.errors import StreamStoreError
from stream_store._util.seeding import Indices
from stream_store.store.reader import Features
from stream_store.streams.gathers import Gather
from stream_store.streams.turns import turn_gather

Shape = tuple[int, ...]

VECTOR_ANGLES = tuple(range(5, 45, 5))
MAP_ANGLES = tuple(range(30, 360, 30))


@dataclass(frozen=True)
class Transform:
    """What makes a task differ from its feature set. `value` is a seed, or degrees.

    There are few angles, so the later rounds of a long stream permute by the seed `base` first.
    A turn's `value` seeds its pairs. It is the `step`-th, `degrees` on from the task before.
    """

    kind: Literal["identity", "permutation", "rotation", "turn"] = "identity"
    value: int = 0
    base: int | None = None
    step: int = field(default=0, repr=False)
    degrees: float = field(default=0.0, repr=False)
    totals: tuple[int, ...] = field(default=(), repr=False)

    def __str__(self) -> str:
        if self.kind == "turn":
            return f"turn-{self.step}-by-{self.degrees:g}"
        short = {"permutation": "perm", "rotation": "rot"}
        own = f"{short[self.kind]}-{self.value}" if self.kind in short else self.kind
        return own if self.base is None else f"perm-{self.base}+{own}"

    def __call__(self, x: ArrayLike) -> Features:
        """Transforms a batch: (rows, width) or (rows, channels, height, width)."""
        batch = np.ascontiguousarray(x, np.float32)
        if batch.ndim not in (2, 4):
            raise StreamStoreError(f"a transform takes a batch of rows; got shape {batch.shape}.")
        return gather_for(self, batch.shape[1:])(batch, np.arange(len(batch)))


def draw_transforms(
    seed: int, permutations: int, rotations: int, shape: Shape, round_number: int
) -> list[Transform]:
    angles = VECTOR_ANGLES if len(shape) == 1 else MAP_ANGLES
    if rotations > len(angles):
        raise StreamStoreError(
            f"rotations is {rotations}, but features of shape {shape} have only {len(angles)} "
            f"angles ({angles[0]} to {angles[-1]} degrees). Ask for more tasks instead."
        )
    if (permutations or round_number) and shape[0] == 1:
        raise StreamStoreError(
            f"features of shape {shape} have one channel, so a permutation would change nothing. "
            "Store them flattened, or use one round of rotations alone."
        )
    key = (seed, "round", round_number) if round_number else (seed,)
    base = seeding.integer((*key, "base"), 48) if round_number else None
    seeds = [seeding.integer((*key, "permutation", index), 48) for index in range(permutations)]
    chosen = seeding.permutation((*key, "angles"), len(angles))[:rotations]
    drawn = [Transform("permutation", value) for value in seeds]
    drawn += [Transform("rotation", angles[index], base) for index in chosen]
    return drawn or [Transform() if base is None else Transform("permutation", base)]


@functools.lru_cache(maxsize=64)
def gather_for(transform: Transform, shape: Shape) -> Gather:
    if transform.kind == "turn":
        return turn_gather(transform.value, transform.totals, shape)
    seed = transform.value if transform.kind == "permutation" else transform.base
    order = None if seed is None else seeding.permutation((seed, "columns"), shape[0])
    rotates = transform.kind == "rotation"
    if len(shape) > 1:
        return Gather(
            order, _rotated_grid(shape[1], shape[2], transform.value) if rotates else None
        )
    if not rotates:
        return Gather(cells=order)
    side = math.isqrt(shape[0] - 1) + 1
    sources = _rotated_grid(side, side, transform.value)[: shape[0]]
    sources[sources >= shape[0]] = -1  # the padding is zeros
    return Gather(cells=sources if order is None else np.where(sources < 0, -1, order[sources]))


def _rotated_grid(height: int, width: int, degrees: int) -> Indices:
    """The cell that each cell comes from after a counter-clockwise turn, or -1 from outside.

    Some cells land exactly between two others. To round those as torchvision does, this works in
    float32 on coordinates scaled to [-1, 1].
    """
    single = np.float32
    cos, sin = single(math.cos(math.radians(degrees))), single(math.sin(math.radians(degrees)))
    x = np.arange(width, dtype=single) - single((width - 1) / 2)
    y = np.arange(height, dtype=single)[:, None] - single((height - 1) / 2)

    def nearest(along_x: Any, along_y: Any, size: int) -> Indices:
        half = single(size / 2)
        scaled = x * (along_x / half) + y * (along_y / half)
        return np.rint((scaled + single(1)) * half - single(0.5)).astype(np.int64)

    column, row = nearest(cos, -sin, width), nearest(sin, cos, height)
    inside = (column >= 0) & (column < width) & (row >= 0) & (row < height)
    return np.where(inside, row * width + column, -1).ravel()
