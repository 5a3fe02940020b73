"""How a stream is made from feature sets. With a seed, it fixes every batch."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from stream_store._util.validation import (
    Count,
    Numbers,
    OneOrMore,
    PositiveCount,
    Real,
    Settings,
    Share,
)

MAX_PERMUTATIONS = 100_000
MAX_TASKS = 1_000_000  # beyond that, ask for an endless stream
MAX_TURNS = 100_000
TURN_OPTIONS = ("transfer", "transfer_range", "angles")
DRAWN_TASKS = 10  # with a range, unless `tasks` says otherwise

Angle = Annotated[Real, Field(ge=-360, le=360)]
Turns = Field(min_length=1, max_length=MAX_TURNS)


class Recipe(Settings):
    features: Annotated[tuple[str, ...], OneOrMore]
    permutations: Annotated[Count, Field(le=MAX_PERMUTATIONS)] | None = None
    rotations: Count | None = None
    epochs: PositiveCount = 2
    switch_probability: Annotated[Real, Field(ge=1e-9, le=1)] = 0.01
    concepts: str | None = None
    group_by: Literal["class", "domain"] | None = None
    experiences: PositiveCount | None = None
    shuffle: bool | None = None
    relabel: bool | None = None
    tasks: Annotated[PositiveCount, Field(le=MAX_TASKS)] | None = None
    endless: bool | None = None
    online: bool | None = None
    blur: Annotated[Real, Field(ge=0, le=1)] | None = None
    repeats: Annotated[PositiveCount, Field(le=MAX_TASKS)] | None = None
    imbalance: Annotated[Real, Field(ge=1)] | None = None
    validation: Annotated[Real, Field(ge=0, lt=1)] | None = None
    transfer: Annotated[tuple[Share, ...], Turns, Numbers] | None = None
    transfer_range: Annotated[tuple[Share, ...], Numbers] | None = None
    angles: Annotated[tuple[Angle, ...], Turns, Numbers] | None = None
    drift: Share | None = None

    @field_validator("features")
    @classmethod
    def _each_once(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if not names:
            raise ValueError("name at least one feature set.")
        if repeated := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"{repeated[0]!r} is listed twice.")
        return names

    @model_validator(mode="after")
    def _options_fit(self) -> Self:
        if self.tasks and self.endless:
            raise ValueError("a stream has a number of `tasks` or is `endless`, not both.")
        if self.experiences and not self.group_by:
            raise ValueError("`experiences` needs `group_by`: class or domain.")
        if self.relabel and self.group_by != "class":
            raise ValueError("`relabel` needs `group_by: class`.")
        return self

    @model_validator(mode="after")
    def _turns_fit(self) -> Self:
        given = [option for option in TURN_OPTIONS if getattr(self, option) is not None]
        if not given:
            if self.drift:
                raise ValueError("`drift` needs `transfer`, `transfer_range` or `angles`.")
            return self
        others = ("permutations", "rotations", "group_by", "endless")
        clashes = given[1:] + [option for option in others if getattr(self, option)]
        if clashes := clashes + ["repeats"] * ((self.repeats or 1) > 1):
            raise ValueError(f"`{given[0]}` sets every task, so it cannot go with `{clashes[0]}`.")
        if len(self.features) > 1:
            raise ValueError(f"`{given[0]}` takes one feature set: no turn sets a gap between two.")
        if self.drift and self.blur:
            raise ValueError("a boundary has `drift` or `blur`, not both.")
        if (steps := self.transfer or self.angles) and self.tasks not in (None, len(steps) + 1):
            raise ValueError(f"`{given[0]}` makes {len(steps) + 1} tasks, not {self.tasks}.")
        if not steps and len(self.transfer_range or ()) != 2:
            raise ValueError("`transfer_range` is two values, such as [0.6, 0.9].")
        if not 2 <= (self.tasks or 2) <= MAX_TURNS:
            raise ValueError(f"`{given[0]}` takes 2 to {MAX_TURNS:,} tasks.")
        return self

    @property
    def turns(self) -> bool:
        return any(getattr(self, option) for option in TURN_OPTIONS)

    def overridden(self, where: str, overrides: dict[str, Any]) -> Self:
        """An override also drops the options that it takes the place of."""
        dropped: list[str] = []
        if overrides.get("tasks") is not None or overrides.get("endless"):
            dropped += ["tasks", "endless"]
        if any(overrides.get(option) is not None for option in TURN_OPTIONS):
            dropped += [*TURN_OPTIONS, "permutations", "rotations", "endless"]
            dropped += ["tasks"] * (overrides.get("transfer_range") is None)
        return self.model_copy(update=dict.fromkeys(dropped)).changed(where, **overrides)

    def resolved(self) -> Self:
        """Spells defaults out in one way, so that equal streams have equal fingerprints."""
        usual = 0 if self.group_by or self.turns else 5
        return self.model_copy(
            update={
                "permutations": usual if self.permutations is None else self.permutations,
                "rotations": usual if self.rotations is None else self.rotations,
                "shuffle": False if self.shuffle is False else None,
                "repeats": None if self.repeats == 1 else self.repeats,
                "imbalance": None if self.imbalance == 1 else self.imbalance,
                "tasks": self.tasks or (DRAWN_TASKS if self.transfer_range else None),
            }
            | {
                option: getattr(self, option) or None
                for option in ("relabel", "endless", "online", "blur", "validation", "drift")
            }
        )
