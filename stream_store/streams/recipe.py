"""How a stream is made from feature sets. With a seed, it fixes every batch."""

from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from stream_store.validation import Count, OneOrMore, PositiveCount, Real, Settings

MAX_PERMUTATIONS = 100_000
MAX_TASKS = 1_000_000  # beyond that, ask for an endless stream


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

    def resolved(self) -> Self:
        """Spells defaults out in one way, so that equal streams have equal fingerprints."""
        usual = 0 if self.group_by else 5
        return self.model_copy(
            update={
                "permutations": usual if self.permutations is None else self.permutations,
                "rotations": usual if self.rotations is None else self.rotations,
                "shuffle": False if self.shuffle is False else None,
                "repeats": None if self.repeats == 1 else self.repeats,
                "imbalance": None if self.imbalance == 1 else self.imbalance,
            }
            | {
                option: getattr(self, option) or None
                for option in ("relabel", "endless", "online", "blur", "validation")
            }
        )
