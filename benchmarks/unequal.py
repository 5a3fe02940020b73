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
# The large set's rows, and `switch_probability`. The paper's 0.01 adds 100 batches to a task, which
# is little beside its datasets, but four times one of our small tasks. So it evens the sizes out.
SETTINGS = [(size, 0.01) for size in (400, 3200, 12_800)]
SETTINGS += [(size, 1) for size in (400, 3200, 12_800, 50_000)]
SEEDS = 5
PAPERS_ROWS, EQUAL_MEMORY = 10, 40  # stored at an alarm; 12 tasks of 40 fit in ER's 500
STATISTICS = ("loss", "energy", "uncertainty", "gradient-norm")


def streams(store, setting):
    """CIFAR-100 is the large set. Like DomainNet in the paper, it has ten groups of classes."""
    size, switch = setting
    name = f"cifar-{size}"
    if name not in list(store):
        whole, splits = store["cifar100-dino"], []
        for split, count in ((whole.train, size), (whole.test, 2000)):
            x, y = split.arrays()
            rows = np.random.default_rng(0).permutation(len(y))[:count]
            splits.append((x[rows], y[rows] % 10))
        store.add(name, *splits, modality="vision")
    options = {"pad": True, "epochs": 4, "permutations": 2, "rotations": 1}
    return seeded(store, [name, *SMALL], SEEDS, switch_probability=switch, **options)


@functools.cache
def fitted(store, setting, name):
    path = store.root / f"detectors/{name}-{setting[0]}-{setting[1]}.safetensors"
    if not path.exists():
        dummies = dummy_streams(streams(store, setting)[0])
        recordings = record_each(dummies, STATISTICS, 64, "cpu", store.root)
        detectors.REGISTRY.load(name)().fit(recordings).save(path)
    return path


def scored(store, setting, learner, detector=None, sample=None):
    return evaluate(
        streams(store, setting),
        learner,
        detector and fitted(store, setting, detector),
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


def ratio(store, setting):
    """The rows that go by in a large task, over those in a small one."""
    rows = {True: [], False: []}
    for stream in streams(store, setting):
        for task, stretch in zip(stream, stream.batches(64).stretches(), strict=True):
            rows[task.dataset in SMALL].append(stretch.stop - stretch.start)
    return np.mean(rows[False]) / np.mean(rows[True])


def by_ratio(store, pictures):
    methods = [(name, rows) for name in ("metasup", "z") for rows in (EQUAL_MEMORY, PAPERS_ROWS)]
    titles = [f"{name}, {rows} rows" for name, rows in methods]
    header("Large set", "Extra batches", "Ratio", "er", *titles)
    ratios, gains = np.array([ratio(store, each) for each in SETTINGS]), []
    for setting, times in zip(SETTINGS, ratios, strict=True):
        er = scored(store, setting, "er")
        gains.append([gain(scored(store, setting, "meta-sampling", *each), er) for each in methods])
        cells = (f"{mean:+.1f} ± {half:.1f}" for mean, half in gains[-1])
        row(
            f"{setting[0]:,}",
            "none" if setting[1] == 1 else 100,
            f"{times:.0f}",
            cell(er, "auc"),
            *cells,
        )

    figure = Figure((9, 3.2), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True, width_ratios=(2, 3))
    for axes, switch, title in zip(
        panels, (0.01, 1), ("100 extra batches a task", "No extra batches"), strict=True
    ):
        own = np.array([each[1] == switch for each in SETTINGS])
        for number, (means, halves) in enumerate(np.transpose(np.array(gains)[own], (1, 2, 0))):
            style = {"color": f"C{number // 2}", "fmt": ("o-", "s--")[number % 2], "capsize": 2}
            places = ratios[own] * 1.04 ** (number - 1.5)
            axes.errorbar(places, means, halves, label=titles[number], **style)
        axes.axhline(0, color="black", lw=0.8)
        axes.axhline(4.8, color="grey", ls=":", label="the paper's gain")
        axes.set(xscale="log", xlabel="A large task's rows over a small one's", title=title)
        axes.set_xticks(ratios[own], [f"{each:.0f}" for each in ratios[own]])
        axes.minorticks_off()
    panels[0].set_ylabel("Meta-Sampling less ER, AUC points")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right", frameon=False)
    figure.savefig(pictures / "gain-by-ratio.png", dpi=110)


def table_5(store, _):
    header("Method", "AUC", "Less er's, in points", "F1")
    methods = [(each, None, None) for each in ("sgd", "er", "der++", "cls-er")]
    for name in ("peak", "ewma", "one-shot", "energy", "z", "metasup"):
        methods.append(("meta-sampling", name, PAPERS_ROWS))
    methods += [("meta-sampling", name, EQUAL_MEMORY) for name in ("z", "metasup")]
    er = scored(store, SETTINGS[-1], "er")
    for learner, detector, sample in [*methods, ("isolated", None, None)]:
        summary = scored(store, SETTINGS[-1], learner, detector, sample)
        title = f"{detector}, {sample} rows" if detector else learner
        lead = "" if learner == "er" else "{:+.1f} ± {:.1f}".format(*gain(summary, er))
        row(title, cell(summary, "auc"), lead, f"{summary['mean']['f1']:.2f}" if detector else "")


if __name__ == "__main__":
    main(__doc__, {"by-ratio": by_ratio, "table-5": table_5})
