"""The Stream paper's main claim, on datasets of unequal size.

    python benchmarks/unequal.py PROJECT/data [PART ...]

The store is that of recipes.py, with `cifar100-dino.zarr` copied in from field.py's. Learners have
the paper's settings. Detectors are tuned on dummy streams, whose seeds no reported run has.
Finished runs are kept in the store, so a second call only prints.
"""

import functools

import numpy as np
from matplotlib.figure import Figure
from scipy import stats
from tables import cell, header, main, row, seeded

from stream_store import detectors, evaluate
from stream_store.evaluation.recordings import dummy_streams, record_each

SMALL = ("pacs-sketch-vit", "imdb-gpt2", "amazon-gpt2")  # 400 training rows on average
SIZES = (400, 3200, 12_800, 50_000)
SEEDS = 5
PAPERS_ROWS, EQUAL_MEMORY = 10, 40  # stored at an alarm; 12 tasks of 40 fit in ER's 500
STATISTICS = ("loss", "energy", "uncertainty", "gradient-norm")


def streams(store, size):
    """CIFAR-100 is the large set. Like DomainNet in the paper, it has ten groups of classes."""
    name = f"cifar-{size}"
    if name not in list(store):
        whole, splits = store["cifar100-dino"], []
        for split, count in ((whole.train, size), (whole.test, 2000)):
            x, y = split.arrays()
            rows = np.random.default_rng(0).permutation(len(y))[:count]
            splits.append((x[rows], y[rows] % 10))
        store.add(name, *splits, modality="vision")
    options = {"pad": True, "epochs": 4, "permutations": 2, "rotations": 1}
    return seeded(store, [name, *SMALL], SEEDS, **options)


@functools.cache
def fitted(store, size, name):
    path = store.root / f"detectors/{name}-{size}.safetensors"
    if not path.exists():
        dummies = dummy_streams(streams(store, size)[0])
        recordings = record_each(dummies, STATISTICS, 64, "cpu", store.root)
        detectors.REGISTRY.load(name)().fit(recordings).save(path)
    return path


def scored(store, size, learner, detector=None, sample=None):
    return evaluate(
        streams(store, size),
        learner,
        detector and fitted(store, size, detector),
        learner_options={"sample": sample} if sample else {},
        folder=store.root,
        checkpoints=1,
        test_every=0,
    )


def gain(summary, baseline):
    """In AUC points, paired by seed: the mean, and half its 95% interval."""
    pairs = zip(summary["runs"], baseline["runs"], strict=True)
    points = [100 * (ours["auc"] - theirs["auc"]) for ours, theirs in pairs]
    return np.mean(points), stats.sem(points) * stats.t.ppf(0.975, len(points) - 1)


def share_of_small_tasks(store, size):
    """Of the rows that go by, and so of a reservoir."""
    shares = []
    for stream in streams(store, size):
        rows = np.array([each.stop - each.start for each in stream.batches(64).stretches()])
        shares.append(rows[[task.dataset in SMALL for task in stream]].sum() / rows.sum())
    return np.mean(shares)


def by_ratio(store, pictures):
    methods = [(name, rows) for name in ("metasup", "z") for rows in (EQUAL_MEMORY, PAPERS_ROWS)]
    titles = [f"{name}, {rows} rows" for name, rows in methods]
    header("Ratio of sizes", "Small tasks' share of the rows", "er", *titles)
    gains = []
    for size in SIZES:
        er = scored(store, size, "er")
        gains.append([gain(scored(store, size, "meta-sampling", *each), er) for each in methods])
        cells = (f"{mean:+.1f} ± {half:.1f}" for mean, half in gains[-1])
        row(size // 400, f"{share_of_small_tasks(store, size):.0%}", cell(er, "auc"), *cells)
    figure, ratios = Figure((7, 3.2), layout="constrained"), np.array(SIZES) / 400
    axes = figure.subplots()
    for number, (means, halves) in enumerate(np.transpose(gains, (1, 2, 0))):
        style = {"color": f"C{number // 2}", "fmt": ("o-", "s--")[number % 2], "capsize": 2}
        axes.errorbar(ratios * 1.05 ** (number - 1.5), means, halves, label=titles[number], **style)
    axes.axhline(0, color="black", lw=0.8)
    axes.axhline(4.8, color="grey", ls=":", label="the paper's gain")
    axes.set(xscale="log", xlabel="Rows of the largest set, over the others' mean")
    axes.set(ylabel="Meta-Sampling less ER, AUC points")
    axes.set_xticks(ratios, [f"{each:g}" for each in ratios])
    axes.minorticks_off()
    figure.legend(loc="outside right", frameon=False)
    figure.savefig(pictures / "gain-by-ratio.png", dpi=110)


def table_5(store, _):
    header("Method", "AUC", "Less er's, in points", "F1")
    methods = [(each, None, None) for each in ("sgd", "er", "der++", "cls-er")]
    for name in ("peak", "ewma", "one-shot", "energy", "z", "metasup"):
        methods.append(("meta-sampling", name, PAPERS_ROWS))
    methods += [("meta-sampling", name, EQUAL_MEMORY) for name in ("z", "metasup")]
    er = scored(store, SIZES[-1], "er")
    for learner, detector, sample in [*methods, ("isolated", None, None)]:
        summary = scored(store, SIZES[-1], learner, detector, sample)
        title = f"{detector}, {sample} rows" if detector else learner
        lead = "" if learner == "er" else "{:+.1f} ± {:.1f}".format(*gain(summary, er))
        row(title, cell(summary, "auc"), lead, f"{summary['mean']['f1']:.2f}" if detector else "")


if __name__ == "__main__":
    main(__doc__, {"by-ratio": by_ratio, "table-5": table_5})
