"""Reproduces the Stream paper's results, on the store that recipes.py builds from samples.

    python benchmarks/stream_paper.py PROJECT/data [PART ...]

stream_maps.py has the experiments that train ResNet-18.
Finished runs and recorded statistics are kept in the store, so a second call only prints.
"""

import json

import numpy as np
from internals import replayed_f1_scores
from learner_runs import (
    TINY_METASUP,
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
from projects import run_command

STREAMS = ("pmnist-3k", "s-num-3k", "s-modal")
DIGITS = STREAMS[:2]
HEURISTICS = ("z", "similarity", "bayes", "peak", "ewma", "one-shot", "energy")
# These are the F1 scores in the paper's Table 9, on vector S-Num and on S-Modal.
PUBLISHED_Z = {
    "loss": ("0.778", "0.932"),
    "gradient-norm": ("0.663", "0.749"),
    "fisher-norm": ("0.434", "0.102"),
    "energy": ("0.636", "0.437"),
    "uncertainty": ("0.321", "0.079"),
    "feature-mean-norm": ("0.380", "0.838"),
}
PUBLISHED_METASUP = {"lstm": ("0.815", "0.862"), "transformer": ("0.822", "0.814")}
PUBLISHED_TIMES = {"sgd": "100%", "er": "228%", "meta-sampling": "107%"}
MEMORY_SIZES = (50, 100, 200, 500, 1000)
SAMPLE_SIZES = (5, 10, 25, 50, 100)
TINY_SETS = {"digits": {"rows": 448}}
TINY_RECIPE = {"permutations": 2, "rotations": 0, "epochs": 1, "switch_probability": 1}
TINY_RECIPES = {
    "pmnist": TINY_RECIPE | {"features": ["digits"]},
    "s-num-3k": TINY_RECIPE | {"features": ["digits"]},
    "s-modal": TINY_RECIPE | {"features": ["digits"]},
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
    bench.name_values(isolated=alone["mean"]["auc"], z_on_permutations=found["mean"]["f1"])


def table_5(bench):
    """Scores the rehearsal learners, and Meta-Sampling with each detector."""
    names = stream_names(bench, DIGITS)
    bench.header("Learner", *(f"{name} {score}" for name in names for score in ("AUC", "F1")))
    methods = [(each, None, {}) for each in ("sgd", "er", "der++", "cls-er")]
    methods += [("meta-sampling", each, {}) for each in (*HEURISTICS, "metasup")]
    methods += [("meta-sampling", "metasup", {"network": "lstm"}), ("isolated", None, {})]
    for learner, detector, options in bench.pick(methods, tiny=[methods[0], methods[-2]]):
        cells = []
        for name in names:
            summary = scored(bench, name, learner, detector, detector_options=options)
            cells += [cell(summary, "auc"), cell(summary, "f1", digits=2) if detector else ""]
        bench.row(" ".join([learner, detector or "", *options.values()]), *cells)
    raw = (scored(bench, name, "er", learner_options={"squash": False}) for name in names)
    bench.row("er, squash=false", *(text for each in raw for text in (cell(each, "auc"), "")))


def table_9(bench):
    """Scores detectors that were trained on one stream on the other streams too."""
    dummies = dummy_recordings(bench, "s-num-3k")
    tests = {name: recordings(bench, seeded(bench, name)) for name in stream_names(bench, STREAMS)}
    bench.header("Detector", *(f"`{name}`" for name in tests), "Paper: S-Num", "Paper: S-Modal")

    def report(title, copies, published):
        fitted = [each.fit(dummies) for each in copies]
        scores = {
            name: [replayed_f1_scores(detector, test) for detector in fitted]
            for name, test in tests.items()
        }
        bench.record(detector=title, f1_by_detector_seed_and_stream_seed=scores)
        bench.row(title, *(f"{np.mean(each):.3f}" for each in scores.values()), *published)
        return np.mean(list(scores.values()))

    for statistic, published in PUBLISHED_Z.items():
        report(f"`z`, {statistic}", [make_detector(bench, "z", statistic=statistic)], published)
    for network, published in PUBLISHED_METASUP.items():
        seeds = range(bench.pick(3, tiny=1))
        copies = [make_detector(bench, "metasup", network=network, seed=seed) for seed in seeds]
        bench.name_values(**{network: report(f"`metasup`, {network}", copies, published)})


def table_16(bench):
    """Finds the best of the paper's 63 heuristic detectors on each stream's dummies."""
    bench.header(
        "Stream", "Best on the dummy stream", "Its F1", "F1 of `z` on the loss", "Median F1"
    )
    flags = ["--root", bench.store.root, "--seeds", bench.pick("0-2", tiny="0"), "--json"]
    for name in stream_names(bench, STREAMS):
        rows = json.loads(run_command(bench, "protocols", name, *flags))
        bench.record(stream=name, heuristics=rows)
        best = max(rows, key=lambda each: each["dummy_f1"])
        z = next(each for each in rows if (each["detector"], each["statistic"]) == ("z", "loss"))
        title = ", ".join(filter(None, (best[k] for k in ("detector", "statistic", "aggregate"))))
        scores = best["f1"], z["f1"], np.median([each["f1"] for each in rows])
        bench.row(f"`{name}`", title, *(f"{score:.3f}" for score in scores))


def figure_4(bench):
    """Draws the final AUC against the size of the memory, and against the rows of each alarm.

    On the left, an alarm stores the memory's share for one task, so both methods can fill it.
    """
    streams = seeded(bench, "s-num-3k", 5)
    path = bench.store.root / "detectors/metasup-s-num-3k.safetensors"
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        make_detector(bench, "metasup").fit(dummy_recordings(bench, "s-num-3k")).save(path)

    def auc(memory, sample=None):
        """Returns the mean and half the interval for `er`, or with `sample` for Meta-Sampling."""
        method, options = ("er", None), {"memory": memory}
        if sample:
            method = "meta-sampling", path
            options = {"sample": sample, "rehearsal_options": options}
        settings = {"learner_options": options, "checkpoints": 1, "whole_batches": True}
        summary = evaluated(bench, streams, *method, **settings)
        bench.row(method[0], memory, sample or "", cell(summary, "auc"))
        return summary["mean"]["auc"], summary["interval"]["auc"]

    def draw(axes, sizes, scores, label, colour):
        mean, interval = np.transpose(scores)
        axes.errorbar(sizes, mean, interval, fmt="o-", capsize=3, label=label, color=colour)
        axes.set(xscale="log", xticks=sizes, xticklabels=sizes)
        axes.minorticks_off()

    memories = bench.pick(MEMORY_SIZES, tiny=(100,))
    samples = bench.pick(SAMPLE_SIZES, tiny=(5,))
    bench.header("Learner", "Memory", "Rows of each alarm", "AUC")
    figure = Figure((10, 3.2), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True)
    draw(left, memories, [auc(size) for size in memories], "er", "C1")
    shares = [auc(size, size // len(streams[0])) for size in memories]
    draw(left, memories, shares, "meta-sampling", "C0")
    draw(right, samples, [auc(500, size) for size in samples], "meta-sampling", "C0")
    left.set(xlabel="Rows in the memory", ylabel="Final AUC")
    right.set(xlabel="Rows stored at each alarm, with a memory of 500")
    left.legend(frameon=False)
    save_picture(bench, figure, "memory-size.png")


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

    bench.header("Learner", "Time per step", "Relative to `sgd`", "Paper")
    for learner, own in runs.items():
        step = seconds(learner) / sum(run["batches"] for run in own)
        relative = f"{seconds(learner) / seconds('sgd'):.0%}"
        bench.row(f"`{learner}`", f"{1000 * step:.2f} ms", relative, PUBLISHED_TIMES[learner])
    share = seconds("sgd", "loading") / (seconds("sgd", "loading") + seconds("sgd"))
    bench.name_values(loader_share=100 * share)
    bench.target("the loader's share of an sgd step", share, "<", 0.1, f"{share:.1%}")


def main(argv=None):
    parts = [mnist, table_5, table_9, table_16, figure_4, speed]
    run_on_store(__file__, __doc__, parts, argv, TINY_SETS, TINY_RECIPES)


if __name__ == "__main__":
    main()
