"""The base class of the scenarios that divide a set's classes or domains among tasks."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Literal

import numpy as np

from stream_store._util import seeding
from stream_store._util.errors import StreamStoreError
from stream_store._util.messages import Notice
from stream_store._util.seeding import Indices
from stream_store._util.validation import PositiveCount, option
from stream_store.store.reader import FeatureSet
from stream_store.streams.parts import Part, Selection
from stream_store.streams.scenarios.base import Scenario


class Groups(Scenario):
    """Every row has a key, which is its class or domain. A task has the rows of a group of keys."""

    prerequisite = "`group_by`: class or domain"
    key_name: ClassVar[str]  # the value of `group_by` that selects it, unless it has `selected_by`
    key_plural: ClassVar[str]

    group_by: Literal["class", "domain"] | None = option(
        '"class" or "domain": divides a set\'s classes or hidden domains among experiences.'
    )
    experiences: PositiveCount | None = option(
        "The number of groups. By default, one for each class or domain."
    )

    @classmethod
    def selecting_option(cls, options: Mapping[str, Any]) -> str | None:
        if cls.selected_by:
            return super().selecting_option(options)
        return "group_by" if options.get("group_by") == cls.key_name else None

    def row_keys(self, whole: Part, rows: Selection) -> Indices:
        """Returns the key of each row."""
        raise NotImplementedError

    def order_keys(self, whole: Part, keys: Indices, seed: int) -> Indices:
        """Returns the keys of the training rows, in the order in which tasks receive them."""
        if self.shuffle is False:
            return keys
        return keys[seeding.permutation((seed, "groups"), len(keys))]

    def group_keys(self, whole: Part, order: Indices) -> list[Indices]:
        """Divides the ordered keys into one group for each task."""
        count = self.experiences or len(order)
        if count > len(order):
            raise StreamStoreError(
                f"experiences is {count}, but the training rows of {whole.title} have only "
                f"{len(order)} {self.key_plural}."
            )
        return np.array_split(order, count)

    def adjust_part(self, whole: Part, part: Part, keys: Indices) -> Part:
        """Returns the part for one group of keys. A subclass may change its title or labels."""
        return part

    def notices(self, sets: Sequence[FeatureSet], round_length: int) -> Iterator[Notice]:
        if self.tasks and self.tasks != round_length:
            if self.tasks < round_length:
                effect = "ends the stream early, and the later ones' rows are not learnt or tested"
            else:
                effect = "continues with copies of them, whose features are permuted"
            yield Notice(
                "tasks-differ-from-groups",
                f"The {self.key_plural} make {round_length} tasks, so tasks={self.tasks} {effect}.",
                f"To divide them into {self.tasks}, set experiences={self.tasks} in place of "
                "`tasks` and any `increments`.",
            )

    def divide(self, whole: Part, seed: int) -> list[Part]:
        keys = {split: self.row_keys(whole, rows) for split, rows in whole.splits.items()}
        order = self.order_keys(whole, np.unique(keys["train"]), seed)
        groups = [np.sort(group) for group in self.group_keys(whole, order)]
        tasks = {split: _group_indices(keys[split], groups) for split in keys}
        parts = divide_by_task(whole, tasks, len(groups))
        return [self.adjust_part(whole, parts[index], group) for index, group in enumerate(groups)]


def divide_by_task(whole: Part, tasks: dict[str, Indices], count: int) -> list[Part]:
    """Divides a set into `count` parts.

    `tasks` gives the task of each row of each split. Rows whose task is `count` are left out.
    """
    positions = {}
    for split, row_tasks in tasks.items():
        ends = np.cumsum(np.bincount(row_tasks, minlength=count + 1))
        positions[split] = np.split(np.argsort(row_tasks, kind="stable"), ends[:-1])
    parts = []
    for index in range(count):
        splits = {s: rows.select_rows(positions[s][index]) for s, rows in whole.splits.items()}
        parts.append(replace(whole, title=f"{whole.title}/part-{index}", splits=splits))
    return parts


def _group_indices(keys: Indices, groups: list[Indices]) -> Indices:
    """Returns the index of the group that contains each key, or `len(groups)` if none does."""
    members = np.concatenate(groups)
    group_of_key = np.full(max(keys.max(initial=0), members.max()) + 1, len(groups))
    group_of_key[members] = np.repeat(np.arange(len(groups)), [len(group) for group in groups])
    return group_of_key[keys]
