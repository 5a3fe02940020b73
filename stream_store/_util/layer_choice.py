"""The type of the option `layers`, which encoders and streams share."""

import re
from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator


def _parse(value: object) -> object:
    """Reads "all", a number, or a list of numbers and ranges, which may have been typed as text."""
    if isinstance(value, str) and value.strip().lower() == "all":
        return "all"
    is_list = isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)
    numbers: list[Any] = []
    for each in value if is_list else [value]:  # type: ignore[attr-defined]
        numbers += _typed_numbers(each) if isinstance(each, str) else [each]
    if not numbers or any(isinstance(n, bool) or not isinstance(n, Integral) for n in numbers):
        raise ValueError(
            f'give "all" or a list of block numbers, such as [-2, -1] or 0-3; got {value!r}.'
        )
    return tuple(map(int, numbers))


def _typed_numbers(text: str) -> list[int | str]:
    """Returns the numbers in a text such as "0-3, 11". Any other part is returned as it is."""
    numbers: list[int | str] = []
    for part in re.findall(r"[^\s,;()\[\]]+", text):
        ends = re.fullmatch(r"(\d{1,4})[-\u2013](\d{1,4})", part)
        if ends and int(ends[1]) <= int(ends[2]):
            numbers += range(int(ends[1]), int(ends[2]) + 1)
        else:
            numbers.append(int(part) if re.fullmatch(r"-?\d{1,9}", part) else part)
    return numbers


LayerChoice = Annotated[Literal["all"] | tuple[int, ...], BeforeValidator(_parse)]
