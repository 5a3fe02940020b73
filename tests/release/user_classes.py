"""A source and two encoders, written as a user would write them. They need no weights."""

import numpy as np
from PIL import Image


class Stripes:
    """Gives images that are already decoded, with a label and a domain."""

    class_names = ("dark", "light")

    def __init__(self, count):
        self.count = count

    def train(self):
        for row in range(self.count):
            pixels = np.arange(48, dtype=np.uint8).reshape(6, 8) + row + 150 * (row % 2)
            yield Image.fromarray(pixels), row % 2, f"camera {row % 3}"


class FirstSamples:
    """Keeps the start of each clip."""

    reads = "audio"
    sample_rate = 8000

    def encode(self, items):
        return np.array([samples[:8] for samples in items])


class LetterCounts:
    """Counts some letters in each text."""

    reads = "texts"

    def __init__(self, letters):
        self.letters = letters

    def encode(self, items):
        return np.array([[text.count(letter) for letter in self.letters] for text in items])
