"""Streams with gaps of a chosen size. Each task is turned by an angle from the previous task.

`transfer`, `transfer_range` and `angles` take one feature set. They replace permutations,
rotations, groups, `repeats` and `endless`. `transfer_range` makes up to 100,000 `tasks`.
`stream.transfers` and `stream.angles` give the targets and the angles.

The linear probe calibrates the angles on held-out folds of the training rows. A target above the
probe's own AUC, or below its AUC at 180 degrees, is refused with the reachable range. A lock file
holds the angles, so loading it needs neither calibration nor scikit-learn. Without one, the third
digit of an angle may differ between machines.

Transfer depends on the model. A weakly regularised model relies on columns that hardly vary, which
a turn disturbs most, so it transfers less. A run's `forward_transfer` also differs, because its
learner has seen all earlier tasks.

Every turn uses the same pairs of columns, but each step rotates some forwards and the others
backwards, by one of 16 seeded patterns. Wide features therefore move away from earlier tasks
instead of returning to them.

`drift` affects only `Stream.batches`, where `truth().angles` gives the current angle. A task's own
splits always have its final angle.
"""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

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
DEFAULT_RANGE_TASKS = 10  # the number of tasks with `transfer_range`, unless `tasks` is set

Angle = Annotated[Real, Field(ge=-360, le=360)]
StepCount = Field(min_length=1, max_length=MAX_TURNS)


class SetGaps(Scenario):
    """One feature set, turned by given angles or by angles that give a target forward transfer."""

    selected_by = ("transfer", "transfer_range", "angles")
    prerequisite = "`transfer`, `transfer_range` or `angles`"

    transfer: Annotated[tuple[Share, ...], StepCount, Numbers] | None = option(
        "For each task after the first, the target AUC of a probe trained on the previous task."
    )
    transfer_range: Annotated[tuple[Share, ...], Numbers] | None = option(
        "Each transfer is drawn uniformly between these two values."
    )
    angles: Annotated[tuple[Angle, ...], StepCount, Numbers] | None = option(
        "The degrees from each task to the next, with no calibration."
    )
    drift: Share | None = option(
        "In `Stream.batches`, the angle changes gradually over this first share of each task.",
        neutral=0,
    )

    @classmethod
    def options_replaced_by(cls, overrides: Mapping[str, Any]) -> list[str]:
        if not cls.selecting_option(overrides):
            return []
        replaced = [*cls.selected_by, "permutations", "rotations", "endless"]
        return replaced if "transfer_range" in overrides else [*replaced, "tasks"]

    def check(self) -> None:
        mode, *conflicts = (name for name in self.selected_by if getattr(self, name) is not None)
        others = ("permutations", "rotations", "endless", "repeats")
        conflicts += [name for name in others if getattr(self, name)]
        if conflicts:
            raise ValueError(f"`{mode}` sets every task, so it cannot go with `{conflicts[0]}`.")
        if self._dataset_count() > 1:
            raise ValueError(f"`{mode}` takes one feature set. Turns cannot set a gap between two.")
        if self.drift and self.blur:
            raise ValueError("a boundary has `drift` or `blur`, not both.")
        steps = self.transfer or self.angles
        if steps and self.tasks not in (None, len(steps) + 1):
            raise ValueError(f"`{mode}` makes {len(steps) + 1} tasks, not {self.tasks}.")
        if not steps and len(self.transfer_range or ()) != 2:
            raise ValueError("`transfer_range` must be two values, such as [0.6, 0.9].")
        if self.tasks and not 2 <= self.tasks <= MAX_TURNS:
            raise ValueError(f"`{mode}` takes 2 to {MAX_TURNS:,} tasks.")

    def defaults(self) -> dict[str, Any]:
        return super().defaults() | {"tasks": DEFAULT_RANGE_TASKS if self.transfer_range else None}

    def schedule(self, parts: list[Part], seed: int, angles: Sequence[float] | None) -> Schedule:
        (part,) = parts
        if part.features.shape[0] < 2:
            raise StreamStoreError(f"a turn needs two columns or channels; {part.title} has one.")
        transfers = self._target_transfers(seed)
        if angles is None and transfers:
            requested = self.transfer or self.transfer_range or ()
            angles = calibration.calibrate_angles(part, transfers, requested, seed)
        schedule = TurnSchedule(parts, self, seed, angles or self.angles or ())
        schedule.transfers = transfers
        return schedule

    def _target_transfers(self, seed: int) -> tuple[float, ...] | None:
        if not (self.transfer_range and self.tasks):
            return self.transfer
        lowest, highest = sorted(self.transfer_range)
        draws = seeding.uniforms((seed, "transfer"), np.arange(self.tasks - 1))
        return tuple((lowest + draws * (highest - lowest)).tolist())


class TurnSchedule(Schedule):
    """All tasks have the same rows. Each is turned by its angle from the previous task."""

    def __init__(
        self, parts: list[Part], options: SetGaps, seed: int, angles: Sequence[float]
    ) -> None:
        self.parts, self.options, self.seed = parts, options, seed
        self.angles: tuple[float, ...] = tuple(map(float, angles))
        self.drift = options.drift or 0
        self.length = self.round_length = len(angles) + 1
        self._patterns = turn.draw_patterns(seed, len(angles))
        self._totals = np.cumsum(list(map(turn.step_totals, self._patterns, angles)), 0)

    def part(self, index: int) -> Part:
        return self.parts[0]

    def visit(self, index: int) -> int:
        return 0

    def transform(self, index: int, progress: float = 1) -> Transform:
        if not index:
            return Transform()
        pattern, angle = self._patterns[index - 1], self.angles[index - 1]
        totals = self._totals[index - 1] - turn.step_totals(pattern, (1 - progress) * angle)
        seed = turn.pair_seed(self.seed)
        return turn.Turn(seed, step=index, degrees=progress * angle, totals=tuple(totals.tolist()))
