"""A user's own learners and encoder, for tests of saved classifiers."""

import os

import numpy as np


class Sums:
    """Nearest class mean, with outputs for a fixed number of classes."""

    def __init__(self, shape, num_classes, power=2):
        self.power = power
        self.counts, self.totals = np.zeros(num_classes), np.zeros((num_classes, *shape))

    def learn(self, x, y):
        np.add.at(self.counts, y, 1)
        np.add.at(self.totals, y, x)

    def predict(self, x):
        means = self.totals / np.maximum(self.counts, 1)[:, None]
        distances = (abs(x[:, None] - means) ** self.power).sum(2)
        return np.where(self.counts > 0, -distances, -np.inf)

    def state_dict(self):
        return {"sums": (self.counts, self.totals)}

    def load_state_dict(self, state):
        self.counts, self.totals = state["sums"]


class Forgetful(Sums):
    def state_dict(self):
        return {"sums": (self.counts, np.zeros_like(self.totals))}


class Letters:
    """Counts the letters of a text. The variable LETTER_WEIGHT stands for a file of weights."""

    reads = "texts"

    def encode(self, texts):
        weight = float(os.environ.get("LETTER_WEIGHT", 1))
        return [[text.count(c) * weight for c in "abcdefg"] for text in texts]
