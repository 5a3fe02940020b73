"""Streams in time order."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from stream_store._util.errors import StreamStoreError
from stream_store._util.messages import Notice
from stream_store._util.seeding import Indices, Key
from stream_store._util.validation import PositiveCount, option
from stream_store.store.reader import FeatureSet
from stream_store.streams.parts import Part, Selection
from stream_store.streams.scenarios.protocols import InOrder, WholePasses
from stream_store.streams.schedule import Schedule

# Any other value would give a row twice, changed, or out of its turn.
_FIXED = {
    **dict.fromkeys(("permutations", "rotations", "blur"), 0),
    **dict.fromkeys(("epochs", "switch_probability", "repeats"), 1),
    **{"shuffle": False, "endless": False, "online": True},
}


class Ordered(InOrder):
    """Rows come once, in the order of their times or else of their source. A task is a period."""

    needs: ClassVar[str] = "`ordered`"

    ordered: bool | None = option("Gives each row once, in time order.", neutral=False)
    experiences: PositiveCount | None = option(
        "How many groups (by default, one for each), or periods of an ordered stream."
    )

    @classmethod
    def asked_for_by(cls, options: Mapping[str, Any]) -> str | None:
        return "ordered" if "ordered" in options else None

    def check(self) -> None:
        for name in sorted(self.model_fields_set & _FIXED.keys()):
            if getattr(self, name) != _FIXED[name]:
                raise ValueError(f"`ordered` gives each row once, in order. Leave `{name}` out.")
        if (self.tasks or 0) > (self.experiences or 1) * self._dataset_count():
            raise ValueError("`tasks` can only end an ordered stream early. Set `experiences`.")

    def defaults(self) -> dict[str, Any]:
        return super().defaults() | {"experiences": 1}

    def notices(self, sets: Sequence[FeatureSet], round_length: int) -> Iterator[Notice]:
        if self.standardise:
            yield Notice(
                "standardised-on-future-rows",
                "`standardise` is fitted on all training rows, so each prediction uses the means "
                "and scales of future rows.",
                "For strictly online scores, leave it out.",
            )
        for features in sets:
            has_times = "time" in features.train.columns
            if not has_times and np.diff(features.train.labels()).min(initial=0) == 0:
                summary = f"{features.name} has no time column, and its source is sorted by class."
                yield Notice("sorted-by-class", summary)
            if len(features.test):
                yield Notice(
                    "test-rows-not-online",
                    f"{features.name} has {len(features.test):,} test rows, which are not in the "
                    "online scores.",
                    "To predict and learn every row, build it with --holdout 0, from data that has "
                    "no test split.",
                )

    def divide(self, whole: Part, seed: int) -> list[Part]:
        count = self.experiences or 1
        rows = {split: _in_time_order(each) for split, each in whole.splits.items()}
        times = {split: _times(each) for split, each in rows.items()}
        starts = _period_starts(times["train"], count, whole.title)
        periods = {}
        for split, own in rows.items():
            cuts = times[split].searchsorted(times["train"][starts])
            if split == "test" and not _share_a_clock(rows["train"], own):
                cuts = np.arange(1, count) * len(own) // count
            spans = itertools.pairwise([0, *cuts, len(own)])
            periods[split] = [own.narrowed(np.arange(start, stop)) for start, stop in spans]
        return [
            replace(
                whole,
                title=f"{whole.title}/period-{index}",
                splits={split: each[index] for split, each in periods.items()},
            )
            for index in range(count)
        ]

    def schedule(self, parts: list[Part], seed: int, angles: Sequence[float] | None) -> Schedule:
        return _Unshuffled(parts, self, seed)


class _Unshuffled(WholePasses):
    def shuffle_key(self, index: int) -> Key | None:
        return None


def _times(rows: Selection) -> Indices:
    times = rows.column("time")
    found = rows.column("row_id") if times is None else times
    assert found is not None
    return found


def _in_time_order(rows: Selection) -> Selection:
    """Rows of one time keep the order of their source."""
    return rows.narrowed(np.argsort(_times(rows), kind="stable"))


def _period_starts(times: Indices, count: int, title: str) -> Indices:
    """Where each period but the first begins. They are as even as keeping a time whole allows."""
    changes = np.flatnonzero(np.diff(times)) + 1
    if count > len(changes) + 1:
        raise StreamStoreError(
            f"experiences is {count}, but the training rows of {title} have only "
            f"{len(changes) + 1:,} distinct times."
        )
    even, before = np.arange(1, count) * len(times) // count, np.arange(count - 1)
    nearest = ((changes[:-1] + changes[1:]) / 2).searchsorted(even)
    # No period may be empty, so each takes a later change than the one before, and leaves enough.
    return changes[
        np.maximum.accumulate(nearest - before).clip(0, len(changes) - count + 1) + before
    ]


def _share_a_clock(train: Selection, test: Selection) -> bool:
    """Positions in a source are times only for test rows that were held out among the others."""
    if "time" in test.split.columns or not len(test):
        return True
    ours, theirs = _times(train), _times(test)
    return bool(ours[0] < theirs[-1] and theirs[0] < ours[-1] and not np.isin(theirs, ours).any())
