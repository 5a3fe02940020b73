"""Measures what the mean of a task's inputs reveals, on the store that recipes.py builds.

    python benchmarks/routing.py PROJECT/data [PART ...]

A head's shrinkage is chosen on validation rows, under a seed that no reported run has.
Finished runs are kept in the store, so a second call only prints.
"""

from collections import defaultdict

import numpy as np
from internals import replayed_f1_scores
from learner_runs import (
    TUNING_SEED,
    cell,
    dummy_streams,
    evaluated,
    make_detector,
    recordings,
    run_on_store,
    seeded,
)

from stream_store import audit

SEEDS = 5
STREAMS = ("s-modal", "digits-three-ways", "s-modal-hard")
SHRINKAGES = (0.01, 0.1, 0.3, 0.9)
ONCE = {"checkpoints": 1, "test_every": 0}
FOUR_TASKS_A_SET = {"permutations": 2, "rotations": 2}
TINY_SETS = {"mnist3k-pixels": {"rows": 384}, "banking77-minilm": {"rows": 64}}
TINY_RECIPE = {"permutations": 2, "rotations": 0, "epochs": 1, "switch_probability": 1}
TINY_RECIPES = {"s-modal": TINY_RECIPE | {"features": ["mnist3k-pixels"]}}


def shrinkage(bench, name, learner, **options):
    """Returns the shrinkage that gives a learner its best validation AUC."""
    stream = bench.store.stream(name, TUNING_SEED, **options | {"validation": 0.2, "online": True})

    def auc(value):
        chosen = {"learner_options": with_shrinkage(learner, value), "split": "validation"}
        return evaluated(bench, stream, learner, **chosen, **ONCE)["mean"]["auc"]

    return max(bench.pick(SHRINKAGES, tiny=SHRINKAGES[:1]), key=auc)


def with_shrinkage(learner, value):
    return {"shrinkage": value} if learner == "slda" else {"head_options": {"shrinkage": value}}


def scored(bench, name, learner, detector=None, batch_size=64, value=None, **options):
    """Runs a learner on the reported seeds. `value` is its shrinkage."""
    return evaluated(
        bench,
        seeded(bench, name, SEEDS, **options),
        learner,
        detector,
        learner_options=with_shrinkage(learner, value) if value else {},
        batch_size=batch_size,
        **ONCE,
    )


def contexts(summary):
    """Formats the number of contexts that `routed` made, as a range if the seeds differ."""
    counts = [run["chosen"]["contexts"] for run in summary["runs"]]
    return f"{min(counts)} to {max(counts)}" if len(set(counts)) > 1 else counts[0]


def learners(bench):
    """Scores `routed` beside other learners. An isolated learner's size covers all its models."""
    names, cells = ("sgd", "er", "slda", "routed", "isolated-head", "isolated"), defaultdict(list)
    streams = bench.pick(STREAMS, tiny=STREAMS[:1])
    for name in streams:
        found = {}
        for learner in bench.pick(names, tiny=names[2:]):
            tuned = learner in ("slda", "routed", "isolated-head")
            value = shrinkage(bench, name, learner) if tuned else None
            detector = "mean-shift" if learner == "routed" else None
            summary = found[learner] = scored(bench, name, learner, detector, value=value)
            models = len(bench.store.stream(name)) if learner.startswith("isolated") else 1
            size = f"{summary['mean']['bytes'] * models / 1e6:.1f}"
            cells[learner] += [cell(summary, "auc"), size]
        print(f"Contexts of routed on {name}: {contexts(found['routed'])}")
        if name != "s-modal-hard":
            ours, bound = found["routed"]["mean"], found["isolated"]["mean"]
            bench.target(f"routed on {name}", ours["auc"], ">=", bound["auc"], f"{ours['auc']:.3f}")
            bench.target(
                f"mean-shift on {name}", ours["f1"], ">=", 0.95, cell(found["routed"], "f1")
            )
    bench.header("Learner", *(title for name in streams for title in (f"`{name}`: AUC", "MB")))
    for learner, own in cells.items():
        bench.row(f"`{learner}`", *own)


