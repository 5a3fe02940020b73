"""Fixed random maps from rows to features, on which a closed-form head is fitted.

Their weights are saved with a learner, because another version of numpy may draw other numbers.
"""

import numpy as np

from stream_store._util import seeding
from stream_store._util.seeding import Key
from stream_store.learners.base import Floats
from stream_store.learners.state import Stateful


class IdentityProjection(Stateful):
    """The identity map, which returns the rows unchanged."""

    def __init__(self, width: int) -> None:
        self.width = width

    def __call__(self, x: Floats) -> Floats:
        return x


class RandomRelu(Stateful):
    """The map ReLU(xR + b), where R and b are drawn from a standard normal distribution."""

    state_attributes = ("weights", "bias")

    def __init__(self, inputs: int, width: int, bias: bool, key: Key) -> None:
        random = np.random.default_rng(seeding.integer(key, 64))
        self.width = width
        self.weights = random.standard_normal((inputs, width), np.float32)
        self.bias = random.standard_normal(width, np.float32) * np.float32(bias)

    def __call__(self, x: Floats) -> Floats:
        return np.maximum(x @ self.weights + self.bias, 0)


class SparseTopK(Stateful):
    """Fly-CL's map: a sparse random linear map, of whose outputs only the largest are kept.

    Args:
        inputs: The number of input columns.
        width: The number of outputs.
        connections: The number of inputs that each output reads, with standard normal weights.
        kept: The number of outputs of each row that are not set to zero.
        key: The seed.
    """

    state_attributes = ("weights",)

    def __init__(self, inputs: int, width: int, connections: int, kept: int, key: Key) -> None:
        random = np.random.default_rng(seeding.integer(key, 64))
        self.width, self._kept = width, kept
        # A dense product is faster than a sparse one at this density.
        self.weights = np.zeros((inputs, width), np.float32)
        for column in self.weights.T:
            rows = random.choice(inputs, min(connections, inputs), replace=False)
            column[rows] = random.standard_normal(len(rows), np.float32)

    def __call__(self, x: Floats) -> Floats:
        outputs = x @ self.weights
        lowest_kept = np.partition(outputs, -self._kept, axis=1)[:, [-self._kept]]
        return np.where(outputs >= lowest_kept, outputs, 0)


class RandomFourier(Stateful):
    """Random features whose dot products approximate the kernel exp(-sigma * |x - x'|^2)."""

    state_attributes = ("weights", "phases")

    def __init__(self, inputs: int, width: int, sigma: float, key: Key) -> None:
        random = np.random.default_rng(seeding.integer(key, 64))
        self.width = width
        self.weights = random.standard_normal((inputs, width), np.float32) * (2 * sigma) ** 0.5
        self.phases = random.random(width, np.float32) * (2 * np.pi)

    def __call__(self, x: Floats) -> Floats:
        return (2 / self.width) ** 0.5 * np.cos(x @ self.weights + self.phases)


Projection = IdentityProjection | RandomRelu | SparseTopK | RandomFourier
