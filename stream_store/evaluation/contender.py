"""A method as a comparison takes it: a learner, perhaps a detector, and a grid of options."""

import itertools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from stream_store._util.errors import StreamStoreError, unknown
from stream_store.evaluation.options import DEFAULTS, RunOptions
from stream_store.evaluation.scores import score_key

MAX_GRID = 10_000
DETECTOR = "detector."  # begins the name of a detector's option in a grid
_KEYS = (
    "learner",
    "detector",
    "learner_options",
    "detector_options",
    "grid",
    "choose_by",
    "streams",
    "title",
)
Options = dict[str, Any]


@dataclass(frozen=True)
class Contender:
    """A row of a comparison's table, before any option has been chosen."""

    learner: Any
    detector: Any
    learner_options: Options
    detector_options: Options
    grid: dict[str, list[Any]]
    choose_by: str | None
    streams: tuple[str, ...]  # those that it runs on; all, if there are none
    protocol: RunOptions

    @classmethod
    def parse(cls, given: Any, shared: Mapping[str, Any]) -> Self:
        """From a learner, or from a dict whose keys override the `shared` ones."""
        own = dict(given) if isinstance(given, Mapping) else {"learner": given}
        for key in own.keys() - {*_KEYS, *DEFAULTS}:
            raise StreamStoreError(unknown("key", key, [*_KEYS, *DEFAULTS]))
        if own.get("learner") is None:
            raise StreamStoreError(f"a method needs a `learner`; got {given!r}.")
        if isinstance(own["learner"], str) and "(" in own["learner"]:
            raise StreamStoreError(
                "only the command takes options in brackets. Give a dict with the `learner`, and "
                "its `learner_options` or `grid`."
            )
        own = {**shared, **own}
        protocol = RunOptions.parse({k: v for k, v in own.items() if k in DEFAULTS}, "options")
        streams = own.get("streams") or ()
        contender = cls(
            own["learner"],
            own.get("detector"),
            _mapping(own, "learner_options"),
            _mapping(own, "detector_options"),
            {name: _values(name, values) for name, values in _mapping(own, "grid").items()},
            score_key(own["choose_by"]) if own.get("choose_by") else None,
            (streams,) if isinstance(streams, str) else tuple(streams),
            protocol,
        )
        fixed = [*contender.learner_options, *(DETECTOR + n for n in contender.detector_options)]
        for name in contender.grid.keys() & fixed:
            raise StreamStoreError(f"{name} has both a fixed value and a grid.")
        if (points := math.prod(map(len, contender.grid.values()))) > MAX_GRID:
            raise StreamStoreError(
                f"a grid of {points:,} points is past the limit of {MAX_GRID:,}."
            )
        return contender

    def points(self) -> list[Options]:
        """Every combination of the grid's values. With no grid there is one, which is empty."""
        combinations = itertools.product(*self.grid.values())
        return [dict(zip(self.grid, values, strict=True)) for values in combinations]

    def options(self, point: Options) -> tuple[Options, Options]:
        """The learner's and the detector's, at one point of the grid."""
        learner, detector = dict(self.learner_options), dict(self.detector_options)
        for name, value in point.items():
            owner = detector if name.startswith(DETECTOR) else learner
            owner[name.removeprefix(DETECTOR)] = value
        return learner, detector


def spelt(options: Mapping[str, Any]) -> str:
    """Options as a title has them."""
    return ", ".join(f"{name}={value}" for name, value in options.items())


def _mapping(given: Mapping[str, Any], key: str) -> dict[str, Any]:
    if not isinstance(value := given.get(key) or {}, Mapping):
        raise StreamStoreError(f"{key} is a dict by the names of options; got {value!r}.")
    return dict(value)


def _values(name: str, given: Any) -> list[Any]:
    if isinstance(given, str | Mapping | set) or not isinstance(given, Iterable):
        raise StreamStoreError(f"the grid's {name} takes a list of values; got {given!r}.")
    values = list(itertools.islice(given, MAX_GRID + 1))
    if not values:
        raise StreamStoreError(f"the grid's {name} has no values.")
    return values
