"""Times the loader beside its peers and the two-`take` floor, on the same random features.

    pip install continuum==1.2.7
    python benchmarks/loader.py [--rows 100000] [--only vectors]
    python benchmarks/loader.py --only columns --rows 30000

It exits with 1 if a target is missed. The maps need 14 GB of memory and 7 GB of disk.
`columns` times `layers` and `concat` beside plain sets of the same widths. At full size, it runs
only if it is named. Above 40,000 rows, its two streams no longer fit in the loader's memory bound
together. Opening, resuming and large stores are timed by scale.py.
"""

import functools
import itertools
import math
import statistics
import tempfile
import time
from collections import Counter

import numpy as np
import torch
from generated_features import declare_layers
from harness import Parser, header, row
from torch.utils.data import DataLoader, Dataset, TensorDataset
from torchvision.transforms.functional import rotate

from stream_store import Store

BATCH = 64
BATCHES_PER_TURN = 100
SHAPES = {"vectors": (768,), "maps": (64, 16, 16)}
SLOW_BATCHES = 300  # The slow loaders are timed on part of an epoch.
SLOW = "per-sample DataLoader"
FLOOR = "two-take floor"
# On vectors, our own batches must be this many times as fast as each other loader.
TARGETS = {
    "permutation": {SLOW: 20, FLOOR: 0.9, "Avalanche": 10, "Continuum, no transform": 5},
    "rotation": {SLOW: 150, FLOOR: 0.9},
}


class PerSample(Dataset):
    """Holds rows in memory and transforms them one at a time, as is usual."""

    def __init__(self, x, y, transform):
        self.x, self.y = torch.from_numpy(x), torch.from_numpy(y)
        self.degrees = transform.value if transform.kind == "rotation" else None
        self.order = torch.randperm(x.shape[1])

    def __len__(self):
        return len(self.y)

    def __getitem__(self, index):
        sample = self.x[index]
        if self.degrees is None:
            return sample[self.order], self.y[index]
        if sample.ndim == 3:
            return rotate(sample, self.degrees), self.y[index]
        side = math.ceil(math.sqrt(len(sample)))
        grid = torch.nn.functional.pad(sample, (0, side * side - len(sample))).view(1, side, side)
        return rotate(grid, self.degrees).flatten()[: len(sample)], self.y[index]


def per_sample(x, y, transform):
    batches = iter(DataLoader(PerSample(x, y, transform), BATCH, shuffle=True, num_workers=1))
    next(batches)  # Starting the worker is not timed.
    return itertools.islice(batches, SLOW_BATCHES)


def stock(dataset):
    batches = iter(DataLoader(dataset, BATCH, shuffle=True))
    next(batches)
    return itertools.islice(batches, SLOW_BATCHES)


def peer_datasets(bench, x, y):
    """Returns each peer's own dataset. It is read with no workers, which is its faster way."""
    tensors = TensorDataset(torch.from_numpy(x), torch.from_numpy(y))
    tensors.targets = y.tolist()
    datasets = {}
    if not bench.skips_peer("avalanche"):
        from avalanche.benchmarks.utils import as_classification_dataset
        from avalanche.benchmarks.utils.transform_groups import TransformGroups

        order = torch.randperm(x.shape[1])
        groups = TransformGroups({"train": lambda sample: sample[order], "eval": None})
        datasets["Avalanche"] = as_classification_dataset(tensors, groups)
    if not bench.skips_peer("continuum"):
        from continuum import ClassIncremental
        from continuum.datasets import InMemoryDataset
        from continuum.tasks import TaskType

        in_memory = InMemoryDataset(x, y, data_type=TaskType.TENSOR)
        datasets["Continuum, no transform"] = ClassIncremental(in_memory, nb_tasks=1)[0]
    return datasets | {"TensorDataset, no transform": tensors}


def floor(x, y, kind):
    """Takes rows and then columns in memory. Shuffling and zero fill are not timed."""
    generator = np.random.default_rng(0)
    rows = generator.permutation(len(x))
    axis = 1
    if kind == "rotation" and x.ndim == 4:
        x, axis = x.reshape(*x.shape[:2], -1), 2
    columns = generator.permutation(x.shape[axis])
    parts = [rows[start : start + BATCH] for start in range(0, len(x), BATCH)]
    return ((x.take(part, axis=0).take(columns, axis=axis), y.take(part)) for part in parts)


def one_round(loaders):
    """Returns each loader's rows a second. They take short turns, so noise affects them all."""
    running = {name: iter(make()) for name, make in loaders.items()}
    rows, seconds = Counter(), Counter()
    while running:
        for name, batches in list(running.items()):
            started = time.perf_counter()
            count = sum(len(batch[1]) for batch in itertools.islice(batches, BATCHES_PER_TURN))
            if count:
                seconds[name] += time.perf_counter() - started
                rows[name] += count
            else:
                del running[name]
    return {name: rows[name] / seconds[name] for name in loaders}


