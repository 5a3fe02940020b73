"""Scores online CD-IMM, with its default options, on three shapes that no line separates.

    python benchmarks/shapes.py

It exits with 1 if a target is missed.
"""

import numpy as np
from harness import Parser
from sklearn.datasets import make_circles

from stream_store.learners import CDIMM

ROWS = (5000, 100_000)  # The CD-IMM paper's Moons dataset has 100,000 rows.


def rings(rows, seed):
    """Returns points on two concentric circles, with their labels."""
    return make_circles(rows, noise=0.04, factor=0.5, random_state=seed)


def spirals(rows, seed):
    """Returns points on two spiral arms of one and a half turns, with their labels."""
    random = np.random.default_rng(seed)
    y, radius = random.integers(2, size=rows), 3 * np.pi * random.uniform(0.02, 1, rows) ** 0.5
    angle = radius + np.pi * y
    noise = random.normal(0, 0.3, (rows, 2))
    return radius[:, None] * np.c_[np.cos(angle), np.sin(angle)] + noise, y


def checkerboard(rows, seed):
    """Returns points that evenly fill sixteen adjacent squares, with their labels."""
    x = np.random.default_rng(seed).uniform(0, 4, (rows, 2))
    return x, np.floor(x).sum(1).astype(int) % 2


def accuracy(shape, rows, seed, whole=False, **options):
    """Returns the accuracy in percent after batches of 64, or after one batch if `whole`."""
    (x, y), (test, truth) = shape(rows, seed), shape(10_000, 1000 + seed)
    learner = CDIMM(shape=(2,), num_classes=2, seed=seed, whole_tasks=whole, **options)
    for batch in np.split(np.arange(rows), [] if whole else range(64, rows, 64)):
        learner.learn(x[batch], y[batch])
    return 100 * np.mean(learner.predict(test).argmax(1) == truth)


def table(bench):
    sizes, seeds = bench.pick(ROWS, tiny=(128,)), range(bench.pick(5, tiny=1))
    bench.header("Shape", "Rows", "Online", "Online, the worst seed", "All rows at once")
    means = {}
    for shape in (rings, spirals, checkerboard):
        for rows in sizes:
            online = [accuracy(shape, rows, seed) for seed in seeds]
            whole = [accuracy(shape, rows, seed, whole=True) for seed in seeds]
            bench.record(shape=shape.__name__, rows=rows, online=online, all_rows_at_once=whole)
            means[shape.__name__] = np.mean(online)
            values = np.mean(online), min(online), np.mean(whole)
            bench.row(
                shape.__name__.capitalize(), f"{rows:,}", *(f"{value:.1f}" for value in values)
            )
    for name, mean in means.items():
        bench.target(f"{name}, {sizes[-1]:,} rows", mean, ">=", 99, f"{mean:.1f}")


def main(argv=None):
    Parser(__file__, __doc__, [table]).run(argv)


if __name__ == "__main__":
    main()
