"""The options by which an image encoder's own preprocessing is replaced."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from stream_store._util.validation import (
    Numbers,
    Positive,
    PositiveCount,
    Real,
    Settings,
    checked,
    option,
)

MAX_SIDE = 4096
Channels = tuple[float, ...]
IMAGENET: tuple[Channels, Channels] = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_NAMED = {"none": ((0.0,) * 3, (1.0,) * 3), "imagenet": IMAGENET}
_Sides = Annotated[tuple[Annotated[PositiveCount, Field(le=MAX_SIDE)], ...], Numbers]


def _one_or_two(given: object) -> object:
    sides = checked(given, _Sides, "a size in pixels", ValueError)
    if len(sides) not in (1, 2):
        raise ValueError(f"give one number, or a height and a width; got {given!r}.")
    return sides[0] if len(sides) == 1 else sides


Size = Annotated[int | tuple[int, int], BeforeValidator(_one_or_two)]


def height_and_width(size: int | tuple[int, int]) -> tuple[int, int]:
    """One number stands for a square."""
    return (size, size) if isinstance(size, int) else size


class PixelStatistics(Settings):
    """What is taken from pixels in [0, 1], and what they are then divided by."""

    mean: Annotated[tuple[Annotated[Real, Field(ge=0, le=1)], ...], Numbers]
    deviation: Annotated[tuple[Annotated[Positive, Field(le=1)], ...], Numbers]

    @field_validator("mean", "deviation")
    @classmethod
    def _three_channels(cls, values: Channels) -> Channels:
        if len(values) not in (1, 3):
            raise ValueError("give one number, or three for red, green and blue.")
        return values * 3 if len(values) == 1 else values


class Preprocessing(Settings):
    """Each option that is unset leaves that step as the model has it."""

    resize: Size | None = option(
        "The shorter side, or a height and a width. It replaces the model's resizing and cropping."
    )
    crop: Size | None = option("The centre that is kept: a square's side, or a height and a width.")
    interpolation: Literal["nearest", "bilinear", "bicubic"] | None = option("How to resize.")
    normalisation: Literal["none", "imagenet"] | PixelStatistics | None = option(
        "none (pixels in [0, 1]), imagenet, or [MEAN, DEVIATION], each one number or three."
    )

    @field_validator("normalisation", mode="before")
    @classmethod
    def _name_or_statistics(cls, given: object) -> object:
        if given is None:
            return None
        if isinstance(given, str) and given.lower() in _NAMED:
            return given.lower()
        if isinstance(given, list | tuple) and len(given) == 2:
            given = {"mean": given[0], "deviation": given[1]}
        if not isinstance(given, dict | PixelStatistics):
            raise ValueError(
                "give none, imagenet, or a mean and a deviation, as in [0.5,0.5] or "
                f"[[0.5,0.4,0.4],[0.2,0.2,0.3]]; got {given!r}."
            )
        return checked(given, PixelStatistics, "for pixels in [0, 1]", ValueError)

    @model_validator(mode="after")
    def _crop_fits(self) -> Self:
        if self.crop is None:
            return self
        if self.resize is None:
            raise ValueError("`crop` needs `resize`, as in resize=256 and crop=224.")
        sides = zip(height_and_width(self.crop), height_and_width(self.resize), strict=True)
        if any(kept > whole for kept, whole in sides):
            raise ValueError(f"crop={self.crop} is larger than resize={self.resize}.")
        return self

    def statistics(self, mean: Any, deviation: Any) -> tuple[Channels, Channels]:
        """The mean and deviation to use, given the model's own."""
        if isinstance(self.normalisation, PixelStatistics):
            return self.normalisation.mean, self.normalisation.deviation
        return _NAMED[self.normalisation] if self.normalisation else (mean, deviation)

    def chosen(self) -> dict[str, Any]:
        """The preprocessing options that are set."""
        return {k: v for k, v in self.as_json().items() if k in Preprocessing.model_fields}

    def recorded(self, own: Any) -> Any:
        """What the manifest says, given the model's own steps."""
        return self.chosen() | {"otherwise": own} if self.chosen() else own
