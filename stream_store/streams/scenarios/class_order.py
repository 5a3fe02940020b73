"""Class-incremental streams as PyCIL and PILOT make them."""

import numbers
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import BeforeValidator, Field

from stream_store._util.errors import StreamStoreError
from stream_store._util.messages import Notice
from stream_store._util.seeding import Indices
from stream_store._util.text import format_names
from stream_store._util.validation import Count, Numbers, checked, names_or_numbers, option
from stream_store.store.caveats import is_users_own
from stream_store.store.reader import FeatureSet
from stream_store.streams.parts import Part
from stream_store.streams.scenarios.classes import Classes
from stream_store.streams.scenarios.protocols import InOrder, WholePasses, numbers_of
from stream_store.streams.schedule import Schedule


def _seed_or_list(given: object) -> object:
    if isinstance(given, numbers.Number) or (isinstance(given, str) and given.strip().isdecimal()):
        return checked(given, Annotated[Count, Field(lt=2**32)], "as a seed", ValueError)
    return names_or_numbers(given)


def _sizes(given: object) -> object:
    sizes = checked(given, Annotated[tuple[Count, ...], Numbers], "classes a task", ValueError)
    sizes = sizes[1:] if sizes[:1] == (0,) else sizes  # "B0 Inc10" has no task of its own for B
    if not sizes or 0 in sizes:
        raise ValueError(f"a task needs a class or more, as in 10 or [50, 10]; got {given!r}.")
    return sizes


_FOR_ORDERS = "For a class order from each seed, name the feature set and leave class_order out."
_Order = Annotated[int | tuple[int | str, ...], BeforeValidator(_seed_or_list)]
_Sizes = Annotated[tuple[int, ...], BeforeValidator(_sizes)]


class ClassOrder(InOrder, Classes):
    """Classes come in a given order, so many to a task."""

    needs: ClassVar[str] = "`class_order` or `increments`"

    class_order: _Order | None = option(
        "Every class, by label or name, in order; or the seed of PyCIL's order, such as 1993."
    )
    increments: _Sizes | None = option(
        "The classes in a task: one number, or a list whose last value repeats."
    )

    @classmethod
    def asked_for_by(cls, options: Mapping[str, Any]) -> str | None:
        return next((name for name in ("class_order", "increments") if name in options), None)

    @classmethod
    def replaced_by(cls, overrides: Mapping[str, Any]) -> list[str]:
        sizes = ["increments", "experiences"]
        return sizes if overrides.keys() & sizes else []

    def check(self) -> None:
        if self.increments and self.experiences:
            raise ValueError("`increments` sets the number of tasks, so leave `experiences` out.")
        if self.shuffle and self.class_order is not None and len(set(self.increments or ())) > 1:
            raise ValueError(f"shuffling would move the first task from its place. {_FOR_ORDERS}")

    def notices(self, sets: Sequence[FeatureSet], round_length: int) -> Iterator[Notice]:
        yield from super().notices(sets, round_length)
        if self.shuffle and self.class_order is not None:
            summary = "shuffle=true only reorders the tasks that class_order makes."
            yield Notice("shuffle-keeps-classes", summary, _FOR_ORDERS)
        if len(sets) > 1:
            summary = "The class order and the increments apply to each feature set separately."
            yield Notice("class-order-per-set", summary)
        yield from filter(None, map(self._numbering, sets))

    def names_used(self, features: FeatureSet) -> dict[int, str]:
        order, names = self.class_order, features.class_names
        return names if isinstance(order, tuple) and set(order) != names.keys() else {}

    def _numbering(self, features: FeatureSet) -> Notice | None:
        names = [name for _, name in sorted(features.class_names.items())]
        drawn = isinstance(self.class_order, int) and is_users_own(features)
        from_images = features.modality == "vision" and "encoder" in features.provenance
        if drawn and from_images and names != sorted(names):
            return Notice(
                "class-numbering",
                f"The classes of {features.name} are not numbered as torchvision's ImageFolder "
                "would number them (10 before 2, Z before a).",
                f"If a paper's code reads them that way, its order {self.class_order} has other "
                "tasks. Give class_order as the paper's list of names.",
            )
        return None

    def schedule(self, parts: list[Part], seed: int, angles: Sequence[float] | None) -> Schedule:
        if self.class_order is not None:
            return WholePasses(parts, self, seed)
        # Shuffling has drawn the class order, and a large first task must stay first.
        return WholePasses(parts, self.model_copy(update={"shuffle": False}), seed)

    def ordered(self, whole: Part, present: Indices, seed: int) -> Indices:
        if self.class_order is None:
            return super().ordered(whole, present, seed)
        if isinstance(self.class_order, int):
            # numpy promises never to change what this legacy generator draws.
            return present[np.random.RandomState(self.class_order).permutation(len(present))]
        return _listed(self.class_order, whole, present.tolist())

    def groups(self, whole: Part, order: Indices) -> list[Indices]:
        if not self.increments:
            return super().groups(whole, order)
        *first, repeated = self.increments
        if sum(first) >= len(order) or self.increments[0] > len(order):
            raise StreamStoreError(
                f"increments is {list(self.increments)}, but the training rows of {whole.title} "
                f"have only {len(order)} classes."
            )
        later = range(sum(self.increments), len(order), repeated)
        return np.split(order, [*np.cumsum(first, dtype=int), *later])


def _listed(given: Sequence[int | str], whole: Part, present: list[int]) -> Indices:
    """Numbers are labels, unless they can only be names, as with ratings from 1 to 5."""
    table, trained = whole.label_table(), set(present)
    labels = {name: int(table[stored]) for stored, name in whole.features.class_names.items()}
    labels = {name: label for name, label in labels.items() if label in trained}
    are_numbers = all(isinstance(each, int) for each in given)
    if are_numbers and (set(given) == trained or not set(map(str, given)) <= labels.keys()):
        labels = {str(label): label for label in present}
    order = numbers_of("class_order", given, labels, "class", whole.title)
    if left_out := trained - set(order):
        names = [name for name, label in labels.items() if label in left_out]
        raise StreamStoreError(
            f"class_order leaves out {format_names(names)} of {whole.title}. List every class; "
            "`tasks` can then end the stream early."
        )
    return np.array(order)