def median_rates(bench, loaders, **case):
    """Records each round's rows a second under `case`, and returns each loader's median."""
    if not bench.tiny:
        one_round(loaders)  # This round warms up.
    rounds = [one_round(loaders) for _ in range(bench.arguments.rounds)]
    rates = {name: [each[name] for each in rounds] for name in loaders}
    bench.record(**case, rows_per_second=rates)
    return {name: statistics.median(values) for name, values in rates.items()}


def make_loaders(bench, store, x, y, kind):
    """Returns, for each loader, a function that starts one pass under a kind of transform."""
    counts = {"permutations": 0, "rotations": 0} | {f"{kind}s": 1}
    stream = store.stream(["random"], epochs=1, **counts)
    task = stream[0]
    datasets = peer_datasets(bench, x, y) if kind == "permutation" and x.ndim == 2 else {}
    datasets["ours, stock DataLoader"] = task.train
    return {
        SLOW: lambda: per_sample(x, y, task.transform),
        **{name: functools.partial(stock, dataset) for name, dataset in datasets.items()},
        "ours, task-wise": lambda: task.train.batches(BATCH),
        FLOOR: lambda: floor(x, y, kind),
        "ours, task-free": lambda: stream.batches(BATCH),
    }


def ratios_with_targets(rates, kind):
    """Yields the name, the value and the target of each ratio of two rates."""
    pairs = [(ours, *each) for ours in ("task-wise", "task-free") for each in TARGETS[kind].items()]
    if kind == "permutation":
        pairs.append(("stock DataLoader", "TensorDataset, no transform", 1))
    for ours, other, target in pairs:
        if other in rates:  # A tiny run leaves out the peers that are not installed.
            yield f"{kind}, {ours} over {other}", rates[f"ours, {ours}"] / rates[other], target


def add_random(store, name, rows, width, layers=None):
    """Adds random features. With `layers`, its provenance says that it holds that many."""
    x, y = np.random.default_rng(0).random((rows, width), np.float32), np.arange(rows) % 10
    features = store.add(name, train=(x, y), test=(x[:10], y[:10]))
    if layers:
        declare_layers(features, layers)


def measure_columns(bench):
    """Times each choice of columns in turns with a plain set of the same width."""
    rows, (width,) = bench.arguments.rows, SHAPES["vectors"]
    choices = {
        "1 of 12 layers": (["layered"], {"layers": [-1]}, "single"),
        "2 of 12 layers": (["layered"], {"layers": [5, -1]}, "double"),
        "2 sets joined": (["single", "other"], {"concat": True}, "double"),
    }
    header("Columns", "Rows/s", "Plain set, rows/s", "Ratio")
    store = Store(bench.folder / "data")
    add_random(store, "layered", rows, 12 * width, layers=12)
    for name, own_width in {"single": width, "other": width, "double": 2 * width}.items():
        add_random(store, name, rows, own_width)

    def batches(names, **options):
        task = store.stream(names, permutations=1, rotations=0, **options)[0]
        return functools.partial(task.train.batches, BATCH)

    for title, (names, options, plain) in choices.items():
        loaders = {"chosen": batches(names, **options), "plain": batches(plain)}
        ours, theirs = median_rates(bench, loaders, columns=title).values()
        row(title, f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.2f}")


def measure_shapes(bench, names):
    ratios, rows = [], bench.arguments.rows
    header("Features", "Transform", "Path", "Rows/s", "x per-sample", "x floor")
    for name in names:
        generator = np.random.default_rng(0)
        x = generator.random((rows, *SHAPES[name]), np.float32)
        y = generator.integers(10, size=rows)
        with tempfile.TemporaryDirectory() as root:
            store = Store(root)
            store.add("random", train=(x, y), test=(x[:1], y[:1]))
            for kind in ("permutation", "rotation"):
                loaders = make_loaders(bench, store, x, y, kind)
                rates = median_rates(bench, loaders, features=name, transform=kind)
                for path, rate in rates.items():
                    gain, share = rate / rates[SLOW], rate / rates[FLOOR]
                    row(name, kind, path, f"{rate:,.0f}", f"{gain:.1f}", f"{share:.2f}")
                if name == "vectors":
                    ratios += ratios_with_targets(rates, kind)
    if ratios:
        header("Vectors", "Ratio", "Target")
    for name, ratio, target in ratios:
        row(name, f"{ratio:.2f}", target)
        bench.target(name, ratio, ">=", target)


def tables(bench):
    only = bench.arguments.only
    if only != "columns":
        measure_shapes(bench, [only] if only else SHAPES)
    if only == "columns" or (bench.tiny and not only):
        measure_columns(bench)


def main(argv=None):
    parser = Parser(__file__, __doc__, [tables])
    parser.add_sized("--rows", 100_000, tiny=80)
    parser.add_sized("--rounds", 5, tiny=1)
    parser.add_argument("--only", choices=[*SHAPES, "columns"])
    parser.run(argv)


if __name__ == "__main__":
    main()
