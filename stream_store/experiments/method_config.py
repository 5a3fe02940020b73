"""A method of a comparison: a learner, optionally a detector, and a grid of their options."""

import itertools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from stream_store._util.errors import StreamStoreError, unknown_choice
from stream_store.evaluation.options import DEFAULTS, RunOptions
from stream_store.evaluation.scores import score_key

MAX_GRID_POINTS = 10_000
DETECTOR_PREFIX = "detector."  # In a grid, this marks an option of the detector.
_KEYS = (
    "learner",
    "detector",
    "learner_options",
    "detector_options",
    "grid",
    "choose_by",
    "streams",
    "title",
    *DEFAULTS,
)


@dataclass(frozen=True)
class MethodConfig:
    """One row of a comparison's table, before any option has been chosen.

    `compare` documents the fields. If `streams` is empty, the method runs on all streams.
    """

    learner: Any
    detector: Any
    learner_options: dict[str, Any]
    detector_options: dict[str, Any]
    grid: dict[str, list[Any]]
    choose_by: str | None
    streams: tuple[str, ...]
    options: RunOptions

    @classmethod
    def parse(cls, given: Any, shared: Mapping[str, Any]) -> Self:
        """Validates a learner, or a dict whose keys override the `shared` ones."""
        values = dict(given) if isinstance(given, Mapping) else {"learner": given}
        for key in values:
            if key not in _KEYS:
                raise StreamStoreError(unknown_choice("key", key, _KEYS))
        if values.get("learner") is None:
            raise StreamStoreError(f"a method needs a `learner`; got {given!r}.")
        if isinstance(values["learner"], str) and "(" in values["learner"]:
            raise StreamStoreError(
                "only the command takes options in brackets. Give a dict with the `learner`, and "
                "its `learner_options` or `grid`."
            )
        values = {**shared, **values}
        streams = values.get("streams") or ()
        config = cls(
            learner=values["learner"],
            detector=values.get("detector"),
            learner_options=_get_dict(values, "learner_options"),
            detector_options=_get_dict(values, "detector_options"),
            grid={name: _grid_values(name, v) for name, v in _get_dict(values, "grid").items()},
            choose_by=score_key(values["choose_by"]) if values.get("choose_by") else None,
            streams=(streams,) if isinstance(streams, str) else tuple(streams),
            options=RunOptions.parse({k: v for k, v in values.items() if k in DEFAULTS}, "options"),
        )
        fixed = [*config.learner_options, *(DETECTOR_PREFIX + n for n in config.detector_options)]
        if both := [name for name in fixed if name in config.grid]:
            raise StreamStoreError(f"{both[0]} has both a fixed value and a grid.")
        if (points := math.prod(map(len, config.grid.values()))) > MAX_GRID_POINTS:
            raise StreamStoreError(
                f"a grid of {points:,} points is past the limit of {MAX_GRID_POINTS:,}."
            )
        return config

    @property
    def varied_options(self) -> list[str]:
        """The options that have more than one value in the grid."""
        return [name for name, values in self.grid.items() if len(values) > 1]

    def points(self) -> list[dict[str, Any]]:
        """Returns every combination of the grid's values. An empty grid has one, empty point."""
        combinations = itertools.product(*self.grid.values())
        return [dict(zip(self.grid, values, strict=True)) for values in combinations]

    def options_at(self, point: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """Returns the learner's options and the detector's options at one point of the grid."""
        learner, detector = dict(self.learner_options), dict(self.detector_options)
        for name, value in point.items():
            owner = detector if name.startswith(DETECTOR_PREFIX) else learner
            owner[name.removeprefix(DETECTOR_PREFIX)] = value
        return learner, detector


def _get_dict(values: Mapping[str, Any], key: str) -> dict[str, Any]:
    if not isinstance(value := values.get(key) or {}, Mapping):
        raise StreamStoreError(f"{key} is a dict by the names of options; got {value!r}.")
    return dict(value)


def _grid_values(name: str, given: Any) -> list[Any]:
    if isinstance(given, str | Mapping | set) or not isinstance(given, Iterable):
        raise StreamStoreError(f"the grid's {name} takes a list of values; got {given!r}.")
    values = list(itertools.islice(given, MAX_GRID_POINTS + 1))
    if not values:
        raise StreamStoreError(f"the grid's {name} has no values.")
    return values
