"""What a scenario is."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

from stream_store._util.messages import Notice
from stream_store.store.reader import FeatureSet
from stream_store.streams.options import StreamOptions
from stream_store.streams.parts import Part
from stream_store.streams.schedule import Schedule


class Scenario(StreamOptions):
    """From feature sets and a seed to tasks: their rows, the order of those, and a transform.

    A subclass's fields are its own options. Listing it in `SCENARIOS` makes them keys of a recipe,
    keywords of `Store.stream`, and part of lock files and fingerprints.
    """

    needs: ClassVar[str] = (
        ""  # how to ask for it, for the error when only its other options are set
    )

    @classmethod
    def asked_for_by(cls, options: Mapping[str, Any]) -> str | None:
        """Which of the given options chooses this scenario, if any."""
        return None

    @classmethod
    def replaced_by(cls, overrides: Mapping[str, Any]) -> list[str]:
        """The options of a named recipe that these overrides take the place of."""
        return []

    def check(self) -> None:
        """Raises `ValueError` if the options do not fit together."""

    def defaults(self) -> dict[str, Any]:
        """The values of shared options that the recipe leaves unset."""
        return {"permutations": 0, "rotations": 0}

    def class_incremental(self) -> bool:
        """Whether tasks differ by bringing classes with labels of their own."""
        plain = not (self.permutations or self.rotations)
        return plain and self.labels == "disjoint" and self._dataset_count() > 1

    def notices(self, sets: Sequence[FeatureSet], round_length: int) -> Iterator[Notice]:
        """What may not be as the user meant it, given the number of tasks in one round."""
        yield from ()

    def names_used(self, features: FeatureSet) -> dict[int, str]:
        """Returns the set's names of classes or domains, if the tasks are chosen by those."""
        return {}

    def divide(self, whole: Part, seed: int) -> list[Part]:
        """Divides one feature set's rows among tasks."""
        return [whole]

    def schedule(self, parts: list[Part], seed: int, angles: Sequence[float] | None) -> Schedule:
        """Puts the parts in order, and transforms them. `angles` are a lock file's."""
        return Schedule(parts, self, seed)
