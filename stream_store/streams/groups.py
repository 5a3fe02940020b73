"""Divides a feature set into experiences, by class or by hidden domain."""

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from stream_store import seeding
from stream_store.errors import StreamStoreError
from stream_store.seeding import Indices
from stream_store.store.reader import FeatureSet, Split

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


@dataclass(frozen=True)
class Part:
    """A feature set or one experience of it. With a transform, it makes a task."""

    features: FeatureSet
    title: str
    train: Selection
    test: Selection
    num_classes: int


def parts_of(
    features: FeatureSet, recipe: "Recipe", seed: int, concepts: LabelMap | None
) -> list[Part]:
    mapping = concepts or {label: label for label in features.class_names}
    table = np.zeros(max(features.class_names) + 1, np.int64)
    table[list(mapping)] = list(mapping.values())
    part = functools.partial(Part, features)
    splits = (features.train, features.test)
    if not recipe.group_by:
        train, test = (Selection(split, None, table if concepts else None) for split in splits)
        return [part(features.name, train, test, int(table.max()) + 1)]

    keys = [_keys(features, split, recipe.group_by, table) for split in splits]
    groups = _groups(features, np.unique(keys[0]), recipe, seed)
    rows = [_rows_by_group(each, groups) for each in keys]
    parts = []
    for index, members in enumerate(groups):
        labels = table
        if recipe.relabel:  # a class becomes its place in the experience
            labels = np.minimum(np.searchsorted(members, table), len(members) - 1)
        train, test = (Selection(splits[side], rows[side][index], labels) for side in (0, 1))
        parts.append(part(f"{features.name}/part-{index}", train, test, int(labels.max()) + 1))
    return parts


def _keys(features: FeatureSet, split: Split, group_by: str, labels: Indices) -> Indices:
    keys = labels[split.labels()] if group_by == "class" else split.domains()
    if keys is None:
        raise StreamStoreError(f"{features.name} has no domains to group by. Use group_by: class.")
    return keys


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
