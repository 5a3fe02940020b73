"""The Stream paper's permutation."""

from dataclasses import dataclass

from stream_store._util import seeding
from stream_store.streams.transforms.base import Operation, Shape, Transform
from stream_store.streams.transforms.gather import Gather


@dataclass(frozen=True, kw_only=True)
class Permutation(Transform):
    """Reorders a vector's columns or a map's channels. `value` seeds the order."""

    kind: str = "permutation"

    def __str__(self) -> str:
        return f"perm-{self.value}"

    def operation(self, shape: Shape) -> Operation:
        order = self._order(shape[0])
        return Gather(cells=order) if len(shape) == 1 else Gather(channels=order)

    def _order(self, size: int) -> seeding.Indices:
        return seeding.permutation((self.value, "columns"), size)
