"""The Stream paper's permutations and grid rotations. Each is one gather."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stream_store import seeding
from stream_store.errors import StreamStoreError
from stream_store.seeding import Indices
from stream_store.store.reader import Features

Shape = tuple[int, ...]
Gather = Callable[[Features, Indices], Features]

VECTOR_ANGLES = tuple(range(5, 45, 5))
MAP_ANGLES = tuple(range(30, 360, 30))


@dataclass(frozen=True)
class Transform:
    """What makes a task differ from its feature set. `value` is a seed, or degrees."""

    kind: Literal["identity", "permutation", "rotation"] = "identity"
    value: int = 0

    def __str__(self) -> str:
        short = {"permutation": "perm", "rotation": "rot"}
        return f"{short[self.kind]}-{self.value}" if self.kind in short else self.kind

    def __call__(self, x: ArrayLike) -> Features:
        """Transforms a batch: (rows, width) or (rows, channels, height, width)."""
        batch = np.ascontiguousarray(x, np.float32)
        if batch.ndim not in (2, 4):
            raise StreamStoreError(f"a transform takes a batch of rows; got shape {batch.shape}.")
        return gather_for(self, batch.shape[1:])(batch, np.arange(len(batch)))


def draw_transforms(seed: int, permutations: int, rotations: int, shape: Shape) -> list[Transform]:
    angles = VECTOR_ANGLES if len(shape) == 1 else MAP_ANGLES
    if rotations > len(angles):
        raise StreamStoreError(
            f"rotations is {rotations}, but features of shape {shape} have only {len(angles)} "
            f"angles ({angles[0]} to {angles[-1]} degrees). Ask for more permutations instead."
        )
    if permutations and shape[0] == 1:
        raise StreamStoreError(
            f"features of shape {shape} have one channel, so a permutation would change nothing. "
            "Store them flattened, or set permutations to 0."
        )
    seeds = [seeding.integer((seed, "permutation", index), 48) for index in range(permutations)]
    chosen = seeding.permutation((seed, "angles"), len(angles))[:rotations]
    drawn = [Transform("permutation", value) for value in seeds]
    drawn += [Transform("rotation", angles[index]) for index in chosen]
    return drawn or [Transform()]


@functools.lru_cache(maxsize=256)
def gather_for(transform: Transform, shape: Shape) -> Gather:
    """A function that picks rows from a table and transforms them."""
    if transform.kind == "identity":
        return _rows
    if transform.kind == "permutation":
        order = seeding.permutation((transform.value, "columns"), shape[0])
        return functools.partial(_columns if len(shape) == 1 else _channels, order)
    if len(shape) == 1:
        side = math.isqrt(shape[0] - 1) + 1
        sources = _rotated_grid(side, side, transform.value)[: shape[0]]
        sources[sources >= shape[0]] = -1  # the padding is zeros
    else:
        sources = _rotated_grid(shape[1], shape[2], transform.value)
    keep = np.where(sources < 0, 0, -1).astype(np.int32)
    return functools.partial(_cells, np.maximum(sources, 0), keep)


def _rows(table: Features, rows: Indices) -> Features:
    return table.take(rows, axis=0)


def _columns(order: Indices, table: Features, rows: Indices) -> Features:
    # "wrap" is numpy's quickest mode; every index is in range anyway.
    return table.take(rows, axis=0).take(order, axis=1, mode="wrap")


def _channels(order: Indices, table: Features, rows: Indices) -> Features:
    planes = table.reshape(-1, *table.shape[2:])
    return planes.take(rows[:, None] * len(order) + order, axis=0)


def _cells(sources: Indices, keep: NDArray[np.int32], table: Features, rows: Indices) -> Features:
    grids = table.take(rows, axis=0).reshape(-1, len(sources)).take(sources, axis=1, mode="wrap")
    # Masking bits is faster than assigning zeros and, unlike multiplying, never gives -0.0.
    bits = grids.view(np.int32)
    bits &= keep
    return grids.reshape(len(rows), *table.shape[1:])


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
