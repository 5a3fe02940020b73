"""Decides each task's part and transform, and the number of rows that it trains on.

Tasks come in passes. A pass has every part under every transform, in a shuffled order. A round is
`repeats` passes with the same transforms. A task is computed from its index alone, so a long stream
costs no more to make than a short one.
"""

from typing import Any

from stream_store._util import seeding
from stream_store._util.errors import StreamStoreError
from stream_store._util.seeding import Key
from stream_store.store.reader import FeatureSet
from stream_store.streams.options import StreamOptions
from stream_store.streams.parts import Part
from stream_store.streams.task import Gap, Task
from stream_store.streams.task_split import TaskSplit
from stream_store.streams.transforms.base import Shape, Transform
from stream_store.streams.transforms.permutation import Permutation
from stream_store.streams.transforms.rotation import Rotation

MAX_CACHE_ENTRIES = 4
VECTOR_ANGLES = tuple(range(5, 45, 5))
MAP_ANGLES = tuple(range(30, 360, 30))


class Schedule:
    """The tasks of a stream, by index. A scenario may subclass it."""

    drift: float = 0  # the fraction of a task over which its transform is gradually applied
    angles: tuple[float, ...] | None = None  # the degrees from each task to the next, for turns
    transfers: tuple[float, ...] | None = None  # the targets to which `angles` were calibrated

    def __init__(self, parts: list[Part], options: StreamOptions, seed: int) -> None:
        self.parts, self.options, self.seed = parts, options, seed
        self._repeats = options.repeats or 1
        self._transforms: dict[int, list[Transform]] = {}  # by round
        self._orders: dict[int, list[int]] = {}  # by pass
        self._pass_length = len(parts) * len(self._round_transforms(0))
        self.round_length = self._pass_length * self._repeats
        self.length = None if options.endless else (options.tasks or self.round_length)
        if self.length is None or self.length > self.round_length:
            self._round_transforms(1)  # fails early if a second round is impossible

    @property
    def shape(self) -> Shape:
        """The shape of one row after a task's transform."""
        return self.transform(0).output_shape(self.parts[0].train.shape)

    def task(self, index: int) -> Task:
        part, transform = self.part(index), self.transform(index)
        validation = part.splits.get("validation")
        return Task(
            index=index,
            name=f"{part.title}/{transform}".removesuffix("/identity"),
            dataset=part.features.name,
            modality=part.features.modality,
            transform=transform,
            gap=_gap_between(self.part(index - 1).features, part.features) if index else None,
            visit=self.visit(index),
            train=TaskSplit(part.train, transform, self.shuffle_key(index)),
            test=TaskSplit(part.splits["test"], transform, None),
            validation=None if validation is None else TaskSplit(validation, transform, None),
        )

    def part(self, index: int) -> Part:
        """Returns the part of a feature set that holds a task's rows."""
        return self.parts[self._pair_index(index) * len(self.parts) // self._pass_length]

    def shuffle_key(self, index: int) -> Key | None:
        """Returns the seeding key for a task's training order, or None for the stored order."""
        return self.seed, "rows", index

    def transform(self, index: int, progress: float = 1) -> Transform:
        """Returns a task's transform.

        With `drift`, `progress` is the fraction of the change from the previous task to apply.
        """
        transforms = self._round_transforms(index // self.round_length)
        return transforms[self._pair_index(index) % len(transforms)]

    def visit(self, index: int) -> int:
        """Returns how many times a task has occurred before."""
        return index // self._pass_length % self._repeats

    def row_count(self, index: int, batch_size: int) -> int:
        """Returns the number of rows that a task contributes to the task-free batches.

        As in appendix F of the Stream paper, it lasts `epochs`, and then each batch may end it.
        """
        size = len(self.part(index).train)
        if self.options.online:
            return size
        min_batches = (self.options.epochs * size + batch_size - 1) // batch_size
        key = (self.seed, "switch", index)
        extra_batches = seeding.failures_before_success(key, self.options.switch_probability)
        return (min_batches + extra_batches) * batch_size

    def _round_transforms(self, number: int) -> list[Transform]:
        if (transforms := self._transforms.get(number)) is None:
            shape = self.parts[0].train.shape
            transforms = _draw_transforms(self.options, self.seed, shape, number)
            self._transforms = _newest_entries(self._transforms) | {number: transforms}
        return transforms

    def _pair_index(self, index: int) -> int:
        """Returns a task's index in the unshuffled list of all (part, transform) pairs."""
        pass_number, index_in_pass = divmod(index, self._pass_length)
        if self.options.shuffle is False:
            return index_in_pass
        if (order := self._orders.get(pass_number)) is None:
            order = self._pass_order(pass_number)
            self._orders = _newest_entries(self._orders) | {pass_number: order}
        return order[index_in_pass]

    def _pass_order(self, number: int) -> list[int]:
        """Returns the order of a pass. A repeat does not begin with the task that just ended."""
        visit = number % self._repeats
        if self._pass_length <= 2:
            return self._draw_order(number - visit)
        order = self._draw_order(number)
        if visit and order[0] == self._draw_order(number - 1)[-1]:
            order[:2] = order[1], order[0]
        return order

    def _draw_order(self, number: int) -> list[int]:
        key = (self.seed, "tasks", number) if number else (self.seed, "tasks")
        return seeding.permutation(key, self._pass_length).tolist()


def _draw_transforms(
    options: StreamOptions, seed: int, shape: Shape, round_number: int
) -> list[Transform]:
    permutations, rotations = options.permutations or 0, options.rotations or 0
    angles = VECTOR_ANGLES if len(shape) == 1 else MAP_ANGLES
    if rotations > len(angles):
        raise StreamStoreError(
            f"rotations is {rotations}, but features of shape {shape} have only {len(angles)} "
            f"angles ({angles[0]} to {angles[-1]} degrees). Ask for more tasks instead."
        )
    if (permutations or round_number) and shape[0] == 1:
        axis, advice = "column", "Set permutations=0 and rotations=0, for one round."
        if len(shape) > 1:
            axis, advice = "channel", "Store them flattened, or use one round of rotations alone."
        raise StreamStoreError(
            f"features of shape {shape} have one {axis}, so a permutation would change nothing. "
            + advice
        )
    key = (seed, "round", round_number) if round_number else (seed,)
    seeds = [seeding.integer((*key, "permutation", index), 48) for index in range(permutations)]
    angle_indices = seeding.permutation((*key, "angles"), len(angles))[:rotations]
    rotated: list[Transform] = [Rotation(angles[index]) for index in angle_indices]
    base = Transform()
    if round_number:  # There are few angles, so later rounds apply a permutation first.
        base = Permutation(seeding.integer((*key, "base"), 48))
        rotated = [base.then(rotation) for rotation in rotated]
    return [*map(Permutation, seeds), *rotated] or [base]


def _gap_between(before: FeatureSet, after: FeatureSet) -> Gap:
    """Returns the type of gap between two tasks, as in Figure 2 of the Stream paper."""
    if before.modality != after.modality:
        return "cross-modal"
    return "distribution" if before.name == after.name else "in-modal"


def _newest_entries(cache: dict[int, Any]) -> dict[int, Any]:
    """Returns a copy of a cache that has room for one more entry."""
    return dict(list(cache.items())[1 - MAX_CACHE_ENTRIES :])
