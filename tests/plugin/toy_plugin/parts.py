"""One of each thing that can be plugged in. None imports stream_store."""

import numpy as np
from PIL import Image

SCALE = 1


class Squares:
    """Square n of a class has the value 100 + n in that class's channel, and 0 in the others."""

    class_names = ("red", "green", "blue")

    def __init__(self, each=20):
        self.each = each

    def train(self):
        return [self._row(number, label) for number in range(self.each) for label in range(3)]

    def test(self):
        return (self._row(number, label) for number in (50, 51) for label in range(3))

    def _row(self, number, label):
        colour = tuple((100 + number) * (channel == label) for channel in range(3))
        return Image.new("RGB", (4, 4), colour), label


class Colours:
    reads = "images"

    def __init__(self, offset=0):
        self.offset = offset

    def encode(self, items):
        return SCALE * np.array([image.getpixel((0, 0)) for image in items]) + self.offset


class Nearest:
    def __init__(self, shape, num_classes):
        self.latest = np.zeros((num_classes, *shape))

    def learn(self, x, y):
        self.latest[y] = x

    def predict(self, x):
        return -np.linalg.norm(x[:, None] - self.latest, axis=2)


class Loud:
    def update(self, statistics):
        return statistics["loss"] > 3
