"""What published protocols have in common: a fixed order of tasks, and whole epochs in each.

`class_order`, `increments`, `domain_order` and `si_blurry` add no permutations or rotations. Each
row comes once, or exactly `epochs` times. With `online=false`, a task instead lasts as long as in
the Stream paper. Several feature sets are each divided separately, one after another.

- A number in `class_order` seeds numpy's legacy permutation, as in PyCIL and PILOT. Labels stay as
  they are stored. The stream's own seed then only shuffles the rows within each task.
- Classes that `increments` leaves over make a last, smaller task. `experiences` can divide the
  classes instead. `tasks` never divides classes: it ends a stream early, or adds permuted rounds.
- With a `class_order` or a `domain_order`, `shuffle=true` only reorders the tasks.
- A test row whose class or domain is in no task is not scored. A run warns about such rows, and
  counts them in `unscored_rows`.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from stream_store._util.errors import StreamStoreError, unknown_choice
from stream_store.streams.parts import Part
from stream_store.streams.scenarios.base import Scenario
from stream_store.streams.schedule import Schedule


class InOrder(Scenario):
    """Tasks keep their order and give each row once, unless the recipe says otherwise."""

    def defaults(self) -> dict[str, Any]:
        defaults = super().defaults() | {"shuffle": False, "online": None}
        if self.online is False:  # This asks for the Stream paper's schedule.
            return defaults
        return defaults | {"epochs": 1, "switch_probability": 1.0}

    def schedule(self, parts: list[Part], seed: int, angles: Sequence[float] | None) -> Schedule:
        return WholeEpochSchedule(parts, self, seed)


class WholeEpochSchedule(Schedule):
    """A task ends exactly at the end of its last epoch, even in the middle of a batch."""

    def row_count(self, index: int, batch_size: int) -> int:
        if self.options.online or self.options.switch_probability < 1:
            return super().row_count(index, batch_size)
        return self.options.epochs * len(self.part(index).train)


def look_up_names(
    option: str, names: Sequence[int | str], numbers: Mapping[str, int], noun: str, title: str
) -> list[int]:
    """Returns the number of each class or domain in `names`. Unknown and repeated ones are errors.

    Messages use the `option`'s name, the `noun` "class" or "domain", and the set's `title`.
    """
    order: dict[int, None] = {}  # an ordered set
    for name in names:
        if str(name) not in numbers:
            raise StreamStoreError(f"{option}, in {title}: {unknown_choice(noun, name, numbers)}")
        if numbers[str(name)] in order:
            raise StreamStoreError(f"{option} lists the {noun} {name!r} twice.")
        order[numbers[str(name)]] = None
    return list(order)