def cues(bench):
    """Measures how well a row or a batch identifies its task, under each standardisation."""
    bench.header("`standardise`", "Means and variances", "With correlations", "AUC of `routed`")
    permuted = {"permutations": bench.pick(10, tiny=2), "rotations": 0}
    cases = [
        ("Unset", {}),
        ("`columns`", {"standardise": "columns"}),
        ("`columns`, with no rotations", {"standardise": "columns"} | permuted),
        ("`whiten`, with no rotations", {"standardise": "whiten"} | permuted),
    ]
    for title, options in bench.pick(cases, tiny=cases[-1:]):
        cue = audit(bench.store.stream("s-modal", **options))["task_cue"]
        bench.record(condition=title, task_cue=cue)
        shares = (f"{cue[by]['row']:.0%}" for by in ("by_columns", "by_correlations"))
        value = shrinkage(bench, "s-modal", "routed", **options)
        summary = scored(bench, "s-modal", "routed", value=value, online=True, **options)
        bench.row(title, *shares, cell(summary, "auc"))


def detection(bench):
    """Scores detectors on the statistics of `sgd`. All but mean-shift are tuned on dummies."""
    names = ("z", "peak", "ewma", "one-shot", "energy", "metasup", "mean-shift")
    wanted = [statistic for name in names for statistic in make_detector(bench, name).statistics]
    bench.header("Stream", *(f"`{name}`" for name in names))
    for stream in bench.pick(("s-modal", "s-modal-hard"), tiny=("s-modal",)):
        dummies = recordings(bench, dummy_streams(bench, bench.store.stream(stream)), *wanted)
        tests = recordings(bench, seeded(bench, stream, SEEDS), *wanted)
        scores = {}
        for name in names:
            detector = make_detector(bench, name)
            scores[name] = replayed_f1_scores(
                detector if detector.ready else detector.fit(dummies), tests
            )
        bench.record(stream=stream, f1=scores)
        bench.row(f"`{stream}`", *(f"{np.mean(each):.2f}" for each in scores.values()))


def conditions(bench):
    """Scores `routed` with small batches, returning tasks and gradual changes."""
    bench.header(
        "Condition", "Tasks", "Contexts", "`routed`", "`isolated-head`", "F1 of `mean-shift`"
    )
    once = FOUR_TASKS_A_SET | {"online": True}
    cases = (
        ("Each row once", "s-modal", once),
        ("Every task comes three times", "s-modal", once | {"repeats": 3}),
        ("Batches of 10", "s-modal", once | {"batch_size": 10}),
        ("Batches of 1", "s-modal", once | {"batch_size": 1}),
        ("`blur=0.5`", "s-modal", FOUR_TASKS_A_SET | {"blur": 0.5}),
        ("`blur=1`, each row once", "s-modal", once | {"blur": 1}),
        (
            "`drift=0.5` on 3,000 MNIST rows, with turns of 60°",
            "mnist3k-pixels",
            {"angles": [60] * 4, "drift": 0.5},
        ),
        (
            "Feature maps of `s-vis`, each row once",
            "s-vis",
            {"permutations": 2, "rotations": 1, "online": True},
        ),
    )
    for title, name, options in bench.pick(cases, tiny=cases[4:5]):
        ours = scored(bench, name, "routed", "mean-shift", **options)
        abrupt = {k: v for k, v in options.items() if k not in ("blur", "drift", "batch_size")}
        bound = scored(bench, name, "isolated-head", **abrupt | {"online": True})
        tasks = len({task["name"] for task in ours["runs"][0]["tasks"]})
        f1 = f"{ours['mean']['f1']:.2f}"
        bench.row(title, tasks, contexts(ours), cell(ours, "auc"), cell(bound, "auc"), f1)


def classes(bench):
    """Scores `routed` beside `slda` on class-incremental streams."""
    bench.header("Features", "Tasks", "Contexts", "`routed`", "`slda`")
    increments = {"banking77-minilm": 11, "clinc150-minilm": 10}
    increments = bench.pick(increments, tiny={"banking77-minilm": 2})
    for name, size in increments.items():
        options = {"group_by": "class", "increments": size}
        pair = []
        for learner in ("routed", "slda"):
            value = shrinkage(bench, name, learner, class_order=1993, **options)
            pair.append(scored(bench, name, learner, value=value, **options))
        scores = (
            f"{cell(each, 'accuracy', 100, 1)}, in {each['mean']['bytes'] / 1e6:.1f} MB"
            for each in pair
        )
        bench.row(f"`{name}`", len(pair[0]["runs"][0]["tasks"]), contexts(pair[0]), *scores)


def main(argv=None):
    parts = [learners, cues, detection, conditions, classes]
    run_on_store(__file__, __doc__, parts, argv, TINY_SETS, TINY_RECIPES)


if __name__ == "__main__":
    main()
