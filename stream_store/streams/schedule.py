"""Which part and transform each task has, and for how many rows it trains.

Tasks come in passes: every part under every transform, shuffled. A round is `repeats` passes with
the same transforms. Everything follows from a task's number, so a stream of any length is free.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from stream_store._util import seeding
from stream_store.streams import turns
from stream_store.streams.groups import Part
from stream_store.streams.transforms import Shape, Transform, draw_transforms

if TYPE_CHECKING:
    from stream_store.streams.recipe import Recipe

PASSES_KEPT = 4


class Schedule:
    def __init__(self, parts: list[Part], recipe: "Recipe", seed: int, shape: Shape) -> None:
        self.recipe = recipe
        self.seed = seed
        self._parts = parts
        self._shape = shape
        self._repeats = recipe.repeats or 1
        self._transforms: dict[int, list[Transform]] = {}
        self._orders: dict[int, list[int]] = {}
        self._pass_length = len(parts) * len(self._round(0))
        self.round_length = self._pass_length * self._repeats
        self.length = None if recipe.endless else recipe.tasks or self.round_length
        if self.length is None or self.length > self.round_length:
            self._round(1)  # so that a stream which cannot go on says so now

    def part(self, index: int) -> Part:
        return self._parts[self._pair(index) * len(self._parts) // self._pass_length]

    def transform(self, index: int) -> Transform:
        transforms = self._round(index // self.round_length)
        return transforms[self._pair(index) % len(transforms)]

    def visit(self, index: int) -> int:
        return index // self._pass_length % self._repeats

    def rows(self, index: int, batch_size: int) -> int:
        """The Stream paper's appendix F: whole epochs, then a chance to switch at each batch."""
        size, recipe = len(self.part(index).train), self.recipe
        if recipe.online:
            return size
        key = (self.seed, "switch", index)
        extra = seeding.failures_before_success(key, recipe.switch_probability)
        return (-(-recipe.epochs * size // batch_size) + extra) * batch_size

    def _round(self, number: int) -> list[Transform]:
        if (transforms := self._transforms.get(number)) is None:
            counts = self.recipe.permutations or 0, self.recipe.rotations or 0
            transforms = draw_transforms(self.seed, *counts, self._shape, number)
            self._transforms = _recent(self._transforms) | {number: transforms}
        return transforms

    def _pair(self, index: int) -> int:
        number, place = divmod(index, self._pass_length)
        if self.recipe.shuffle is False:
            return place
        if (order := self._orders.get(number)) is None:
            order = self._order(number)
            self._orders = _recent(self._orders) | {number: order}
        return order[place]

    def _order(self, number: int) -> list[int]:
        """No task follows itself where one pass ends and its repeat begins."""
        visit = number % self._repeats
        if self._pass_length <= 2:
            return self._shuffled(number - visit)
        order = self._shuffled(number)
        if visit and order[0] == self._shuffled(number - 1)[-1]:
            order[:2] = order[1], order[0]
        return order

    def _shuffled(self, number: int) -> list[int]:
        key = (self.seed, "tasks", number) if number else (self.seed, "tasks")
        return seeding.permutation(key, self._pass_length).tolist()


class TurnSchedule(Schedule):
    """One part. Each task is turned by its angle from the task before."""

    def __init__(self, part: Part, recipe: "Recipe", seed: int, angles: Sequence[float]) -> None:
        self._angles, self._patterns = angles, turns.patterns_of(seed, len(angles))
        self._totals = np.cumsum(list(map(turns.one_step, self._patterns, angles)), 0)
        self.recipe, self.seed, self._parts = recipe, seed, [part]
        self.length = self.round_length = self._pass_length = len(angles) + 1
        self._repeats = 1

    def transform(self, index: int, share: float = 1) -> Transform:
        """With that share of the task's own step made."""
        if not index:
            return Transform()
        pattern, angle = self._patterns[index - 1], self._angles[index - 1]
        totals = self._totals[index - 1] - turns.one_step(pattern, (1 - share) * angle)
        pairs = turns.pair_seed(self.seed)
        return Transform("turn", pairs, None, index, share * angle, tuple(totals.tolist()))

    def drifted(self, index: int, rows_given: int, batch_size: int) -> Transform:
        """The turn of the batch that brings a task to `rows_given`."""
        assert self.recipe.drift
        drifting = self.recipe.drift * self.rows(index, batch_size)
        return self.transform(index, min(rows_given / drifting, 1))

    def _pair(self, index: int) -> int:
        return index


def _recent(cache: dict[int, Any]) -> dict[int, Any]:
    return dict(list(cache.items())[1 - PASSES_KEPT :])
