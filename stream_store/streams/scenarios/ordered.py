"""Streams in time order.

Periods are as equal in size as is possible without dividing the rows of one time. If the times are
years, and there are as many periods as years, each year is one period. Options that would repeat,
change or reorder rows, such as `epochs` and `blur`, are refused. Several feature sets come one
after another. Batches resume and are divided among ranks as in any stream.

If the set has test rows, each belongs to the period of its time, and a run also gives the usual
scores. Test rows without a time are spread evenly. A set without test rows is refused by `gaps`,
and by `run` and `compare` unless the stream is ordered.

A run splits a batch that spans two periods. It has all three online scores for each of its
`periods`, and the first two for up to 100 windows in `over_time`, which the report draws.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stream_store._util.errors import StreamStoreError
from stream_store._util.messages import Notice
from stream_store._util.seeding import Indices, Key
from stream_store._util.validation import PositiveCount, option
from stream_store.store.reader import FeatureSet
from stream_store.streams.parts import Part, Selection
from stream_store.streams.scenarios.protocols import InOrder, WholeEpochSchedule
from stream_store.streams.schedule import Schedule

# Any other value of these options would repeat, transform or reorder rows.
_REQUIRED_VALUES = {
    **dict.fromkeys(("permutations", "rotations", "blur"), 0),
    **dict.fromkeys(("epochs", "switch_probability", "repeats"), 1),
    **{"shuffle": False, "endless": False, "online": True},
}


class Ordered(InOrder):
    """Gives each row once, in time order, or in source order without times. A task is a period."""

    selected_by = ("ordered",)

    ordered: bool | None = option("Gives each row once, in time order.", neutral=False)
    experiences: PositiveCount | None = option(
        "The number of groups (by default, one for each), or of periods in an ordered stream."
    )

    def check(self) -> None:
        for name in sorted(self.model_fields_set & _REQUIRED_VALUES.keys()):
            if getattr(self, name) != _REQUIRED_VALUES[name]:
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
        splits = {split: _sort_by_time(rows) for split, rows in whole.splits.items()}
        train_times = _times(splits["train"])
        start_times = train_times[_period_starts(train_times, count, whole.title)]
        periods: list[dict[str, Selection]] = [{} for _ in range(count)]
        for split, rows in splits.items():
            if split == "test" and not _times_are_comparable(splits["train"], rows):
                cuts = np.arange(1, count) * len(rows) // count
            else:
                cuts = _times(rows).searchsorted(start_times)
            for index, positions in enumerate(np.split(np.arange(len(rows)), cuts)):
                periods[index][split] = rows.select_rows(positions)
        return [
            replace(whole, title=f"{whole.title}/period-{index}", splits=period)
            for index, period in enumerate(periods)
        ]

    def schedule(self, parts: list[Part], seed: int, angles: Sequence[float] | None) -> Schedule:
        return _TimeOrderSchedule(parts, self, seed)


class _TimeOrderSchedule(WholeEpochSchedule):
    def shuffle_key(self, index: int) -> Key | None:
        return None


def _times(rows: Selection) -> Indices:
    """Returns the time of each row, or its position in the source if the set has no times."""
    times = rows.column("time" if "time" in rows.split.columns else "row_id")
    assert times is not None
    return times


def _sort_by_time(rows: Selection) -> Selection:
    """Sorts rows by time. Rows with equal times keep the order of their source."""
    return rows.select_rows(np.argsort(_times(rows), kind="stable"))


def _period_starts(times: Indices, count: int, title: str) -> Indices:
    """Returns the position at which each period after the first begins, given sorted times.

    The periods are as equal in size as possible, while rows with the same time stay together.
    """
    changes = np.flatnonzero(np.diff(times)) + 1
    if count > len(changes) + 1:
        raise StreamStoreError(
            f"experiences is {count}, but the training rows of {title} have only "
            f"{len(changes) + 1:,} distinct times."
        )
    equal_cuts = np.arange(1, count) * len(times) // count
    nearest = ((changes[:-1] + changes[1:]) / 2).searchsorted(equal_cuts)
    # No period may be empty. So each cut is at a later change than the previous cut, and leaves
    # enough changes for the cuts after it.
    earlier_cuts = np.arange(count - 1)
    skipped = np.maximum.accumulate(nearest - earlier_cuts).clip(0, len(changes) - count + 1)
    return changes[skipped + earlier_cuts]


def _times_are_comparable(train: Selection, test: Selection) -> bool:
    """Returns whether the times of the test rows can be compared with those of the training rows.

    Without a time column, they can only if the test rows were held out from among the others.
    """
    if "time" in test.split.columns or not len(test):
        return True
    train_times, test_times = _times(train), _times(test)
    overlap = train_times[0] < test_times[-1] and test_times[0] < train_times[-1]
    return bool(overlap and not np.isin(test_times, train_times).any())
