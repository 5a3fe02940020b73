"""The loader beside its peers and the two-`take` floor, on the same random features.

    pip install continuum==1.2.7
    python benchmarks/loader.py [--rows 100000] [--only vectors]
    python benchmarks/loader.py --only columns --rows 30000

Exits with 1 if a target is missed. The maps need 14 GB of memory and 7 GB of disk.
`columns` runs only if it is named. It times `layers` and `concat` beside plain sets of the same
widths. Above 40,000 rows, the two streams no longer fit in the loader's memory bound together.
Opening, resuming and large stores are timed by scale.py.
"""

import argparse
import dataclasses
import functools
import itertools
import math
import statistics
import sys
import tempfile
import time
from collections import Counter

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, TensorDataset
from torchvision.transforms.functional import rotate

from stream_store import Store
from stream_store.store.manifest import Manifest

BATCH = 64
TURN = 100  # batches
SHAPES = {"vectors": (768,), "maps": (64, 16, 16)}
SLOW_BATCHES = 300  # the slow loaders are timed on part of an epoch
SLOW = "per-sample DataLoader"
FLOOR = "two-take floor"
# For vectors: how many times as fast as each rival our own batches must be.
TARGETS = {
    "permutation": {SLOW: 20, FLOOR: 0.9, "Avalanche": 10, "Continuum, no transform": 5},
    "rotation": {SLOW: 150, FLOOR: 0.9},
}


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


def stock(dataset):
    batches = iter(DataLoader(dataset, BATCH, shuffle=True))
    next(batches)
    return itertools.islice(batches, SLOW_BATCHES)


def peers(x, y):
    """Each peer's own dataset, through a DataLoader with no workers, which is its faster way."""
    from avalanche.benchmarks.utils import as_classification_dataset
    from avalanche.benchmarks.utils.transform_groups import TransformGroups
    from continuum import ClassIncremental
    from continuum.datasets import InMemoryDataset
    from continuum.tasks import TaskType

    tensors = TensorDataset(torch.from_numpy(x), torch.from_numpy(y))
    tensors.targets = y.tolist()
    order = torch.randperm(x.shape[1])
    groups = TransformGroups({"train": lambda row: row[order], "eval": None})
    in_memory = InMemoryDataset(x, y, data_type=TaskType.TENSOR)
    return {
        "Avalanche": as_classification_dataset(tensors, groups),
        "Continuum, no transform": ClassIncremental(in_memory, nb_tasks=1)[0],
        "TensorDataset, no transform": tensors,
    }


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


def one_round(contenders):
    """Contenders take short turns through an epoch, so that a busy moment hits them all."""
    running = {name: iter(make()) for name, make in contenders.items()}
    rows, seconds = Counter(), Counter()
    while running:
        for name, batches in list(running.items()):
            started = time.perf_counter()
            count = sum(len(batch[1]) for batch in itertools.islice(batches, TURN))
            if count:
                seconds[name] += time.perf_counter() - started
                rows[name] += count
            else:
                del running[name]
    return {name: rows[name] / seconds[name] for name in contenders}


def median_rates(contenders, rounds):
    one_round(contenders)  # warms up
    rates = [one_round(contenders) for _ in range(rounds)]
    return {name: statistics.median(each[name] for each in rates) for name in contenders}


def measure(store, x, y, kind, rounds):
    counts = {"permutations": 0, "rotations": 0} | {f"{kind}s": 1}
    stream = store.stream(["random"], epochs=1, **counts)
    task = stream[0]
    datasets = peers(x, y) if kind == "permutation" and x.ndim == 2 else {}
    datasets["ours, stock DataLoader"] = task.train
    contenders = {
        SLOW: lambda: per_sample(x, y, task.transform),
        **{name: functools.partial(stock, dataset) for name, dataset in datasets.items()},
        "ours, task-wise": lambda: task.train.batches(BATCH),
        FLOOR: lambda: floor(x, y, kind),
        "ours, task-free": lambda: stream.batches(BATCH),
    }
    return median_rates(contenders, rounds)


def checks(rates, kind):
    """(what, ratio, target)"""
    pairs = [(ours, *each) for ours in ("task-wise", "task-free") for each in TARGETS[kind].items()]
    pairs += [("stock DataLoader", "TensorDataset, no transform", 1)] * (kind == "permutation")
    for ours, rival, target in pairs:
        yield f"{kind}, {ours} over {rival}", rates[f"ours, {ours}"] / rates[rival], target


def add_random(store, name, rows, width, layers=None):
    """A set of random features. With `layers`, its provenance says that it holds that many."""
    x, y = np.random.default_rng(0).random((rows, width), np.float32), np.arange(rows) % 10
    path = store.add(name, train=(x, y), test=(x[:10], y[:10])).path
    if layers:
        manifest = Manifest.read(path)
        encoder = {"encoder": {"layers": list(range(layers)), "blocks": layers}}
        dataclasses.replace(manifest, provenance=manifest.provenance | encoder).write(path)


def measure_columns(rows, rounds):
    """Each choice of columns is timed in turns with a plain set of the same width."""
    (width,) = SHAPES["vectors"]
    choices = {
        "1 of 12 layers": (["layered"], {"layers": [-1]}, "single"),
        "2 of 12 layers": (["layered"], {"layers": [5, -1]}, "double"),
        "2 sets joined": (["single", "other"], {"concat": True}, "double"),
    }
    print("| Columns | Rows/s | Plain set, rows/s | Ratio |\n" + "| --- " * 4 + "|")
    with tempfile.TemporaryDirectory() as root:
        store = Store(root)
        add_random(store, "layered", rows, 12 * width, layers=12)
        for name, own_width in {"single": width, "other": width, "double": 2 * width}.items():
            add_random(store, name, rows, own_width)

        def batches(names, **options):
            task = store.stream(names, permutations=1, rotations=0, **options)[0]
            return functools.partial(task.train.batches, BATCH)

        for title, (names, options, plain) in choices.items():
            contenders = {"chosen": batches(names, **options), "plain": batches(plain)}
            ours, theirs = median_rates(contenders, rounds).values()
            print(f"| {title} | {ours:,.0f} | {theirs:,.0f} | {ours / theirs:.2f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", choices=[*SHAPES, "columns"])
    arguments = parser.parse_args()
    if arguments.only == "columns":
        measure_columns(arguments.rows, arguments.rounds)
        return

    ratios = []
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
                    gain = value / rates[SLOW]
                    share = value / rates[FLOOR]
                    print(f"| {name} | {kind} | {path} | {value:,.0f} | {gain:.1f} | {share:.2f} |")
                ratios += checks(rates, kind) if name == "vectors" else []
    if not ratios:
        return
    print("\n| Vectors | Ratio | Target |\n| --- | --- | --- |")
    print("\n".join(f"| {what} | {ratio:.2f} | {target} |" for what, ratio, target in ratios))
    missed = [what for what, ratio, target in ratios if ratio < target]
    sys.exit(f"Missed: {'; '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
