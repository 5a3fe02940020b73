"""What the scenarios share that deal classes or domains out to experiences."""

from dataclasses import replace
from typing import ClassVar, Literal

import numpy as np

from stream_store._util import seeding
from stream_store._util.errors import StreamStoreError
from stream_store._util.seeding import Indices
from stream_store._util.validation import PositiveCount, option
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

    def divide(self, whole: Part, seed: int) -> list[Part]:
        keys = {split: self.keys(whole, rows) for split, rows in whole.splits.items()}
        groups = self._groups(whole, np.unique(keys["train"]), seed)
        positions = {split: _positions_by_group(keys[split], groups) for split in keys}
        parts = []
        for index, members in enumerate(groups):
            splits = {s: rows.narrowed(positions[s][index]) for s, rows in whole.splits.items()}
            part = replace(whole, title=f"{whole.title}/part-{index}", splits=splits)
            parts.append(self.labelled(part, members))
        return parts

    def _groups(self, whole: Part, present: Indices, seed: int) -> list[Indices]:
        count = self.experiences or len(present)
        if count > len(present):
            raise StreamStoreError(
                f"experiences is {count}, but the training rows of {whole.title} have only "
                f"{len(present)} {self.keys_are}."
            )
        if self.shuffle is not False:
            present = present[seeding.permutation((seed, "groups"), len(present))]
        return [np.sort(members) for members in np.array_split(present, count)]


def _positions_by_group(keys: Indices, groups: list[Indices]) -> list[Indices]:
    members = np.concatenate(groups)
    owner = np.full(max(keys.max(), members.max()) + 1, len(groups))  # the last holds strays
    owner[members] = np.repeat(np.arange(len(groups)), [len(each) for each in groups])
    ends = np.cumsum(np.bincount(owner[keys], minlength=len(groups) + 1))
    return np.split(np.argsort(owner[keys], kind="stable"), ends[:-1])[:-1]
