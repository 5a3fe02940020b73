"""The Stream paper's scenario."""

from typing import Any

from stream_store.streams.scenarios.base import Scenario


class WholeSets(Scenario):
    """A task is a whole feature set, under one of its permutations or rotations."""

    def defaults(self) -> dict[str, Any]:
        return {"permutations": 5, "rotations": 5}
