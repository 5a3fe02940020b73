"""Class-incremental streams as PyCIL and PILOT make them."""

import numbers
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field

from stream_store._util.errors import StreamStoreError
from stream_store._util.messages import Notice
from stream_store._util.sampling import rank_in_class
from stream_store._util.seeding import Indices
from stream_store._util.text import format_names
from stream_store._util.validation import (
    Count,
    Numbers,
    PositiveCount,
    checked,
    names_or_numbers,
    option,
)
from stream_store.store.caveats import is_user_dataset
from stream_store.store.reader import FeatureSet
from stream_store.streams.parts import Part
from stream_store.streams.scenarios.classes import Classes
from stream_store.streams.scenarios.protocols import InOrder, WholeEpochSchedule, look_up_names
from stream_store.streams.schedule import Schedule


def _parse_order(value: object) -> object:
    """Parses `class_order`, which is either a seed or a list of classes."""
    if isinstance(value, numbers.Number) or (isinstance(value, str) and value.strip().isdecimal()):
        return checked(value, Annotated[Count, Field(lt=2**32)], "as a seed", ValueError)
    return names_or_numbers(value)


def _parse_increments(value: object) -> object:
    sizes = checked(value, Annotated[tuple[Count, ...], Numbers], "classes per task", ValueError)
    if sizes[:1] == (0,):  # A protocol such as "B0 Inc10" has no base task.
        sizes = sizes[1:]
    if not sizes or 0 in sizes:
        raise ValueError(f"a task needs at least one class, as in 10 or [50, 10]; got {value!r}.")
    return sizes


_ORDER_ADVICE = "For a class order from each seed, name the feature set and leave class_order out."
_Order = Annotated[int | tuple[int | str, ...], BeforeValidator(_parse_order)]
_Increments = Annotated[tuple[int, ...], BeforeValidator(_parse_increments)]


class ClassOrder(InOrder, Classes):
    """Classes arrive in a given order, and each task has a given number of them."""

    selected_by = ("class_order", "increments")
    prerequisite = "`increments` or `class_order`"

    class_order: _Order | None = option(
        "Every class in order, by label or name; or the seed of PyCIL's order, such as 1993."
    )
    increments: _Increments | None = option(
        "The number of classes in each task: one number, or a list whose last value repeats."
    )
    shots: PositiveCount | None = option(
        "The training rows of each class in every task after the first. The seed draws them."
    )

    @classmethod
    def options_replaced_by(cls, overrides: Mapping[str, Any]) -> list[str]:
        size_options = ["increments", "experiences"]
        return size_options if overrides.keys() & size_options else []

    def check(self) -> None:
        if self.increments and self.experiences:
            raise ValueError("`increments` sets the number of tasks, so leave `experiences` out.")
        has_base_task = self.shots or len(set(self.increments or ())) > 1
        if self.shuffle and self.class_order is not None and has_base_task:
            raise ValueError(f"shuffling would move the first task from its place. {_ORDER_ADVICE}")

    def notices(self, sets: Sequence[FeatureSet], round_length: int) -> Iterator[Notice]:
        yield from super().notices(sets, round_length)
        if self.shuffle and self.class_order is not None:
            summary = "shuffle=true only reorders the tasks that class_order makes."
            yield Notice("shuffle-keeps-classes", summary, _ORDER_ADVICE)
        if len(sets) > 1:
            summary = "The class order and the increments apply to each feature set separately."
            yield Notice("class-order-per-set", summary)
        yield from filter(None, map(self._check_numbering, sets))

    def names_used(self, features: FeatureSet) -> dict[int, str]:
        names = features.class_names
        uses_names = isinstance(self.class_order, tuple) and set(self.class_order) != names.keys()
        return names if uses_names else {}

    def _check_numbering(self, features: FeatureSet) -> Notice | None:
        """Returns a notice if a seeded order may differ from a paper's because of the numbering."""
        names = [name for _, name in sorted(features.class_names.items())]
        seeded_on_user_data = isinstance(self.class_order, int) and is_user_dataset(features)
        from_images = features.modality == "vision" and "encoder" in features.provenance
        if seeded_on_user_data and from_images and names != sorted(names):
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
            return WholeEpochSchedule(parts, self, seed)
        # The seed has already shuffled the classes, and a large first task must stay first.
        return WholeEpochSchedule(parts, self.model_copy(update={"shuffle": False}), seed)

    def divide(self, whole: Part, seed: int) -> list[Part]:
        parts = super().divide(whole, seed)
        if not self.shots:
            return parts
        base, *later = parts
        return [base, *(_with_few_shots(part, self.shots, seed) for part in later)]

    def order_keys(self, whole: Part, keys: Indices, seed: int) -> Indices:
        if self.class_order is None:
            return super().order_keys(whole, keys, seed)
        if isinstance(self.class_order, int):
            # numpy guarantees that the draws of this legacy generator never change.
            return keys[np.random.RandomState(self.class_order).permutation(len(keys))]
        return _listed_labels(self.class_order, whole, keys.tolist())

    def group_keys(self, whole: Part, order: Indices) -> list[Indices]:
        if not self.increments:
            return super().group_keys(whole, order)
        *first, repeated = self.increments
        if sum(first) >= len(order) or self.increments[0] > len(order):
            raise StreamStoreError(
                f"increments is {list(self.increments)}, but the training rows of {whole.title} "
                f"have only {len(order)} classes."
            )
        later_cuts = range(sum(self.increments), len(order), repeated)
        return np.split(order, [*np.cumsum(first, dtype=int), *later_cuts])


def _with_few_shots(part: Part, shots: int, seed: int) -> Part:
    """Returns the part with only `shots` training rows of each class, which the seed draws."""
    rank, class_size = rank_in_class(part.train.labels(), (seed, "shots"))
    if class_size.min() < shots:
        raise StreamStoreError(
            f"shots is {shots}, but a class of {part.title} has only {class_size.min()} training "
            "rows."
        )
    train = part.train.select_rows(np.flatnonzero(rank < shots))
    return replace(part, splits=part.splits | {"train": train})


def _listed_labels(listed: Sequence[int | str], whole: Part, train_labels: list[int]) -> Indices:
    """Returns the labels of the classes that `class_order` lists.

    Numbers are read as labels, unless they make sense only as names, as with ratings from 1 to 5.
    """
    table = whole.train.label_table
    trained = set(train_labels)
    labels = {}
    for stored, name in whole.features.class_names.items():
        labels[name] = stored if table is None else int(table[stored])
    labels = {name: label for name, label in labels.items() if label in trained}
    are_numbers = all(isinstance(item, int) for item in listed)
    are_names = set(map(str, listed)) <= labels.keys()
    if are_numbers and (set(listed) == trained or not are_names):
        labels = {str(label): label for label in train_labels}
    order = look_up_names("class_order", listed, labels, "class", whole.title)
    if left_out := trained - set(order):
        names = [name for name, label in labels.items() if label in left_out]
        raise StreamStoreError(
            f"class_order leaves out {format_names(names)} of {whole.title}. List every class; "
            "`tasks` can then end the stream early."
        )
    return np.array(order)
