"""Which part and transform each task has, and for how many rows it trains.

Tasks come in passes: every part under every transform, shuffled. A round is `repeats` passes with
the same transforms. Everything follows from a task's number, so a stream of any length is free.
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

PASSES_KEPT = 4
VECTOR_ANGLES = tuple(range(5, 45, 5))
MAP_ANGLES = tuple(range(30, 360, 30))


class Schedule:
    """The tasks of a stream, by number. A scenario may subclass it."""

    drift: float = 0  # the share of a task over which its transform comes in
    angles: tuple[float, ...] | None = None  # from each task to the next, if tasks are turned
    transfers: tuple[float, ...] | None = None  # what those angles were calibrated to give

    def __init__(self, parts: list[Part], options: StreamOptions, seed: int) -> None:
        self.parts, self.options, self.seed = parts, options, seed
        self._repeats = options.repeats or 1
        self._transforms: dict[int, list[Transform]] = {}
        self._orders: dict[int, list[int]] = {}
        self._pass_length = len(parts) * len(self._round(0))
        self.round_length = self._pass_length * self._repeats
        self.length = None if options.endless else options.tasks or self.round_length
        if self.length is None or self.length > self.round_length:
            self._round(1)  # so that a stream which cannot go on says so now

    @property
    def shape(self) -> Shape:
        """That of the rows which the tasks give."""
        return self.transform(0).output_shape(self.parts[0].train.shape)

    def task(self, index: int) -> Task:
        """The task of that number."""
        part, transform = self.part(index), self.transform(index)
        validation = part.splits.get("validation")
        return Task(
            index=index,
            name=f"{part.title}/{transform}".removesuffix("/identity"),
            dataset=part.features.name,
            modality=part.features.modality,
            transform=transform,
            gap=_gap(self.part(index - 1).features, part.features) if index else None,
            visit=self.visit(index),
            train=TaskSplit(part.train, transform, self.shuffle_key(index)),
            test=TaskSplit(part.splits["test"], transform, None),
            validation=None if validation is None else TaskSplit(validation, transform, None),
        )

    def part(self, index: int) -> Part:
        """A task's rows."""
        return self.parts[self._pair(index) * len(self.parts) // self._pass_length]

    def shuffle_key(self, index: int) -> Key | None:
        """What seeds the order of a task's training rows. None would keep them as stored."""
        return self.seed, "rows", index

    def transform(self, index: int, share: float = 1) -> Transform:
        """A task's transform. With `drift`, only that share of the way from the task before."""
        transforms = self._round(index // self.round_length)
        return transforms[self._pair(index) % len(transforms)]

    def visit(self, index: int) -> int:
        """How often a task has come before."""
        return index // self._pass_length % self._repeats

    def rows(self, index: int, batch_size: int) -> int:
        """The Stream paper's appendix F: whole epochs, then a chance to switch at each batch."""
        size, options = len(self.part(index).train), self.options
        if options.online:
            return size
        key = (self.seed, "switch", index)
        extra = seeding.failures_before_success(key, options.switch_probability)
        return (-(-options.epochs * size // batch_size) + extra) * batch_size

    def _round(self, number: int) -> list[Transform]:
        if (transforms := self._transforms.get(number)) is None:
            transforms = _draw(self.options, self.seed, self.parts[0].train.shape, number)
            self._transforms = _recent(self._transforms) | {number: transforms}
        return transforms

    def _pair(self, index: int) -> int:
        """Which of the pairs of a part and a transform a task is."""
        number, place = divmod(index, self._pass_length)
        if self.options.shuffle is False:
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


def _draw(options: StreamOptions, seed: int, shape: Shape, round_number: int) -> list[Transform]:
    """The transforms of one round."""
    permutations, rotations = options.permutations or 0, options.rotations or 0
    angles = VECTOR_ANGLES if len(shape) == 1 else MAP_ANGLES
    if rotations > len(angles):
        raise StreamStoreError(
            f"rotations is {rotations}, but features of shape {shape} have only {len(angles)} "
            f"angles ({angles[0]} to {angles[-1]} degrees). Ask for more tasks instead."
        )
    if (permutations or round_number) and shape[0] == 1:
        part, remedy = "column", "Set permutations=0 and rotations=0, for one round."
        if len(shape) > 1:
            part, remedy = "channel", "Store them flattened, or use one round of rotations alone."
        raise StreamStoreError(
            f"features of shape {shape} have one {part}, so a permutation would change nothing. "
            + remedy
        )
    key = (seed, "round", round_number) if round_number else (seed,)
    seeds = [seeding.integer((*key, "permutation", index), 48) for index in range(permutations)]
    chosen = seeding.permutation((*key, "angles"), len(angles))[:rotations]
    rotated: list[Transform] = [Rotation(angles[index]) for index in chosen]
    plain = Transform()
    if round_number:  # there are few angles, so later rounds permute first
        plain = Permutation(seeding.integer((*key, "base"), 48))
        rotated = [plain.then(rotation) for rotation in rotated]
    return [*map(Permutation, seeds), *rotated] or [plain]


def _gap(before: FeatureSet, after: FeatureSet) -> Gap:
    """The three kinds of the Stream paper's Figure 2."""
    if before.modality != after.modality:
        return "cross-modal"
    return "distribution" if before.name == after.name else "in-modal"


def _recent(cache: dict[int, Any]) -> dict[int, Any]:
    return dict(list(cache.items())[1 - PASSES_KEPT :])
