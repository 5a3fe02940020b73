"""The Stream paper's scenario.

Each task is a whole feature set under one transform. One pass through all tasks is a round. A
longer or endless stream starts with the same round, and continues in rounds with new permutations.
There are few angles, so a later round's rotations are applied after a new permutation, as in
`perm-123+rot-30`. Later rounds of a stream that divides classes or domains are permuted too.

`repeats` instead revisits the same tasks in a new order, and `task.visit` counts the visits from 0.
`tasks` can be up to 1,000,000.

With `imbalance`, the fraction of training rows that a class keeps falls geometrically, in a seeded
order of the classes. With `validation`, all tasks of a set hold out the same rows.
"""

from typing import Any

from stream_store.streams.scenarios.base import Scenario


class WholeSets(Scenario):
    """A task is a whole feature set, under one of its permutations or rotations."""

    def defaults(self) -> dict[str, Any]:
        return {"permutations": 5, "rotations": 5}
