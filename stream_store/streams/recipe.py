"""How a stream is made from feature sets. With a seed, it fixes every batch."""

from typing import Annotated

from pydantic import Field, field_validator

from stream_store.validation import Count, OneOrMore, PositiveCount, Settings

MAX_PERMUTATIONS = 100_000


class Recipe(Settings):
    features: Annotated[tuple[str, ...], OneOrMore]
    permutations: Annotated[Count, Field(le=MAX_PERMUTATIONS)] = 5
    rotations: Count = 5
    epochs: PositiveCount = 2
    switch_probability: Annotated[float, Field(ge=1e-9, le=1)] = 0.01

    @field_validator("features")
    @classmethod
    def _each_once(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if not names:
            raise ValueError("name at least one feature set.")
        if repeated := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"{repeated[0]!r} is listed twice.")
        return names
