"""Divides a feature set into experiences, by class or by hidden domain."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from stream_store._util import seeding
from stream_store._util.errors import StreamStoreError
from stream_store._util.seeding import Indices
from stream_store.store.reader import FeatureSet, Split
from stream_store.streams.scenarios import carve_validation, long_tail

if TYPE_CHECKING:
    from stream_store.streams.recipe import Recipe

LabelMap = dict[int, int]


@dataclass(frozen=True)
class Selection:
    """Some rows of a split, or all of them, and what their stored labels become."""

    split: Split
    rows: Indices | None = None
    labels: Indices | None = None  # indexed by stored label

    def __len__(self) -> int:
        return len(self.split if self.rows is None else self.rows)

    def narrowed(self, positions: Indices) -> "Selection":
        return replace(self, rows=positions if self.rows is None else self.rows[positions])


@dataclass(frozen=True)
class Part:
    """A feature set or one experience of it. With a transform, it makes a task."""

    features: FeatureSet
    title: str
    train: Selection
    test: Selection
    validation: Selection | None
    num_classes: int


def parts_of(
    features: FeatureSet, recipe: "Recipe", seed: int, concepts: LabelMap | None
) -> list[Part]:
    mapping = concepts or {label: label for label in features.class_names}
    table = np.zeros(max(features.class_names) + 1, np.int64)
    table[list(mapping)] = list(mapping.values())
    whole = _whole(features, recipe, seed, table, table if concepts else None)
    if not recipe.group_by:
        return [_part(features, features.name, whole, int(table.max()) + 1)]

    keys = [_keys(features, each, recipe.group_by, table) for each in whole]
    groups = _groups(features, np.unique(keys[0]), recipe, seed)
    divided = [_rows_by_group(each, groups) for each in keys]
    parts = []
    for index, members in enumerate(groups):
        labels = table
        if recipe.relabel:  # a class becomes its place in the experience
            labels = np.minimum(np.searchsorted(members, table), len(members) - 1)
        selections = [
            replace(each.narrowed(rows[index]), labels=labels)
            for each, rows in zip(whole, divided, strict=True)
        ]
        title = f"{features.name}/part-{index}"
        parts.append(_part(features, title, selections, int(labels.max()) + 1))
    return parts


def _part(features: FeatureSet, title: str, selections: list[Selection], classes: int) -> Part:
    train, test, *validation = selections
    return Part(features, title, train, test, validation[0] if validation else None, classes)


def _whole(
    features: FeatureSet, recipe: "Recipe", seed: int, table: Indices, labels: Indices | None
) -> list[Selection]:
    """The training rows, the test rows and, if asked for, the validation rows."""
    train, others = (
        Selection(features.train, None, labels),
        [Selection(features.test, None, labels)],
    )
    if recipe.validation:
        classes = _keys(features, train, "class", table)
        kept, held = carve_validation(classes, recipe.validation, seed, features.name)
        train, others = train.narrowed(kept), [*others, train.narrowed(held)]
    if recipe.imbalance:
        train = train.narrowed(
            long_tail(_keys(features, train, "class", table), recipe.imbalance, seed)
        )
    return [train, *others]


def _keys(features: FeatureSet, selection: Selection, group_by: str, labels: Indices) -> Indices:
    split = selection.split
    keys = labels[split.labels()] if group_by == "class" else split.domains()
    if keys is None:
        raise StreamStoreError(f"{features.name} has no domains to group by. Use group_by: class.")
    return keys if selection.rows is None else keys[selection.rows]


def _groups(features: FeatureSet, present: Indices, recipe: "Recipe", seed: int) -> list[Indices]:
    count = recipe.experiences or len(present)
    if count > len(present):
        kind = "classes" if recipe.group_by == "class" else "domains"
        raise StreamStoreError(
            f"experiences is {count}, but the training rows of {features.name} have only "
            f"{len(present)} {kind}."
        )
    if recipe.shuffle is not False:
        present = present[seeding.permutation((seed, "groups"), len(present))]
    return [np.sort(members) for members in np.array_split(present, count)]


def _rows_by_group(keys: Indices, groups: list[Indices]) -> list[Indices]:
    members = np.concatenate(groups)
    owner = np.full(max(keys.max(), members.max()) + 1, len(groups))  # the last holds strays
    owner[members] = np.repeat(np.arange(len(groups)), [len(each) for each in groups])
    ends = np.cumsum(np.bincount(owner[keys], minlength=len(groups) + 1))
    return np.split(np.argsort(owner[keys], kind="stable"), ends[:-1])[:-1]
