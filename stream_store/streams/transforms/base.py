"""A `Transform` describes a change of rows. An `Operation` makes it, for rows of one shape."""

import copy
import functools
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from stream_store._util.devices import is_tensor, to_device, to_host
from stream_store._util.errors import StreamStoreError

Shape = tuple[int, ...]
Batch = Any  # a numpy array or a torch tensor, with a row for each example


def take(values: Batch, indices: Batch, axis: int) -> Batch:
    """The one step that numpy and torch spell differently."""
    if isinstance(values, np.ndarray):
        return values.take(indices, axis, None, "wrap")  # the quickest mode; all are in range
    return values.index_select(axis, indices)


class Operation:
    """Arithmetic on a batch, written once for numpy and torch. This one changes nothing."""

    def apply(self, x: Batch) -> Batch:
        """The result for a batch, which it may overwrite."""
        return x

    def read(self, table: Batch, rows: Batch) -> Batch:
        """The result for some rows of a table, which it leaves alone."""
        return self.apply(take(table, rows, 0))

    def then(self, other: "Operation") -> "Operation":
        """This one, followed by another."""
        return _InTurn(self, other)

    def on(self, device: Any) -> "Operation":
        """A copy that works on tensors of that device."""
        moved = copy.copy(self)
        for name, value in vars(self).items():
            if isinstance(value, np.ndarray):
                setattr(moved, name, to_device(value, device))
            elif isinstance(value, Operation):
                setattr(moved, name, value.on(device))
        return moved


class _InTurn(Operation):
    def __init__(self, first: Operation, second: Operation) -> None:
        self.first, self.second = first, second

    def apply(self, x: Batch) -> Batch:
        return self.second.apply(self.first.apply(x))

    def then(self, other: Operation) -> Operation:
        return _InTurn(self.first, self.second.then(other))  # so that neighbours may still merge


@dataclass(frozen=True)
class Transform:
    """What makes a task differ from its feature set. This one, the identity, changes nothing.

    Attributes:
        value: A permutation's seed, a rotation's degrees, or the seed of a turn's pairs.
        kind: "identity", "permutation", "rotation" or "turn".
        base: The seed of a permutation that comes first, as in a long stream's later rounds.
        degrees: How far a turn goes on from the task before.
        lossless: Whether it keeps all distances between rows.
    """

    value: int = 0
    _: KW_ONLY
    kind: str = "identity"
    base: int | None = None
    degrees: float = field(default=0.0, repr=False)
    lossless: bool = field(default=True, repr=False)

    def __str__(self) -> str:
        return self.kind

    def __call__(self, x: ArrayLike) -> Batch:
        """Returns a transformed float32 copy of a batch.

        Args:
            x: An array or a tensor of (rows, width) or (rows, channels, height, width).

        Returns:
            A tensor on the same device if `x` is on a GPU, and otherwise a numpy array.
        """
        given: Batch = x
        on_gpu = is_tensor(given) and not given.is_cpu
        batch = given.detach().float() if on_gpu else np.ascontiguousarray(to_host(x), np.float32)
        shape = tuple(batch.shape)
        if len(shape) not in (2, 4):
            raise StreamStoreError(f"a transform takes a batch of rows; got shape {shape}.")
        operation, rows = operation_for(self, shape[1:]), np.arange(shape[0])
        if on_gpu:
            operation, rows = operation.on(batch.device), to_device(rows, batch.device)
        return operation.read(batch, rows)

    def output_shape(self, shape: Shape) -> Shape:
        """What becomes of a row of that `shape`."""
        return shape

    def operation(self, shape: Shape) -> Operation:
        """The arithmetic, for rows of that `shape`."""
        return Operation()

    def then(self, other: "Transform") -> "Transform":
        """This transform, followed by `other`."""
        return _Chain(
            other.value,
            kind=other.kind,
            base=self.value,
            degrees=other.degrees,
            lossless=self.lossless and other.lossless,
            first=self,
            second=other,
        )


@dataclass(frozen=True, kw_only=True)
class _Chain(Transform):
    first: Transform
    second: Transform

    def __str__(self) -> str:
        return f"{self.first}+{self.second}"

    def output_shape(self, shape: Shape) -> Shape:
        return self.second.output_shape(self.first.output_shape(shape))

    def operation(self, shape: Shape) -> Operation:
        between = self.first.output_shape(shape)
        return self.first.operation(shape).then(self.second.operation(between))


@functools.lru_cache(maxsize=64)
def operation_for(transform: Transform, shape: Shape) -> Operation:
    """`transform.operation(shape)`, made once for all the tasks that share it."""
    return transform.operation(shape)
