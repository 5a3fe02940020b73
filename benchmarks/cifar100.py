"""Reproduces the published results for frozen ViT features on all of CIFAR-100, and extends them.

    python benchmarks/cifar100.py PROJECT/data [PART ...]

field.py builds the store. Options are chosen on a fifth of the training rows, under a seed that no
reported run has. It exits with 1 if a target is missed.
"""

import numpy as np
from generated_features import declare_layers
from learner_runs import TUNING_SEED, cell, evaluated, run_on_store, seeded

from stream_store import learners

FINE, COARSE = "cifar100-vit-in21k", "cifar100-coarse-vit-in21k"
BLOCKS = 12
# Each method has its title, its learner, its options, the published accuracy and the allowed
# difference from it.
RANPAC = {"projections": 10_000, "ridge": "per-task", "bias": False}
PUBLISHED = {
    "ncm": ("Cosine `ncm`", "ncm", {"distance": "cosine"}, 83.4, 0.3),
    "ridge": ("Plain ridge", "ranpac", {"projections": 0, "ridge": "per-task"}, 87.0, 0.3),
    "ranpac": ("RanPAC, without its adapter", "ranpac", RANPAC, 89.0, 0.5),
}
DEPTHS = (1, 2, 4, 6, 8, 12)
# Each head has its options, the numbers of last layers that it reads, and its ridges.
HEADS = {
    "Linear": ({"projections": 0}, DEPTHS, (1e-5, 1e-4, 1e-3, 1e-2)),
    "10,000 ReLU features": ({"projections": 10_000}, (1, 4, 6), (1e-3, 1e-2, 0.1)),
    "Fly-CL's": ({"projections": 10_000, "top_k": 0.3}, (6,), (1e-2, 0.1)),
}
# These have the best validation accuracy in `search`.
BEST_DEPTH, BEST_OPTIONS = 12, {"projections": 0, "ridge": 1e-5}
BEST_TARGET = 90
FEW_SHOT_METHODS = {
    "Cosine `ncm`": ("ncm", {"distance": "cosine"}),
    "`slda`": ("slda", {}),
    "`er`": ("er", {}),
}
DOMAIN_BLOCKS = (3, 7, 11)
MIXTURE_SCALES = (0.1, 1)
TINY_SETS = {name: {"rows": 64, "shape": (2 * BLOCKS,)} for name in (FINE, COARSE)}


def protocol(bench, depth=1, increments=10):
    """Returns the options of a class-incremental stream over the last `depth` layers."""
    increments = bench.pick(increments, tiny=min(increments, 2))
    return {"class_order": 1993, "increments": increments, "layers": list(range(-depth, 0))}


def sized(bench, options):
    """Returns a learner's options, with few random features in a tiny run."""
    return options | {"projections": 16} if bench.tiny and options.get("projections") else options


def trained(stream, options):
    """Returns a ridge learner that has learnt each task in turn, and has not yet been tested."""
    learner = learners.RanPAC(
        shape=stream.shape, num_classes=stream.num_classes, seed=stream.seed, **options
    )
    for task in stream:
        learner.learn(*task.train.arrays())
    return learner


def accuracy_on(learner, splits):
    """Returns a learner's accuracy in percent on the rows of all the splits together."""
    arrays = (split.arrays() for split in splits)
    return 100 * np.concatenate([learner.predict(x).argmax(1) == y for x, y in arrays]).mean()


def published(bench):
    """Compares three methods on the last layer with the figures of the RanPAC paper."""
    bench.header("Method", "Final accuracy", "Published", "Incremental accuracy")
    for name, (title, learner, options, wanted, margin) in PUBLISHED.items():
        streams = seeded(bench, FINE, **protocol(bench))
        summary = evaluated(
            bench, streams, learner, learner_options=sized(bench, options), test_every=0
        )
        final, incremental = (
            cell(summary, key, 100, 2) for key in ("accuracy", "incremental_accuracy")
        )
        bench.row(title, final, wanted, incremental)
        found, ends = 100 * summary["mean"]["accuracy"], (wanted - margin, wanted + margin)
        bench.name_values(**{name: found})
        bench.target(f"{title}, {wanted}", found, "between", ends)


