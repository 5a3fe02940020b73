"""The options that every scenario takes. A scenario declares any others in its own module."""

from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from stream_store._util.layer_choice import LayerChoice
from stream_store._util.validation import (
    Count,
    HeldShare,
    OneOrMore,
    PositiveCount,
    Real,
    Settings,
    Share,
    option,
)

MAX_PERMUTATIONS = 100_000
MAX_TASKS = 1_000_000  # a longer stream must be endless

TaskCount = Annotated[PositiveCount, Field(le=MAX_TASKS)]


class StreamOptions(Settings):
    """The shared options. A new one must default to None, or old fingerprints would change."""

    features: Annotated[tuple[str, ...], OneOrMore]

    # Which columns the sets give.
    layers: LayerChoice | None = option(
        "Which stored layers to give: the model's blocks, counted from 0 or from -1 at the end. "
        'They come in block order. By default "all".'
    )
    concat: bool | None = option(
        "Joins feature sets of the same rows side by side, in the order given. Any `layers` are "
        "chosen from each set first.",
        neutral=False,
    )

    # Which rows a set gives, and their labels.
    concepts: str | None = option("A concept table, which maps classes to fewer labels.")
    labels: Literal["by-name", "disjoint"] | None = option(
        '"by-name": equal class names are one label across sets. "disjoint": every set has labels '
        "of its own. By default they stay as stored."
    )
    pad: bool | None = option("Pads narrower vectors with zeros to the widest.", neutral=False)
    standardise: Literal["columns", "whiten"] | None = option(
        '"columns": gives every set zero means and unit variances, fitted on its training rows and '
        'applied before a task\'s transform. "whiten": also removes the correlations.'
    )
    validation: HeldShare | None = option(
        "The share of each class that moves from training to `task.validation`.", neutral=0
    )
    distinct_validation: bool | None = option(
        "Keeps identical rows together when the validation rows are drawn.", neutral=False
    )
    imbalance: Annotated[Real, Field(ge=1)] | None = option(
        "Each class keeps between all and 1/imbalance of its training rows.", neutral=1
    )

    # The sequence of tasks.
    permutations: Annotated[Count, Field(le=MAX_PERMUTATIONS)] | None = option(
        "How many permuted tasks each set gives. By default 5 for whole sets, otherwise 0."
    )
    rotations: Count | None = option("Like `permutations`, but for grid rotations.")
    shuffle: bool | None = option("Whether the seed shuffles tasks and groups.", neutral=True)
    tasks: TaskCount | None = option("How many tasks the stream has. By default, one round.")
    endless: bool | None = option("The stream has no last task.", neutral=False)
    repeats: TaskCount | None = option("How many times each task of a round occurs.", neutral=1)

    # How long a task lasts in `Stream.batches`.
    epochs: PositiveCount = option("The minimum epochs of a task in `Stream.batches`.", 2)
    switch_probability: Annotated[Real, Field(ge=1e-9, le=1)] = option(
        "After those epochs, the probability that each batch is the task's last.", 0.01
    )
    online: bool | None = option("Each task gives every row once.", neutral=False)
    blur: Share | None = option("The share of a task that overlaps its neighbours.", neutral=0)

    @field_validator("features")
    @classmethod
    def _check_features(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if not names:
            raise ValueError("name at least one feature set.")
        if repeated := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"{repeated[0]!r} is listed twice.")
        return names

    @model_validator(mode="after")
    def _check_length(self) -> Self:
        if self.tasks and self.endless:
            raise ValueError("a stream has a number of `tasks` or is `endless`, not both.")
        return self

    @model_validator(mode="after")
    def _check_concat(self) -> Self:
        if self.concat and len(self.features) < 2:
            raise ValueError(
                "`concat` joins two or more feature sets. Give them as a list or, on the command "
                "line, with commas and no spaces between their names."
            )
        return self

    def _dataset_count(self) -> int:
        """Returns the number of feature sets. Sets that `concat` joins count as one."""
        return 1 if self.concat else len(self.features)
