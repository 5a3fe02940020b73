"""Reproduces the Stream paper's results, on the store that recipes.py builds from samples.

    python benchmarks/stream_paper.py PROJECT/data [PART ...]

Finished runs and recorded statistics are kept in the store, so a second call only prints.
"""

import json

import numpy as np
from harness import header, row
from internals import replayed_f1_scores
from learner_runs import (
    TINY_METASUP,
    cell,
    dummy_streams,
    evaluated,
    make_detector,
    recordings,
    run_on_store,
    seeded,
)
from projects import run_command

STREAMS = ("pmnist-3k", "s-num-3k", "s-modal")
DIGITS = STREAMS[:2]
HEURISTICS = ("z", "similarity", "bayes", "peak", "ewma", "one-shot", "energy")
TABLE_9 = ("loss", "gradient-norm", "fisher-norm", "energy", "uncertainty", "feature-mean-norm")
TINY_SETS = {"digits": {"rows": 448}, "maps": {"rows": 8, "shape": (4, 4, 4)}}
TINY_RECIPE = {"permutations": 2, "rotations": 0, "epochs": 1, "switch_probability": 1}
TINY_RECIPES = {
    "pmnist": TINY_RECIPE | {"features": ["digits"]},
    "s-num-3k": TINY_RECIPE | {"features": ["digits"]},
    "s-modal": TINY_RECIPE | {"features": ["digits"]},
    "split-cifar100": TINY_RECIPE | {"features": ["digits"]},
    "s-vis": TINY_RECIPE | {"features": ["maps"]},
}


def stream_names(bench, names):
    return bench.pick(names, tiny=["s-num-3k"])


def scored(bench, name, learner, detector=None, **options):
    if bench.tiny and detector == "metasup":
        options["detector_options"] = options["detector_options"] | TINY_METASUP
    return evaluated(bench, seeded(bench, name), learner, detector, checkpoints=10, **options)


def dummy_recordings(bench, name):
    return recordings(bench, dummy_streams(bench, bench.store.stream(name)))


def mnist(bench):
    """Checks the upper bound and the `z` detector on all of MNIST."""
    alone = evaluated(bench, seeded(bench, "pmnist"), "isolated")
    text = cell(alone, "auc", digits=4)
    bench.target("isolated AUC on pmnist", alone["mean"]["auc"], ">=", 0.997, text)
    found = evaluated(bench, seeded(bench, "pmnist", rotations=0), "sgd", "z", checkpoints=1)
    bench.target("F1 of z on permutations", found["mean"]["f1"], ">=", 0.95, cell(found, "f1"))


def split_cifar_bound(bench):
    """Scores the upper bound on Split-CIFAR100. The paper's figure is for the whole dataset."""
    auc = evaluated(bench, bench.store.stream("split-cifar100"), "isolated")["mean"]["auc"]
    print(f"isolated AUC on split-cifar100: {auc:.3f} (the paper: 0.969)")


def split_cifar_detection(bench):
    """Scores `z` on the loss of ResNet-18. It is tuned under one dummy seed, to save time."""
    stream = bench.store.stream("split-cifar100")
    dummies = recordings(bench, dummy_streams(bench, stream)[:1], "loss")
    detector = make_detector(bench, "z").fit(dummies)
    f1 = np.mean(replayed_f1_scores(detector, recordings(bench, [stream], "loss")))
    bench.record(detector="z, loss", f1=f1)
    print(f"F1 of z on split-cifar100: {f1:.3f} (the paper: 0.947)")


def table_5(bench):
    """Scores the rehearsal learners, and Meta-Sampling with each detector."""
    names = stream_names(bench, DIGITS)
    header("Learner", *(f"{name} {score}" for name in names for score in ("AUC", "F1")))
    methods = [(each, None, {}) for each in ("sgd", "er", "der++", "cls-er")]
    methods += [("meta-sampling", each, {}) for each in (*HEURISTICS, "metasup")]
    methods += [("meta-sampling", "metasup", {"network": "lstm"}), ("isolated", None, {})]
    for learner, detector, options in bench.pick(methods, tiny=[methods[0], methods[-2]]):
        cells = []
        for name in names:
            summary = scored(bench, name, learner, detector, detector_options=options)
            cells += [cell(summary, "auc"), cell(summary, "f1", digits=2) if detector else ""]
        row(" ".join([learner, detector or "", *options.values()]), *cells)
    raw = (scored(bench, name, "er", learner_options={"squash": False}) for name in names)
    row("er, squash=false", *(text for each in raw for text in (cell(each, "auc"), "")))