def search(bench):
    """Scores each head on validation rows, with its best ridge for each number of layers."""
    bench.header("Head", *(f"Last {depth}" for depth in DEPTHS))
    for head, (options, depths, ridges) in HEADS.items():
        cells = dict.fromkeys(DEPTHS, "")
        for depth in bench.pick(depths, tiny=depths[-1:]):
            stream = bench.store.stream(FINE, TUNING_SEED, validation=0.2, **protocol(bench, depth))
            learner, scores = trained(stream, sized(bench, options)), {}
            for ridge in ridges:
                learner.set_options(ridge=ridge)
                scores[ridge] = accuracy_on(learner, (task.validation for task in stream))
            bench.record(head=head, layers=depth, validation_accuracy_by_ridge=scores)
            cells[depth] = f"{max(scores.values()):.2f}"
        bench.row(head, *cells.values())


def best(bench):
    """Tests the best learner with ten classes in each task, and then with one."""
    depth, options = BEST_DEPTH, BEST_OPTIONS
    streams = seeded(bench, FINE, **protocol(bench, depth))
    summary = evaluated(bench, streams, "ranpac", learner_options=options, test_every=0)
    text = f"{cell(summary, 'accuracy', 100, 2)}, incremental "
    text += cell(summary, "incremental_accuracy", 100, 2)
    found = 100 * summary["mean"]["accuracy"]
    bench.name_values(best=found, best_incremental=100 * summary["mean"]["incremental_accuracy"])
    bench.target(f"our best, {BEST_TARGET}", found, ">=", BEST_TARGET, text)

    # `evaluate` would solve again after each of the 100 tasks, and only the last result is needed.
    stream = bench.store.stream(FINE, **protocol(bench, depth, increments=1))
    single = accuracy_on(trained(stream, options), (task.test for task in stream))
    change = single - 100 * summary["runs"][0]["accuracy"]
    bench.record(accuracy_with_one_class_in_each_task=single)
    bench.name_values(one_class=single)
    bench.target("one class less ten in each task", abs(change), "<=", 0.3, f"{change:+.2f}")


def few_shot(bench):
    """Scores three learners on the protocol of `cifar100-few-shot`, with the last layer."""
    bench.header("Learner", "Final accuracy", "Base classes", "New classes")
    streams = seeded(bench, FINE, increments=bench.pick([60, 5], tiny=[2, 1]), shots=5, layers=[-1])
    for title, (learner, options) in FEW_SHOT_METHODS.items():
        summary = evaluated(bench, streams, learner, learner_options=options, test_every=0)
        keys = ("accuracy", "base_accuracy", "new_accuracy")
        bench.row(title, *(cell(summary, key, 100, 1) for key in keys))


def domains(bench):
    """Tests whether CD-IMM finds the fine classes when it is taught only their superclasses."""
    columns = "`slda`", "`cd-imm`", "Domain accuracy of `cd-imm`", "`slda` on the fine labels"
    bench.header("Block", "`scale`", *columns)
    settings = {"whole_tasks": True, "checkpoints": 1}
    for block in bench.pick(DOMAIN_BLOCKS, tiny=DOMAIN_BLOCKS[-1:]):
        recipe = {"group_by": "domain", "experiences": bench.pick(10, tiny=2), "layers": [block]}
        tuning = bench.store.stream(COARSE, TUNING_SEED, validation=0.2, **recipe)
        scores = {}
        for scale in MIXTURE_SCALES:
            options = {"learner_options": {"scale": scale}, "split": "validation"}
            summary = evaluated(bench, tuning, "cd-imm", **options, **settings)
            scores[scale] = summary["mean"]["accuracy"]
        scale, streams = max(scores, key=scores.get), seeded(bench, COARSE, **recipe)
        mixture = evaluated(bench, streams, "cd-imm", learner_options={"scale": scale}, **settings)
        # SLDA's result does not depend on the seed. With the fine labels, it shows how well the
        # features can separate the domains.
        single = evaluated(bench, streams[0], "slda", **settings)
        fine = bench.store.stream(FINE, increments=bench.pick(100, tiny=4), layers=[block])
        bound = evaluated(bench, fine, "slda", **settings)
        bench.row(
            block,
            scale,
            f"{100 * single['mean']['accuracy']:.1f}",
            *(cell(mixture, key, 100, 1) for key in ("accuracy", "domain_accuracy")),
            f"{100 * bound['mean']['accuracy']:.1f}",
        )


def main(argv=None):
    def add_layers(store):
        for name in TINY_SETS:
            declare_layers(store[name], BLOCKS)

    parts = [published, search, best, few_shot, domains]
    run_on_store(__file__, __doc__, parts, argv, TINY_SETS, {}, add_layers)


if __name__ == "__main__":
    main()
