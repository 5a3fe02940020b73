"""The base class of scenarios."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

from stream_store._util.messages import Notice
from stream_store.store.reader import FeatureSet
from stream_store.streams.options import StreamOptions
from stream_store.streams.parts import Part
from stream_store.streams.schedule import Schedule


class Scenario(StreamOptions):
    """Makes tasks from feature sets and a seed, by choosing their rows, order and transforms.

    A subclass's fields are its own options. Listing it in `SCENARIOS` makes them keys of a recipe,
    keywords of `Store.stream`, and part of lock files and fingerprints.
    """

    selected_by: ClassVar[tuple[str, ...]] = ()  # setting any of these options selects it
    # How to select it, for the error that is raised if only its other options are set.
    prerequisite: ClassVar[str] = ""

    @classmethod
    def selecting_option(cls, options: Mapping[str, Any]) -> str | None:
        """Returns the name of the option in `options` that selects this scenario, if any."""
        return next((name for name in cls.selected_by if name in options), None)

    @classmethod
    def options_replaced_by(cls, overrides: Mapping[str, Any]) -> list[str]:
        """Returns the options to remove from a named recipe when these overrides are given."""
        return []

    def check(self) -> None:
        """Raises `ValueError` if the options conflict."""

    def defaults(self) -> dict[str, Any]:
        """Returns this scenario's values for the options that the recipe leaves unset."""
        return {"permutations": 0, "rotations": 0}

    def is_class_incremental(self) -> bool:
        """Returns whether tasks differ by bringing new classes with new labels."""
        untransformed = not (self.permutations or self.rotations)
        return untransformed and self.labels == "disjoint" and self._dataset_count() > 1

    def notices(self, sets: Sequence[FeatureSet], round_length: int) -> Iterator[Notice]:
        """Yields warnings about likely mistakes. A round has `round_length` tasks."""
        yield from ()

    def names_used(self, features: FeatureSet) -> dict[int, str]:
        """Returns the set's names of classes or domains, if the tasks are chosen by name."""
        return {}

    def divide(self, whole: Part, seed: int) -> list[Part]:
        """Divides the rows of one feature set among tasks."""
        return [whole]

    def schedule(self, parts: list[Part], seed: int, angles: Sequence[float] | None) -> Schedule:
        """Returns the order and transforms of the parts. `angles` come from a lock file."""
        return Schedule(parts, self, seed)
