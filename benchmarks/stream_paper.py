"""The Stream paper's results, on the store that recipes.py builds from samples.

    python benchmarks/stream_paper.py PROJECT/data [PART ...]

Finished runs and recorded statistics are kept in the store, so a second call only prints.
"""

import numpy as np
from tables import cell, header, main, row, seeded, target

from stream_store import evaluate
from stream_store.detectors import MetaSup, Z, meta_statistics
from stream_store.evaluation.metrics import relative_time
from stream_store.evaluation.recordings import dummy_streams, record_each
from stream_store.experiments.heuristics import replayed_f1, score_heuristics

STREAMS = ("pmnist-3k", "s-num-3k", "s-modal")
DIGITS = STREAMS[:2]
HEURISTICS = ("z", "similarity", "bayes", "peak", "ewma", "one-shot", "energy")
TABLE_9 = ("loss", "gradient-norm", "fisher-norm", "energy", "uncertainty", "feature-mean-norm")


def scored(store, name, learner, detector=None, **options):
    streams = seeded(store, name)
    return evaluate(streams, learner, detector, folder=store.root, checkpoints=10, **options)


def recorded(store, streams):
    return record_each(streams, meta_statistics.NAMES, 64, "cpu", store.root)


def mnist(store, _):
    alone = evaluate(seeded(store, "pmnist"), "isolated", folder=store.root)
    target("isolated AUC on pmnist", cell(alone, "auc", digits=4), alone["mean"]["auc"] >= 0.997)
    permuted = seeded(store, "pmnist", rotations=0)
    found = evaluate(permuted, "sgd", "z", folder=store.root, checkpoints=1)
    target("F1 of z on permutations", cell(found, "f1"), found["mean"]["f1"] >= 0.95)


def table_5(store, _):
    header("Learner", *(f"{name} {figure}" for name in DIGITS for figure in ("AUC", "F1")))
    methods = [(each, None, {}) for each in ("sgd", "er", "der++", "cls-er")]
    methods += [("meta-sampling", each, {}) for each in (*HEURISTICS, "metasup")]
    methods += [("meta-sampling", "metasup", {"network": "lstm"}), ("isolated", None, {})]
    for learner, detector, options in methods:
        cells = []
        for name in DIGITS:
            summary = scored(store, name, learner, detector, detector_options=options)
            cells += [cell(summary, "auc"), cell(summary, "f1", digits=2) if detector else ""]
        row(" ".join([learner, detector or "", *options.values()]), *cells)
    raw = (scored(store, name, "er", learner_options={"squash": False}) for name in DIGITS)
    row("er, squash=false", *(text for each in raw for text in (cell(each, "auc"), "")))


def table_9(store, _):
    dummies = recorded(store, dummy_streams(store.stream("s-num-3k")))
    tests = {name: recorded(store, seeded(store, name)) for name in STREAMS}
    header("Trained on s-num-3k", *STREAMS)
    detectors = {f"z, {name}": [Z(statistic=name)] for name in TABLE_9}
    for network in ("lstm", "transformer"):
        detectors[f"metasup, {network}"] = [MetaSup(network=network, seed=n) for n in range(3)]
    for title, copies in detectors.items():
        fitted = [each.fit(dummies) for each in copies]
        means = (np.mean([replayed_f1(d, test) for d in fitted]) for test in tests.values())
        row(title, *(f"{mean:.3f}" for mean in means))


def table_16(store, _):
    header("Stream", "Best of 63 on the dummy", "Its F1", "F1 of z on the loss", "Median F1")
    for name in STREAMS:
        dummies = recorded(store, dummy_streams(store.stream(name)))
        rows = score_heuristics(dummies, recorded(store, seeded(store, name)))
        best = max(rows, key=lambda each: each["dummy_f1"])
        z = next(each for each in rows if (each["detector"], each["statistic"]) == ("z", "loss"))
        title = ", ".join(filter(None, (best[k] for k in ("detector", "statistic", "aggregate"))))
        figures = best["f1"], z["f1"], np.median([each["f1"] for each in rows])
        row(name, title, *(f"{each:.3f}" for each in figures))


def resnet(store, _):
    streams = seeded(store, "s-vis", tasks=2, epochs=2, switch_probability=1)
    summary = evaluate(streams, "sgd", folder=store.root, checkpoints=1)
    learned = [task["auc_learned"] for run in summary["runs"] for task in run["tasks"]]
    figures = f"mean {np.mean(learned):.3f}, {min(learned):.3f} to {max(learned):.3f}"
    target("ResNet-18's AUC on the task just learnt", figures, np.mean(learned) > 0.6)


def speed(store, _):
    """Never from stored runs. The methods take turns, so that a busy spell slows them all."""
    dummies = recorded(store, dummy_streams(store.stream("s-modal")))
    methods = {"sgd": None, "er": None, "meta-sampling": MetaSup().fit(dummies)}
    runs = {name: [] for name in methods}
    for stream in seeded(store, "s-modal"):
        for learner, detector in methods.items():
            runs[learner] += evaluate(stream, learner, detector, checkpoints=1)["runs"]
    header("Learner", "ms a step", "Time over sgd's")
    for learner, own in runs.items():
        step = sum(run["seconds"]["learning"] for run in own) / sum(r["batches"] for r in own)
        row(learner, f"{1000 * step:.2f}", f"{relative_time(own, runs['sgd']):.0%}")
    loading, learning = (sum(r["seconds"][k] for r in runs["sgd"]) for k in ("loading", "learning"))
    share = loading / (loading + learning)
    target("the loader's share of an sgd step", f"{share:.1%}", share < 0.1)


if __name__ == "__main__":
    parts = [mnist, table_5, table_9, table_16, resnet, speed]
    main(__doc__, {part.__name__.replace("_", "-"): part for part in parts})
