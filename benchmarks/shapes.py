"""CD-IMM online, with its default options, on three shapes that no line separates.

    python benchmarks/shapes.py

Exits with 1 if a target is missed.
"""

import numpy as np
from sklearn.datasets import make_circles
from tables import finish, header, row, target

from stream_store.learners import CDIMM

ROWS = (5000, 100_000)  # the paper's Moons has 100,000


def rings(rows, seed):
    return make_circles(rows, noise=0.04, factor=0.5, random_state=seed)


def spirals(rows, seed):
    """Two arms of one and a half turns."""
    random = np.random.default_rng(seed)
    y, radius = random.integers(2, size=rows), 3 * np.pi * random.uniform(0.02, 1, rows) ** 0.5
    angle = radius + np.pi * y
    return radius[:, None] * np.c_[np.cos(angle), np.sin(angle)] + random.normal(
        0, 0.3, (rows, 2)
    ), y


def checkerboard(rows, seed):
    """Sixteen squares, evenly filled, with no gap between them."""
    x = np.random.default_rng(seed).uniform(0, 4, (rows, 2))
    return x, np.floor(x).sum(1).astype(int) % 2


def accuracy(shape, rows, seed, whole=False, **options):
    (x, y), (test, truth) = shape(rows, seed), shape(10_000, 1000 + seed)
    learner = CDIMM(shape=(2,), num_classes=2, seed=seed, whole_tasks=whole, **options)
    for batch in np.split(np.arange(rows), [] if whole else range(64, rows, 64)):
        learner.learn(x[batch], y[batch])
    return 100 * np.mean(learner.predict(test).argmax(1) == truth)


if __name__ == "__main__":
    header("Shape", "Rows", "Online", "Its lowest seed", "All rows at once")
    means = {}
    for shape in (rings, spirals, checkerboard):
        for rows in ROWS:
            online, whole = ([accuracy(shape, rows, s, w) for s in range(5)] for w in (False, True))
            means[shape.__name__] = np.mean(online)
            figures = np.mean(online), min(online), np.mean(whole)
            row(shape.__name__, f"{rows:,}", *(f"{each:.1f}" for each in figures))
    for name, mean in means.items():
        target(f"{name}, {ROWS[-1]:,} rows", f"{mean:.1f}", mean >= 99)
    finish()
