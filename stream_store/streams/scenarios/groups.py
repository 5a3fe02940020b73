"""What the scenarios share that deal classes or domains out to experiences."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import ClassVar, Literal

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
    """Every row has a key. A task has the rows of a group of keys."""

    needs: ClassVar[str] = "`group_by`: class or domain"
    keys_are: ClassVar[str]

    group_by: Literal["class", "domain"] | None = option(
        '"class" or "domain": deals a set\'s classes or hidden domains out to experiences.'
    )
    experiences: PositiveCount | None = option("How many groups. By default, one for each.")

    def keys(self, whole: Part, rows: Selection) -> Indices:
        """The key of each of those rows."""
        raise NotImplementedError

    def labelled(self, part: Part, members: Indices) -> Part:
        """A group's part, with the labels that it is to have."""
        return part

    def ordered(self, whole: Part, present: Indices, seed: int) -> Indices:
        """The keys that have training rows, in the order in which they are dealt."""
        if self.shuffle is False:
            return present
        return present[seeding.permutation((seed, "groups"), len(present))]

    def groups(self, whole: Part, order: Indices) -> list[Indices]:
        """The keys of each task."""
        count = self.experiences or len(order)
        if count > len(order):
            raise StreamStoreError(
                f"experiences is {count}, but the training rows of {whole.title} have only "
                f"{len(order)} {self.keys_are}."
            )
        return np.array_split(order, count)

    def title(self, whole: Part, index: int, members: Indices) -> str:
        """What a group's tasks are called."""
        return f"{whole.title}/part-{index}"

    def notices(self, sets: Sequence[FeatureSet], round_length: int) -> Iterator[Notice]:
        if self.tasks and self.tasks != round_length:
            if self.tasks < round_length:
                effect = "ends the stream early, and the later ones' rows are not learnt or tested"
            else:
                effect = "goes on with copies of them, whose features are permuted"
            yield Notice(
                "tasks-differ-from-groups",
                f"The {self.keys_are} make {round_length} tasks, so tasks={self.tasks} {effect}.",
                f"To divide them into {self.tasks}, set experiences={self.tasks} in place of "
                "`tasks` and any `increments`.",
            )

    def divide(self, whole: Part, seed: int) -> list[Part]:
        keys = {split: self.keys(whole, rows) for split, rows in whole.splits.items()}
        order = self.ordered(whole, np.unique(keys["train"]), seed)
        groups = [np.sort(members) for members in self.groups(whole, order)]
        positions = {split: _positions_by_group(keys[split], groups) for split in keys}
        parts = []
        for index, members in enumerate(groups):
            splits = {s: rows.narrowed(positions[s][index]) for s, rows in whole.splits.items()}
            part = replace(whole, title=self.title(whole, index, members), splits=splits)
            parts.append(self.labelled(part, members))
        return parts


def positions_by_task(tasks: Indices, count: int) -> list[Indices]:
    """The positions of each task's rows, given each row's task. A task of `count` means none."""
    ends = np.cumsum(np.bincount(tasks, minlength=count + 1))
    return np.split(np.argsort(tasks, kind="stable"), ends[:-1])[:-1]


def _positions_by_group(keys: Indices, groups: list[Indices]) -> list[Indices]:
    members = np.concatenate(groups)
    owner = np.full(max(keys.max(initial=0), members.max()) + 1, len(groups))
    owner[members] = np.repeat(np.arange(len(groups)), [len(each) for each in groups])
    return positions_by_task(owner[keys], len(groups))
