"""Whole runs of `er` and `slda` beside Avalanche's, on one thread and generated 768-D rows.

    python benchmarks/peers.py

Both sides get the same tasks, batches, memory and network, and are tested on every task at the end.
Avalanche has its rows in memory already. Exits with 1 if a target is missed.
"""

import contextlib
import sys
import tempfile
import time
import warnings

import numpy as np
import torch
from avalanche.benchmarks import benchmark_from_datasets, with_classes_timeline
from avalanche.benchmarks.utils import as_classification_dataset
from avalanche.evaluation.metrics import accuracy_metrics
from avalanche.training import Naive, StreamingLDA
from avalanche.training.plugins import EvaluationPlugin, ReplayPlugin
from tables import add_blobs, finish, target
from threadpoolctl import threadpool_limits

from stream_store import Store, evaluate, learners

WIDTH, CLASSES, BATCH = 768, 10, 64


def in_memory(stream):
    def dataset(rows):
        x, y = map(torch.from_numpy, rows.arrays())
        tensors = torch.utils.data.TensorDataset(x, y)
        tensors.targets = y.tolist()
        return as_classification_dataset(tensors)

    splits = {name: [dataset(getattr(t, name)) for t in stream] for name in ("train", "test")}
    return with_classes_timeline(benchmark_from_datasets(**splits))


def common():
    evaluator = EvaluationPlugin(accuracy_metrics(stream=True))
    sizes = {"train_mb_size": BATCH, "eval_mb_size": 1024}
    return sizes | {"criterion": torch.nn.CrossEntropyLoss(), "evaluator": evaluator}


def replay():
    """`Replay` is `Naive` with this plugin, which alone lets the replayed rows be set."""
    er = learners.ER(shape=(WIDTH,), num_classes=CLASSES)
    optimiser = torch.optim.SGD(er.network.parameters(), er.learning_rate, er.momentum)
    plugin = ReplayPlugin(er.memory, batch_size=BATCH, batch_size_mem=er.replay)
    return Naive(model=er.network, optimizer=optimiser, plugins=[plugin], **common())


class Unchanged(torch.nn.Identity):
    def get_features(self):
        return self.features

    def forward(self, x):
        self.features = x
        return x


def streaming_lda():
    return StreamingLDA(slda_model=Unchanged(), input_size=WIDTH, num_classes=CLASSES, **common())


def timed(work):
    started = time.perf_counter()
    with contextlib.redirect_stdout(sys.stderr):
        accuracy = work()
    return time.perf_counter() - started, accuracy


def side_by_side(stream, name, make, wanted, rounds):
    benchmark = in_memory(stream)

    def ours():
        return evaluate(stream, name, checkpoints=1, test_every=0)["mean"]["accuracy"]

    def theirs():
        strategy = make()
        for experience in benchmark.train_stream:
            strategy.train(experience)
        return next(iter(strategy.eval(benchmark.test_stream).values()))

    ours()  # imports
    found = np.median([[timed(ours), timed(theirs)] for _ in range(rounds)], axis=0)
    for side, (seconds, accuracy) in zip((name, "Avalanche"), found, strict=True):
        print(f"{side}: {seconds:.2f} s, accuracy {accuracy:.3f}")
    ratio = found[1, 0] / found[0, 0]
    target(f"{name} over Avalanche, {wanted} times", f"{ratio:.1f}", ratio >= wanted)


def main():
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    learners.SLDA  # noqa: B018 (loads scipy's BLAS, so that the limit covers it)
    with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
        store = Store(folder)
        add_blobs(store, "rows", CLASSES, train=2000, test=200, width=WIDTH, spread=6)
        add_blobs(store, "few", CLASSES, train=500, test=200, width=WIDTH, spread=6)
        stream = store.stream("rows", class_order=1993, increments=2)
        side_by_side(stream, "er", replay, 3, rounds=5)
        few = store.stream("few", class_order=1993, increments=2)
        side_by_side(few, "slda", streaming_lda, 53, rounds=1)
    finish()


if __name__ == "__main__":
    main()
