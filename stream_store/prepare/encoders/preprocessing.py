"""The options that override an image model's default preprocessing.

`vit`, `vit-in21k`, `resnet18`, `conv1`, `hf:` and `timm:` take these options, which have
torchvision's meanings. An option that is not set leaves that step as the model has it.

A model with position embeddings for one size refuses any other, so images that are not square need
a `crop`, or a `resize` with both sides. `resize` works on 8-bit PIL images, which gives slightly
different values from resizing a float tensor.

An example of `normalisation` is `[[0.5071, 0.4867, 0.4408], [0.2675, 0.2565, 0.2761]]`. In
`encoder_options`, `None` means `none`.
"""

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
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_DEVIATION = (0.229, 0.224, 0.225)
_NAMED_STATISTICS = {
    "none": ((0.0,) * 3, (1.0,) * 3),
    "imagenet": (IMAGENET_MEAN, IMAGENET_DEVIATION),
}
_Sides = Annotated[tuple[Annotated[PositiveCount, Field(le=MAX_SIDE)], ...], Numbers]


def _parse_size(value: object) -> object:
    sides = checked(value, _Sides, "a size in pixels", ValueError)
    if len(sides) not in (1, 2):
        raise ValueError(f"give one number, or a height and a width; got {value!r}.")
    return sides[0] if len(sides) == 1 else sides


Size = Annotated[int | tuple[int, int], BeforeValidator(_parse_size)]


def height_and_width(size: int | tuple[int, int]) -> tuple[int, int]:
    """Returns a size as a height and a width. A single number stands for a square."""
    return (size, size) if isinstance(size, int) else size


class PixelStatistics(Settings):
    """The mean and standard deviation of each channel, for pixels in [0, 1]."""

    mean: Annotated[tuple[Annotated[Real, Field(ge=0, le=1)], ...], Numbers]
    deviation: Annotated[tuple[Annotated[Positive, Field(le=1)], ...], Numbers]

    @field_validator("mean", "deviation")
    @classmethod
    def _expand_to_three_channels(cls, values: Channels) -> Channels:
        if len(values) not in (1, 3):
            raise ValueError("give one number, or three for red, green and blue.")
        return values * 3 if len(values) == 1 else values


class Preprocessing(Settings):
    """Overrides steps of a model's preprocessing. An unset option keeps the model's default."""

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
    def _parse_normalisation(cls, value: object) -> object:
        if value is None:
            return None
        if isinstance(value, str) and value.lower() in _NAMED_STATISTICS:
            return value.lower()
        if isinstance(value, list | tuple) and len(value) == 2:
            value = {"mean": value[0], "deviation": value[1]}
        if not isinstance(value, dict | PixelStatistics):
            raise ValueError(
                "give none, imagenet, or a mean and a deviation, as in [0.5,0.5] or "
                f"[[0.5,0.4,0.4],[0.2,0.2,0.3]]; got {value!r}."
            )
        return checked(value, PixelStatistics, "for pixels in [0, 1]", ValueError)

    @model_validator(mode="after")
    def _check_crop_fits(self) -> Self:
        if self.crop is None:
            return self
        if self.resize is None:
            raise ValueError("`crop` needs `resize`, as in resize=256 and crop=224.")
        sides = zip(height_and_width(self.crop), height_and_width(self.resize), strict=True)
        if any(cropped > resized for cropped, resized in sides):
            raise ValueError(f"crop={self.crop} is larger than resize={self.resize}.")
        return self

    def mean_and_deviation(self, mean: Any, deviation: Any) -> tuple[Channels, Channels]:
        """Returns the mean and deviation to normalise with. The arguments are the defaults."""
        if isinstance(self.normalisation, PixelStatistics):
            return self.normalisation.mean, self.normalisation.deviation
        return _NAMED_STATISTICS[self.normalisation] if self.normalisation else (mean, deviation)

    def overrides(self) -> dict[str, Any]:
        """Returns the preprocessing options that the user has set."""
        return {k: v for k, v in self.as_json().items() if k in Preprocessing.model_fields}

    def describe_preprocessing(self, default_steps: Any) -> Any:
        """Returns the manifest's description of the preprocessing, given the model's default."""
        overrides = self.overrides()
        return (overrides | {"otherwise": default_steps}) if overrides else default_steps
