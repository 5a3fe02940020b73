"""Runs the Stream paper's experiments that train ResNet-18 on feature maps.

    python benchmarks/stream_maps.py PROJECT/data [PART ...]

recipes.py builds the store. A step of ResNet-18 is slow on a CPU, so the streams of Tables 5 and 9
are much shorter than the paper's. The paper's Split-CIFAR100 figures are for the whole dataset.
Finished runs and recorded statistics are kept in the store, so a second call only prints.
"""

import numpy as np
from internals import replayed_f1_scores
from learner_runs import (
    dummy_streams,
    evaluated,
    make_detector,
    recordings,
    run_on_store,
    seeded,
)

S_NUM, S_VIS = "s-num-3k-maps", "s-vis-2k"
# A task has one pass over its rows, and then 33 more batches on average.
SHORT = {"epochs": 1, "switch_probability": 0.03}
STATISTICS = ("loss", "gradient-norm")
TABLE_5_TASKS = 6
# ER's memory and Meta-Sampling's alarms both store 25 rows for each task.
TABLE_5 = {
    "`sgd`": ("sgd", {}),
    "`er`": ("er", {"memory": 25 * TABLE_5_TASKS}),
    "`meta-sampling` with `metasup`": ("meta-sampling", {"sample": 25}),
}
# These are the paper's results on S-Num and S-Vis: F1 in its Table 9, and AUC in its Table 5.
PUBLISHED = {
    "`z`, loss": ("0.960", "0.694"),
    "`z`, gradient-norm": ("0.929", "0.726"),
    "`metasup`, lstm": ("0.991", "0.768"),
    "`metasup`, transformer": ("0.991", "0.908"),
    "`sgd`": ("", ""),
    "`er`": ("0.908", "0.724"),
    "`meta-sampling` with `metasup`": ("0.923", "0.763"),
}
COLUMNS = f"`{S_NUM}`", f"`{S_VIS}`", "Paper: S-Num", "Paper: S-Vis"
TINY_SETS = {"digits": {"rows": 448}, "maps": {"rows": 8, "shape": (4, 4, 4)}}
TINY_RECIPE = {"permutations": 2, "rotations": 0, "epochs": 1, "switch_probability": 1}
# Only `s-vis` has maps in a tiny run, because even one step of ResNet-18 is slow.
TINY_RECIPES = {
    name: TINY_RECIPE | {"features": ["maps" if name == "s-vis" else "digits"]}
    for name in ("split-cifar100", "s-vis", S_NUM, S_VIS)
}


def short_streams(bench, name, count, **options):
    return seeded(bench, name, count, **bench.pick(SHORT | options, tiny={}))


def dummy_recordings(bench):
    """Returns the statistics on which the detectors of both tables are trained."""
    stream = short_streams(bench, S_NUM, 1)[0]
    return recordings(bench, dummy_streams(bench, stream)[:2], *STATISTICS)


def table_9(bench):
    """Trains detectors on S-Num, and scores them on S-Num under another seed and on S-Vis."""
    dummies = dummy_recordings(bench)
    tests = {
        name: recordings(bench, short_streams(bench, name, count), *STATISTICS)
        for name, count in ((S_NUM, 1), (S_VIS, 2))
    }
    detectors = {f"`z`, {name}": [make_detector(bench, "z", statistic=name)] for name in STATISTICS}
    for network in ("lstm", "transformer"):
        detectors[f"`metasup`, {network}"] = [
            make_detector(bench, "metasup", network=network, seed=seed)
            for seed in range(bench.pick(3, tiny=1))
        ]
    bench.header("Detector", *COLUMNS)
    for title, copies in detectors.items():
        fitted = [each.fit(dummies) for each in copies]
        scores = {
            name: [replayed_f1_scores(detector, test) for detector in fitted]
            for name, test in tests.items()
        }
        bench.record(detector=title, f1_by_detector_seed_and_stream_seed=scores)
        cells = (f"{np.mean(f1):.3f} ({np.min(f1):.2f}-{np.max(f1):.2f})" for f1 in scores.values())
        bench.row(title, *cells, *PUBLISHED[title])


def table_5(bench):
    """Scores replay and Meta-Sampling. The detector is the Transformer of Table 9."""
    path = bench.store.root / "detectors/metasup-maps.safetensors"
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        make_detector(bench, "metasup").fit(dummy_recordings(bench)).save(path)
    bench.header("Learner", *COLUMNS)
    for title, (learner, options) in TABLE_5.items():
        detector, cells = path if learner == "meta-sampling" else None, []
        settings = {"learner_options": options, "checkpoints": 1, "whole_batches": True}
        for name in (S_NUM, S_VIS):
            streams = short_streams(bench, name, 1, tasks=TABLE_5_TASKS)
            runs = evaluated(bench, streams, learner, detector, **settings)["runs"]
            cells.append(", ".join(f"{run['auc']:.3f}" for run in runs))
            if detector:
                bench.name_values(**{f"f1_on_{name}": runs[0]["f1"]})
        bench.row(title, *cells, *PUBLISHED[title])


def split_cifar_bound(bench):
    """Scores the upper bound on Split-CIFAR100. The paper's figure is for the whole dataset."""
    auc = evaluated(bench, bench.store.stream("split-cifar100"), "isolated")["mean"]["auc"]
    bench.name_values(isolated=auc)
    print(f"isolated AUC on split-cifar100: {auc:.3f} (the paper: 0.969)")


def split_cifar_detection(bench):
    """Scores `z` on the loss of ResNet-18. To save time, it is tuned on one short dummy stream."""
    stream = bench.store.stream("split-cifar100")
    short = short_streams(bench, "split-cifar100", 1)[0]
    dummies = recordings(bench, dummy_streams(bench, short)[:1], "loss")
    detector = make_detector(bench, "z").fit(dummies)
    f1 = np.mean(replayed_f1_scores(detector, recordings(bench, [stream], "loss")))
    bench.record(detector="z, loss", f1=f1)
    bench.name_values(z_on_split_cifar=f1)
    print(f"F1 of z on split-cifar100: {f1:.3f} (the paper: 0.947)")


def resnet(bench):
    """Checks that ResNet-18 learns each task of a stream of maps."""
    size = bench.pick(2, tiny=1)
    streams = seeded(bench, "s-vis", tasks=size, epochs=size, switch_probability=1)
    summary = evaluated(bench, bench.pick(streams, tiny=streams[:1]), "sgd", checkpoints=1)
    learned = [task["auc_learned"] for run in summary["runs"] for task in run["tasks"]]
    text = f"mean {np.mean(learned):.3f}, {min(learned):.3f} to {max(learned):.3f}"
    bench.target("ResNet-18's AUC on the task just learnt", np.mean(learned), ">", 0.6, text)


def main(argv=None):
    parts = [resnet, table_9, table_5, split_cifar_bound, split_cifar_detection]
    run_on_store(__file__, __doc__, parts, argv, TINY_SETS, TINY_RECIPES)


if __name__ == "__main__":
    main()
