"""A `Transform` describes a change to rows. An `Operation` computes it for rows of one shape."""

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
    """Selects `indices` along an axis of a numpy array or a torch tensor."""
    if isinstance(values, np.ndarray):
        return values.take(indices, axis, None, "wrap")  # the fastest mode; no index wraps
    return values.index_select(axis, indices)


class Operation:
    """Arithmetic on a batch, written once for numpy and torch. The base class is the identity."""

    def apply(self, x: Batch) -> Batch:
        """Returns the result for a batch. It may overwrite `x`."""
        return x

    def read(self, table: Batch, rows: Batch) -> Batch:
        """Returns the result for some rows of a table, without modifying the table."""
        return self.apply(take(table, rows, 0))

    def then(self, other: "Operation") -> "Operation":
        """Returns an operation that applies this one and then `other`."""
        return _OperationChain(self, other)

    def to(self, device: Any) -> "Operation":
        """Returns a copy that works on the tensors of a torch device."""
        moved = copy.copy(self)
        for name, value in vars(self).items():
            if isinstance(value, np.ndarray):
                setattr(moved, name, to_device(value, device))
            elif isinstance(value, Operation):
                setattr(moved, name, value.to(device))
        return moved


class _OperationChain(Operation):
    def __init__(self, first: Operation, second: Operation) -> None:
        self.first, self.second = first, second

    def apply(self, x: Batch) -> Batch:
        return self.second.apply(self.first.apply(x))

    def then(self, other: Operation) -> Operation:
        # This grouping lets `second` merge with `other`, if both are gathers.
        return _OperationChain(self.first, self.second.then(other))


@dataclass(frozen=True)
class Transform:
    """The change that a task makes to the rows of its feature set. The base class is the identity.

    Attributes:
        value: A permutation's seed, a rotation's degrees, or the seed of a turn's pairs.
        kind: "identity", "permutation", "rotation" or "turn".
        base: The seed of a permutation that is applied first, as in a long stream's later rounds.
        degrees: The angle of a turn, relative to the previous task.
        lossless: Whether it preserves all distances between rows.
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
        batch: Batch = x
        on_gpu = is_tensor(batch) and not batch.is_cpu
        batch = batch.detach().float() if on_gpu else np.ascontiguousarray(to_host(x), np.float32)
        shape = tuple(batch.shape)
        if len(shape) not in (2, 4):
            raise StreamStoreError(f"a transform takes a batch of rows; got shape {shape}.")
        operation = operation_for(self, shape[1:])
        rows = np.arange(shape[0])
        if on_gpu:
            return operation.to(batch.device).read(batch, to_device(rows, batch.device))
        return operation.read(batch, rows)

    def output_shape(self, shape: Shape) -> Shape:
        """Returns the shape that a row of the given `shape` has after the transform."""
        return shape

    def operation(self, shape: Shape) -> Operation:
        """Returns the operation that computes the transform for rows of the given `shape`."""
        return Operation()

    def then(self, other: "Transform") -> "Transform":
        """Returns a transform that applies this one and then `other`."""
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
    """Returns `transform.operation(shape)`, cached for all the tasks that share it."""
    return transform.operation(shape)
