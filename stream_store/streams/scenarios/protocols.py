"""What the field's protocols share: tasks in a fixed order, and whole passes over their rows."""

from collections.abc import Mapping, Sequence
from typing import Any

from stream_store._util.errors import StreamStoreError, unknown
from stream_store.streams.parts import Part
from stream_store.streams.scenarios.base import Scenario
from stream_store.streams.schedule import Schedule


class InOrder(Scenario):
    """Tasks keep their order and give each row once, unless the recipe says otherwise."""

    def defaults(self) -> dict[str, Any]:
        found = super().defaults() | {"shuffle": False, "online": None}
        if self.online is False:  # asks for the Stream paper's schedule
            return found
        return found | {"epochs": 1, "switch_probability": 1.0}

    def schedule(self, parts: list[Part], seed: int, angles: Sequence[float] | None) -> Schedule:
        return WholePasses(parts, self, seed)


class WholePasses(Schedule):
    """A task ends with its last pass, even in the middle of a batch."""

    def rows(self, index: int, batch_size: int) -> int:
        if self.options.online or self.options.switch_probability < 1:
            return super().rows(index, batch_size)
        return self.options.epochs * len(self.part(index).train)


def numbers_of(
    option: str, given: Sequence[int | str], numbers: Mapping[str, int], kind: str, title: str
) -> list[int]:
    """The stored numbers of the classes or domains that an option lists by name."""
    found: dict[int, int | str] = {}
    for name in given:
        if str(name) not in numbers:
            raise StreamStoreError(f"{option}, in {title}: {unknown(kind, name, numbers)}")
        if numbers[str(name)] in found:
            raise StreamStoreError(f"{option} lists the {kind} {name!r} twice.")
        found[numbers[str(name)]] = name
    return list(found)
