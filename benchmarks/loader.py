"""The loader beside a per-sample DataLoader and the two-`take` floor, on random features.

    python benchmarks/loader.py [--rows 100000] [--only vectors]

Exits with 1 if a target is missed. The maps need 13 GB of memory and 7 GB of disk.
"""

import argparse
import itertools
import math
import statistics
import sys
import tempfile
import time

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms.functional import rotate

from stream_store import Store

BATCH = 64
SHAPES = {"vectors": (768,), "maps": (64, 16, 16)}
SLOW_BATCHES = 300  # the per-sample loader is timed on part of an epoch
TARGETS = {"permutation": 20, "rotation": 150, "floor": 0.7}  # for vectors


class PerSample(Dataset):
    """The usual way: rows in memory, transformed one at a time."""

    def __init__(self, x, y, transform):
        self.x, self.y = torch.from_numpy(x), torch.from_numpy(y)
        self.degrees = transform.value if transform.kind == "rotation" else None
        self.order = torch.randperm(x.shape[1])

    def __len__(self):
        return len(self.y)

    def __getitem__(self, index):
        row = self.x[index]
        if self.degrees is None:
            return row[self.order], self.y[index]
        if row.ndim == 3:
            return rotate(row, self.degrees), self.y[index]
        side = math.ceil(math.sqrt(len(row)))
        grid = torch.nn.functional.pad(row, (0, side * side - len(row))).view(1, side, side)
        return rotate(grid, self.degrees).flatten()[: len(row)], self.y[index]


def per_sample(x, y, transform):
    batches = iter(DataLoader(PerSample(x, y, transform), BATCH, shuffle=True, num_workers=1))
    next(batches)  # starting the worker is not counted
    return itertools.islice(batches, SLOW_BATCHES)


def floor(x, y, kind):
    """Two takes in memory, rows and then columns. Shuffling and zero fill are not counted."""
    generator = np.random.default_rng(0)
    rows = generator.permutation(len(x))
    axis = 1
    if kind == "rotation" and x.ndim == 4:
        x, axis = x.reshape(*x.shape[:2], -1), 2
    columns = generator.permutation(x.shape[axis])
    parts = [rows[start : start + BATCH] for start in range(0, len(x), BATCH)]
    return ((x.take(part, axis=0).take(columns, axis=axis), y.take(part)) for part in parts)


def rate(batches):
    started = time.perf_counter()
    rows = sum(len(y) for _, y in batches)
    return rows / (time.perf_counter() - started)


def median_rates(contenders, rounds):
    """Contenders take turns, so that a busy moment hits them all. The first round warms up."""
    rates = [{name: rate(make()) for name, make in contenders.items()} for _ in range(rounds + 1)]
    return {name: statistics.median(each[name] for each in rates[1:]) for name in contenders}


def measure(store, x, y, kind, rounds):
    counts = {"permutations": 0, "rotations": 0} | {f"{kind}s": 1}
    stream = store.stream(["random"], epochs=1, **counts)
    task = stream[0]
    contenders = {
        "per-sample DataLoader": lambda: per_sample(x, y, task.transform),
        "two-take floor": lambda: floor(x, y, kind),
        "task-wise": lambda: task.train.batches(BATCH),
        "task-free": lambda: stream.batches(BATCH),
    }
    return median_rates(contenders, rounds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", choices=SHAPES)
    arguments = parser.parse_args()

    missed = []
    print(
        "| Features | Transform | Path | Rows/s | x per-sample | x floor |\n" + "| --- " * 6 + "|"
    )
    for name in [arguments.only] if arguments.only else SHAPES:
        generator = np.random.default_rng(0)
        x = generator.random((arguments.rows, *SHAPES[name]), np.float32)
        y = generator.integers(10, size=arguments.rows)
        with tempfile.TemporaryDirectory() as root:
            store = Store(root)
            store.add("random", train=(x, y), test=(x[:1], y[:1]))
            for kind in ("permutation", "rotation"):
                rates = measure(store, x, y, kind, arguments.rounds)
                for path, value in rates.items():
                    gain = value / rates["per-sample DataLoader"]
                    share = value / rates["two-take floor"]
                    print(f"| {name} | {kind} | {path} | {value:,.0f} | {gain:.1f} | {share:.2f} |")
                    has_target = name == "vectors" and path.startswith("task")
                    if has_target and (gain < TARGETS[kind] or share < TARGETS["floor"]):
                        missed.append(f"{kind}, {path}")
    sys.exit(f"Missed: {'; '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
