"""Fixed random maps from rows to features, on which a closed-form head is fitted."""

import numpy as np

from stream_store._util import seeding
from stream_store._util.seeding import Key
from stream_store.learners.base import Floats


class IdentityProjection:
    """The identity map, which returns the rows unchanged."""

    def __init__(self, width: int) -> None:
        self.width = width

    def __call__(self, x: Floats) -> Floats:
        return x


class RandomRelu:
    """The map ReLU(xR + b), where R and b are drawn from a standard normal distribution."""

    def __init__(self, inputs: int, width: int, bias: bool, key: Key) -> None:
        random = np.random.default_rng(seeding.integer(key, 64))
        self.width = width
        self.weights = random.standard_normal((inputs, width), np.float32)
        self.bias = random.standard_normal(width, np.float32) * np.float32(bias)

    def __call__(self, x: Floats) -> Floats:
        return np.maximum(x @ self.weights + self.bias, 0)


class RandomFourier:
    """Random features whose dot products approximate the kernel exp(-sigma * |x - x'|^2)."""

    def __init__(self, inputs: int, width: int, sigma: float, key: Key) -> None:
        random = np.random.default_rng(seeding.integer(key, 64))
        self.width = width
        self.weights = random.standard_normal((inputs, width), np.float32) * (2 * sigma) ** 0.5
        self.phases = random.random(width, np.float32) * (2 * np.pi)

    def __call__(self, x: Floats) -> Floats:
        return (2 / self.width) ** 0.5 * np.cos(x @ self.weights + self.phases)


Projection = IdentityProjection | RandomRelu | RandomFourier