def table_9(bench):
    """Scores detectors that were trained on one stream on the other streams too."""
    dummies = dummy_recordings(bench, "s-num-3k")
    tests = {name: recordings(bench, seeded(bench, name)) for name in stream_names(bench, STREAMS)}
    header("Trained on s-num-3k", *tests)
    detectors = {f"z, {name}": [make_detector(bench, "z", statistic=name)] for name in TABLE_9}
    for network in ("lstm", "transformer"):
        detectors[f"metasup, {network}"] = [
            make_detector(bench, "metasup", network=network, seed=seed)
            for seed in range(bench.pick(3, tiny=1))
        ]
    for title, copies in detectors.items():
        fitted = [each.fit(dummies) for each in copies]
        scores = {
            name: [replayed_f1_scores(detector, test) for detector in fitted]
            for name, test in tests.items()
        }
        bench.record(detector=title, f1_by_detector_seed_and_stream_seed=scores)
        row(title, *(f"{np.mean(each):.3f}" for each in scores.values()))


def table_16(bench):
    """Finds the best of the paper's 63 heuristic detectors on each stream's dummies."""
    header("Stream", "Best of 63 on the dummy", "Its F1", "F1 of z on the loss", "Median F1")
    flags = ["--root", bench.store.root, "--seeds", bench.pick("0-2", tiny="0"), "--json"]
    for name in stream_names(bench, STREAMS):
        rows = json.loads(run_command(bench, "protocols", name, *flags))
        bench.record(stream=name, heuristics=rows)
        best = max(rows, key=lambda each: each["dummy_f1"])
        z = next(each for each in rows if (each["detector"], each["statistic"]) == ("z", "loss"))
        title = ", ".join(filter(None, (best[k] for k in ("detector", "statistic", "aggregate"))))
        scores = best["f1"], z["f1"], np.median([each["f1"] for each in rows])
        row(name, title, *(f"{score:.3f}" for score in scores))


def resnet(bench):
    """Checks that ResNet-18 learns each task of a stream of maps."""
    size = bench.pick(2, tiny=1)
    streams = seeded(bench, "s-vis", tasks=size, epochs=size, switch_probability=1)
    summary = evaluated(bench, bench.pick(streams, tiny=streams[:1]), "sgd", checkpoints=1)
    learned = [task["auc_learned"] for run in summary["runs"] for task in run["tasks"]]
    text = f"mean {np.mean(learned):.3f}, {min(learned):.3f} to {max(learned):.3f}"
    bench.target("ResNet-18's AUC on the task just learnt", np.mean(learned), ">", 0.6, text)


def speed(bench):
    """Times a step of each method, without stored runs. They take turns, so noise affects all."""
    metasup = make_detector(bench, "metasup").fit(dummy_recordings(bench, "s-modal"))
    methods = {"sgd": None, "er": None, "meta-sampling": metasup}
    runs = {name: [] for name in methods}
    for stream in seeded(bench, "s-modal")[: bench.pick(None, tiny=1)]:
        for learner, detector in methods.items():
            summary = evaluated(bench, stream, learner, detector, folder=None, checkpoints=1)
            runs[learner] += summary["runs"]

    def seconds(learner, phase="learning"):
        return sum(run["seconds"][phase] for run in runs[learner])

    header("Learner", "ms a step", "Time over sgd's")
    for learner, own in runs.items():
        step = seconds(learner) / sum(run["batches"] for run in own)
        row(learner, f"{1000 * step:.2f}", f"{seconds(learner) / seconds('sgd'):.0%}")
    share = seconds("sgd", "loading") / (seconds("sgd", "loading") + seconds("sgd"))
    bench.target("the loader's share of an sgd step", share, "<", 0.1, f"{share:.1%}")


def main(argv=None):
    parts = [
        mnist,
        split_cifar_bound,
        split_cifar_detection,
        table_5,
        table_9,
        table_16,
        resnet,
        speed,
    ]
    run_on_store(__file__, __doc__, parts, argv, TINY_SETS, TINY_RECIPES)


if __name__ == "__main__":
    main()
