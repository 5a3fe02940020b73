"""Streams whose gaps are set by number: each task is turned from the one before."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field

from stream_store._util import seeding
from stream_store._util.errors import StreamStoreError
from stream_store._util.validation import Numbers, Real, Share, option
from stream_store.streams import calibration
from stream_store.streams.parts import Part
from stream_store.streams.scenarios.base import Scenario
from stream_store.streams.schedule import Schedule
from stream_store.streams.transforms import turn
from stream_store.streams.transforms.base import Transform

MAX_TURNS = 100_000
DRAWN_TASKS = 10  # with a range, unless `tasks` says otherwise
WAYS = ("transfer", "transfer_range", "angles")

Angle = Annotated[Real, Field(ge=-360, le=360)]
Steps = Field(min_length=1, max_length=MAX_TURNS)


class SetGaps(Scenario):
    """One feature set, turned by given angles, or by those that give a wanted forward transfer."""

    needs: ClassVar[str] = "`transfer`, `transfer_range` or `angles`"

    transfer: Annotated[tuple[Share, ...], Steps, Numbers] | None = option(
        "A first task, then one for each value: the wanted AUC of a probe from the task before."
    )
    transfer_range: Annotated[tuple[Share, ...], Numbers] | None = option(
        "Each transfer is drawn evenly from between these two ends."
    )
    angles: Annotated[tuple[Angle, ...], Steps, Numbers] | None = option(
        "The degrees from each task to the next, with no calibration."
    )
    drift: Share | None = option(
        "In `Stream.batches`, the angle moves over this first share of each task.", neutral=0
    )

    @classmethod
    def asked_for_by(cls, options: Mapping[str, Any]) -> str | None:
        return next((way for way in WAYS if way in options), None)

    @classmethod
    def replaced_by(cls, overrides: Mapping[str, Any]) -> list[str]:
        if not cls.asked_for_by(overrides):
            return []
        replaced = [*WAYS, "permutations", "rotations", "endless"]
        return replaced if "transfer_range" in overrides else [*replaced, "tasks"]

    def check(self) -> None:
        way, *clashes = (name for name in WAYS if getattr(self, name) is not None)
        others = ("permutations", "rotations", "endless", "repeats")
        clashes += [name for name in others if getattr(self, name)]
        if clashes:
            raise ValueError(f"`{way}` sets every task, so it cannot go with `{clashes[0]}`.")
        if self._dataset_count() > 1:
            raise ValueError(f"`{way}` takes one feature set: no turn sets a gap between two.")
        if self.drift and self.blur:
            raise ValueError("a boundary has `drift` or `blur`, not both.")
        steps = self.transfer or self.angles
        if steps and self.tasks not in (None, len(steps) + 1):
            raise ValueError(f"`{way}` makes {len(steps) + 1} tasks, not {self.tasks}.")
        if not steps and len(self.transfer_range or ()) != 2:
            raise ValueError("`transfer_range` is two values, such as [0.6, 0.9].")
        if self.tasks and not 2 <= self.tasks <= MAX_TURNS:
            raise ValueError(f"`{way}` takes 2 to {MAX_TURNS:,} tasks.")

    def defaults(self) -> dict[str, Any]:
        return super().defaults() | {"tasks": DRAWN_TASKS if self.transfer_range else None}

    def schedule(self, parts: list[Part], seed: int, angles: Sequence[float] | None) -> Schedule:
        (part,) = parts
        if part.features.shape[0] < 2:
            raise StreamStoreError(f"a turn needs two columns or channels; {part.title} has one.")
        transfers = self._transfers(seed)
        if angles is None and transfers:
            asked = self.transfer or self.transfer_range or ()
            angles = calibration.angles_for(part, transfers, asked, seed)
        schedule = TurnSchedule(parts, self, seed, angles or self.angles or ())
        schedule.transfers = transfers
        return schedule

    def _transfers(self, seed: int) -> tuple[float, ...] | None:
        if not (self.transfer_range and self.tasks):
            return self.transfer
        lowest, highest = sorted(self.transfer_range)
        draws = seeding.uniforms((seed, "transfer"), np.arange(self.tasks - 1))
        return tuple((lowest + draws * (highest - lowest)).tolist())


class TurnSchedule(Schedule):
    """One part. Each task is turned by its angle from the task before."""

    def __init__(
        self, parts: list[Part], options: SetGaps, seed: int, angles: Sequence[float]
    ) -> None:
        self.parts, self.options, self.seed = parts, options, seed
        self.angles: tuple[float, ...] = tuple(map(float, angles))
        self.drift = options.drift or 0
        self.length = self.round_length = len(angles) + 1
        self._patterns = turn.patterns_of(seed, len(angles))
        self._totals = np.cumsum(list(map(turn.one_step, self._patterns, angles)), 0)

    def part(self, index: int) -> Part:
        return self.parts[0]

    def visit(self, index: int) -> int:
        return 0

    def transform(self, index: int, share: float = 1) -> Transform:
        if not index:
            return Transform()
        pattern, angle = self._patterns[index - 1], self.angles[index - 1]
        totals = self._totals[index - 1] - turn.one_step(pattern, (1 - share) * angle)
        pairs = turn.pair_seed(self.seed)
        return turn.Turn(pairs, step=index, degrees=share * angle, totals=tuple(totals.tolist()))
