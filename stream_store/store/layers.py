"""The model layers that a feature set stores side by side, and how some of them are read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from stream_store._util.errors import StreamStoreError
from stream_store._util.seeding import Indices


@dataclass(frozen=True)
class StoredLayers:
    """The blocks of a model whose features a set holds.

    Attributes:
        blocks: The numbers of the stored blocks, counted from 0, in ascending order.
        model_blocks: How many blocks the model has.
    """

    blocks: tuple[int, ...]
    model_blocks: int

    @classmethod
    def of(cls, provenance: Mapping[str, Any]) -> Self | None:
        """Returns the layers in a set's provenance, or None if it was built without `layers`."""
        match provenance.get("encoder"):
            case {"layers": list(blocks), "blocks": int(model_blocks)} if blocks:
                return cls(tuple(blocks), model_blocks)
        return None

    def resolve(self, requested: Sequence[int], set_name: str) -> tuple[int, ...]:
        """Returns the requested blocks, counted from 0 and sorted. Each must be stored."""
        number_by_block: dict[int, int] = {}
        for number in requested:
            block = number + self.model_blocks if number < 0 else number
            if not 0 <= block < self.model_blocks:
                raise self._error(f"the model has no block {number}", set_name)
            if block not in self.blocks:
                alias = f" (given as {number})" if number < 0 else ""
                raise self._error(f"block {block}{alias} is not stored", set_name)
            if block in number_by_block:
                earlier = number_by_block[block]
                alias = "" if earlier == number else f", as {earlier} and {number}"
                raise self._error(f"block {block} is listed twice{alias}", set_name)
            number_by_block[block] = number
        return tuple(sorted(number_by_block))

    def _error(self, problem: str, set_name: str) -> StreamStoreError:
        return StreamStoreError(
            f"layers: {problem}. {set_name} stores the layers {list(self.blocks)} of a model whose "
            f"blocks are numbered from 0 to {self.model_blocks - 1}, or from "
            f"{-self.model_blocks} to -1."
        )


@dataclass(frozen=True)
class LayerColumns:
    """The columns of some layers, in rows that hold several layers of equal width.

    Attributes:
        positions: The index of each chosen layer among the stored ones.
        stored_count: How many layers a stored row holds.
        layer_width: How many columns one layer has.
    """

    positions: tuple[int, ...]
    stored_count: int
    layer_width: int

    @property
    def width(self) -> int:
        """Returns the number of chosen columns."""
        return len(self.positions) * self.layer_width

    def take(self, table: NDArray[Any], rows: Indices) -> NDArray[Any]:
        """Copies the chosen columns of some rows of a table. No other column is read."""
        # `take` would first copy the whole of a column slice, because a slice is not contiguous.
        # Reshaped to one layer per row, the table is contiguous and needs no slicing.
        layers = table.reshape(-1, self.layer_width)
        indices = rows[:, None] * self.stored_count + self.positions
        return layers.take(indices, 0).reshape(len(rows), self.width)

    def locate(self, table: NDArray[Any], rows: Indices) -> tuple[NDArray[Any], Indices]:
        """Returns an array of the chosen columns, and the positions of `rows` in it."""
        if len(self.positions) > 1:
            return self.take(table, rows), np.arange(len(rows))
        return table.reshape(-1, self.layer_width), rows * self.stored_count + self.positions[0]
