"""Tests the Stream paper's main claim on datasets of unequal size.

    python benchmarks/unequal.py PROJECT/data [PART ...]

The store is that of recipes.py, with `cifar100-dino.zarr` copied in from field.py's. Learners have
the paper's settings. Detectors are tuned on dummy streams, whose seeds no reported run has.
Finished runs are kept in the store, so a second call only prints.
"""

import numpy as np
from learner_runs import (
    cell,
    dummy_streams,
    evaluated,
    make_detector,
    recordings,
    run_on_store,
    save_picture,
    seeded,
)
from matplotlib.figure import Figure
from scipy import stats

SMALL = ("pacs-sketch-vit", "imdb-gpt2", "amazon-gpt2")  # They have 400 training rows on average.
# A setting is the large set's number of rows and `switch_probability`. The paper's 0.01 adds 100
# batches to a task. That is little beside its datasets, but four times one of our small tasks, so
# it makes the sizes more equal.
SETTINGS = [(size, 0.01) for size in (400, 3200, 12_800)]
SETTINGS += [(size, 1) for size in (400, 3200, 12_800, 50_000)]
SEEDS = 5
# Meta-Sampling stores this many rows at an alarm. With 40, all 12 tasks fit in ER's 500 rows.
PAPERS_ROWS, EQUAL_MEMORY = 10, 40
STATISTICS = ("loss", "energy", "uncertainty", "gradient-norm")
TINY_SETTINGS = [(384, 0.9), (384, 1)]
TINY_SETS = {"cifar100-dino": {"rows": 384}, SMALL[0]: {"rows": 384}}


def streams(bench, setting):
    """Returns a setting's streams. The large set is CIFAR-100 in ten groups of classes."""
    store, (size, switch) = bench.store, setting
    name = f"cifar-{size}"
    if name not in list(store):
        whole, splits = store["cifar100-dino"], []
        for split, count in ((whole.train, size), (whole.test, 2000)):
            x, y = split.arrays()
            rows = np.random.default_rng(0).permutation(len(y))[:count]
            splits.append((x[rows], y[rows] % 10))
        store.add(name, *splits, modality="vision")
    options = {"pad": True, "epochs": 4, "permutations": 2, "rotations": 1}
    small = SMALL
    if bench.tiny:
        small, options = SMALL[:1], options | {"epochs": 1, "permutations": 1, "rotations": 0}
    return seeded(bench, [name, *small], SEEDS, switch_probability=switch, **options)


def fitted(bench, setting, name):
    """Returns the file of a detector that is tuned on a setting's dummy streams."""
    path = bench.store.root / f"detectors/{name}-{setting[0]}-{setting[1]}.safetensors"
    if not path.exists():
        dummies = dummy_streams(bench, streams(bench, setting)[0])
        make_detector(bench, name).fit(recordings(bench, dummies, *STATISTICS)).save(path)
    return path


def scored(bench, setting, learner, detector=None, sample=None):
    return evaluated(
        bench,
        streams(bench, setting),
        learner,
        detector and fitted(bench, setting, detector),
        learner_options={"sample": sample} if sample else {},
        checkpoints=1,
        test_every=0,
    )


def gain(summary, baseline):
    """Returns the mean gain in AUC points, paired by seed, and half its 95% interval."""
    pairs = zip(summary["runs"], baseline["runs"], strict=True)
    points = [100 * (ours["auc"] - theirs["auc"]) for ours, theirs in pairs]
    return np.mean(points), stats.sem(points) * stats.t.ppf(0.975, len(points) - 1)


def size_ratio(bench, setting):
    """Returns the number of rows given during a large task, over that during a small one."""
    small, large = [], []
    for stream in streams(bench, setting):
        batches = stream.batches(64)
        tasks = np.concatenate([batches.truth(number).tasks for number in range(len(batches))])
        for task, rows in zip(stream, np.bincount(tasks), strict=True):
            (small if task.dataset in SMALL else large).append(rows)
    return np.mean(large) / np.mean(small)


def by_ratio(bench):
    """Measures the gain of Meta-Sampling over ER as the large set grows."""
    settings = bench.pick(SETTINGS, tiny=TINY_SETTINGS)
    methods = [(name, rows) for name in ("metasup", "z") for rows in (EQUAL_MEMORY, PAPERS_ROWS)]
    methods = bench.pick(methods, tiny=methods[-1:])
    titles = [f"{name}, {rows} rows" for name, rows in methods]
    bench.header("Large set", "Extra batches", "Ratio", "er", *titles)
    ratios, gains = np.array([size_ratio(bench, each) for each in settings]), []
    for setting, times in zip(settings, ratios, strict=True):
        er = scored(bench, setting, "er")
        gains.append([gain(scored(bench, setting, "meta-sampling", *each), er) for each in methods])
        by_method = dict(zip(titles, gains[-1], strict=True))
        bench.record(rows=setting[0], switch_probability=setting[1], ratio=times, gains=by_method)
        cells = (f"{mean:+.1f} ± {half:.1f}" for mean, half in gains[-1])
        bench.row(
            f"{setting[0]:,}",
            "none" if setting[1] == 1 else 100,
            f"{times:.0f}",
            cell(er, "auc"),
            *cells,
        )

    figure = Figure((9, 3.2), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True, width_ratios=(2, 3))
    has_extra = np.array([switch < 1 for _, switch in settings])
    groups = {"100 extra batches a task": has_extra, "No extra batches": ~has_extra}
    for axes, (title, own) in zip(panels, groups.items(), strict=True):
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
    save_picture(bench, figure, "gain-by-ratio.png")


def table_5(bench):
    """Scores every method on the most unequal setting."""
    bench.header("Method", "AUC", "Less er's, in points", "F1")
    methods = [(each, None, None) for each in ("sgd", "er", "der++", "cls-er")]
    for name in ("peak", "ewma", "one-shot", "energy", "z", "metasup"):
        methods.append(("meta-sampling", name, PAPERS_ROWS))
    methods += [("meta-sampling", name, EQUAL_MEMORY) for name in ("z", "metasup")]
    methods.append(("isolated", None, None))
    setting = bench.pick(SETTINGS, tiny=TINY_SETTINGS)[-1]
    er = scored(bench, setting, "er")
    tiny_methods = [("er", None, None), ("meta-sampling", "z", PAPERS_ROWS)]
    for learner, detector, sample in bench.pick(methods, tiny=tiny_methods):
        summary = scored(bench, setting, learner, detector, sample)
        title = f"{detector}, {sample} rows" if detector else learner
        lead = "" if learner == "er" else "{:+.1f} ± {:.1f}".format(*gain(summary, er))
        bench.row(
            title, cell(summary, "auc"), lead, f"{summary['mean']['f1']:.2f}" if detector else ""
        )


def main(argv=None):
    run_on_store(__file__, __doc__, [by_ratio, table_5], argv, TINY_SETS, {})


if __name__ == "__main__":
    main()
