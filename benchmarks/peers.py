"""Times whole runs of `er` and `slda` beside Avalanche's, on one thread and generated rows.

    python benchmarks/peers.py [PART...]

Both sides get the same tasks, batches, memory and network, and are tested on every task at the end.
Avalanche has its rows in memory already. It exits with 1 if a target is missed.
"""

import contextlib
import sys
import warnings

import numpy as np
import torch
from generated_features import add_blobs
from harness import Parser, one_blas_thread, one_torch_thread, timed

from stream_store import Store, evaluate, learners

WIDTH, CLASSES, BATCH = 768, 10, 64


def in_memory(stream):
    """Returns an Avalanche benchmark that holds a stream's rows in memory."""
    from avalanche.benchmarks import benchmark_from_datasets, with_classes_timeline
    from avalanche.benchmarks.utils import as_classification_dataset

    def dataset(rows):
        x, y = map(torch.from_numpy, rows.arrays())
        tensors = torch.utils.data.TensorDataset(x, y)
        tensors.targets = y.tolist()
        return as_classification_dataset(tensors)

    splits = {name: [dataset(getattr(t, name)) for t in stream] for name in ("train", "test")}
    return with_classes_timeline(benchmark_from_datasets(**splits))


def strategy_options():
    from avalanche.evaluation.metrics import accuracy_metrics
    from avalanche.training.plugins import EvaluationPlugin

    evaluator = EvaluationPlugin(accuracy_metrics(stream=True))
    sizes = {"train_mb_size": BATCH, "eval_mb_size": 1024}
    return sizes | {"criterion": torch.nn.CrossEntropyLoss(), "evaluator": evaluator}


def replay(stream):
    """Returns `Naive` with a replay plugin. `Replay` is the same, but fixes the replayed rows."""
    from avalanche.training import Naive
    from avalanche.training.plugins import ReplayPlugin

    er = learners.ER(shape=(WIDTH,), num_classes=CLASSES)
    er.network[0][0].update(stream[0].train.arrays()[0])  # Avalanche does not update the moments.
    optimiser = torch.optim.SGD(er.network.parameters(), er.learning_rate, er.momentum)
    plugin = ReplayPlugin(er.memory, batch_size=BATCH, batch_size_mem=er.replay)
    return Naive(model=er.network, optimizer=optimiser, plugins=[plugin], **strategy_options())


class Unchanged(torch.nn.Identity):
    """Gives `StreamingLDA` its inputs as the features."""

    def get_features(self):
        return self.features

    def forward(self, x):
        self.features = x
        return x


def streaming_lda(_stream):
    from avalanche.training import StreamingLDA

    sizes = {"input_size": WIDTH, "num_classes": CLASSES}
    return StreamingLDA(slda_model=Unchanged(), **sizes, **strategy_options())


def side_by_side(bench, name, make_strategy, rows_per_class, wanted, rounds):
    if bench.skips_peer("avalanche"):
        return
    warnings.simplefilter("ignore")
    store = Store(bench.folder / "data")
    add_blobs(store, name, CLASSES, rows_per_class, bench.pick(200, tiny=2), WIDTH, spread=6)
    stream = store.stream(name, class_order=1993, increments=bench.pick(2, tiny=5))
    benchmark = in_memory(stream)

    def ours():
        return evaluate(stream, name, checkpoints=1, test_every=0)["mean"]["accuracy"]

    def theirs():
        strategy = make_strategy(stream)
        for experience in benchmark.train_stream:
            strategy.train(experience)
        return next(iter(strategy.eval(benchmark.test_stream).values()))

    with one_torch_thread(), one_blas_thread(), contextlib.redirect_stdout(sys.stderr):
        ours()  # This run pays for the imports.
        found = np.array([[timed(ours), timed(theirs)] for _ in range(rounds)])
    medians = np.median(found, axis=0)
    for number, side in enumerate((name, "Avalanche")):
        bench.record(side=side, seconds=found[:, number, 0], accuracy=found[:, number, 1])
        print("{}: {:.2f} s, accuracy {:.3f}".format(side, *medians[number]))
    ratio = medians[1, 0] / medians[0, 0]
    bench.name_values(**{name: ratio})
    bench.target(f"{name} over Avalanche, {wanted} times", ratio, ">=", wanted, f"{ratio:.1f}")


def er(bench):
    rows, rounds = bench.pick(2000, tiny=4), bench.pick(5, tiny=1)
    side_by_side(bench, "er", replay, rows, wanted=3, rounds=rounds)


def slda(bench):
    side_by_side(bench, "slda", streaming_lda, bench.pick(500, tiny=2), wanted=53, rounds=1)


def main(argv=None):
    Parser(__file__, __doc__, [er, slda]).run(argv)


if __name__ == "__main__":
    main()
