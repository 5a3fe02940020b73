"""What the mean of a task's inputs gives away, on the store that recipes.py builds.

    python benchmarks/routing.py PROJECT/data [PART ...]

`classes` also needs `cifar100-dino.zarr` and `banking77-minilm.zarr`, copied in from field.py's
store. A head's shrinkage is chosen on validation rows, under a seed that no reported run has.
Finished runs are kept in the store, so a second call only prints.
"""

import functools

from tables import cell, header, main, row, seeded, target

from stream_store import audit, detectors, evaluate
from stream_store.evaluation.recordings import dummy_streams, record_each
from stream_store.experiments.heuristics import replayed_f1

SEEDS, TUNING_SEED = 5, 100
STREAMS = ("s-modal", "digits-three-ways", "s-modal-hard")
SHRINKAGES = (0.01, 0.1, 0.3, 0.9)
ONCE = {"checkpoints": 1, "test_every": 0}
FOUR = {"permutations": 2, "rotations": 2}  # tasks for each set


def shrinkage(store, name, learner, **options):
    stream = store.stream(name, TUNING_SEED, **options | {"validation": 0.2, "online": True})

    def auc(value):
        chosen = {"learner_options": with_shrinkage(learner, value), "split": "validation"}
        return evaluate(stream, learner, folder=store.root, **chosen, **ONCE)["mean"]["auc"]

    return max(SHRINKAGES, key=auc)


def with_shrinkage(learner, value):
    return {"shrinkage": value} if learner == "slda" else {"head_options": {"shrinkage": value}}


def scored(store, name, learner, detector=None, batch_size=64, value=None, **options):
    return evaluate(
        seeded(store, name, SEEDS, **options),
        learner,
        detector,
        learner_options=with_shrinkage(learner, value) if value else {},
        batch_size=batch_size,
        folder=store.root,
        **ONCE,
    )


def contexts(summary):
    counts = [run["chosen"]["contexts"] for run in summary["runs"]]
    return f"{min(counts)} to {max(counts)}" if len(set(counts)) > 1 else counts[0]


def learners(store, _):
    """An isolated learner's bytes are those of all its tasks' models."""
    header("Stream", "Learner", "AUC", "Accuracy", "MB", "Shrinkage", "Contexts")
    for name in STREAMS:
        found = {}
        for learner in ("sgd", "er", "slda", "routed", "isolated-head", "isolated"):
            tuned = learner in ("slda", "routed", "isolated-head")
            value = shrinkage(store, name, learner) if tuned else None
            detector = "mean-shift" if learner == "routed" else None
            summary = found[learner] = scored(store, name, learner, detector, value=value)
            models = len(store.stream(name)) if learner.startswith("isolated") else 1
            size = f"{summary['mean']['bytes'] * models / 1e6:.1f}"
            scores = cell(summary, "auc"), cell(summary, "accuracy")
            row(name, learner, *scores, size, value or "", contexts(summary) if detector else "")
        if name != "s-modal-hard":
            ours, bound = found["routed"]["mean"], found["isolated"]["mean"]
            target(f"routed on {name}", f"{ours['auc']:.3f}", ours["auc"] >= bound["auc"])
            target(f"mean-shift on {name}", cell(found["routed"], "f1"), ours["f1"] >= 0.95)


def cues(store, _):
    header("s-modal", "Row, by columns", "Batch", "Row, with correlations", "Batch", "routed's AUC")
    permuted = {"permutations": 10, "rotations": 0}
    for title, options in {
        "as it is": {},
        "columns": {"standardise": "columns"},
        "columns, no rotations": {"standardise": "columns"} | permuted,
        "whiten, no rotations": {"standardise": "whiten"} | permuted,
    }.items():
        cue = audit(store.stream("s-modal", **options))["task_cue"]
        keys = [(by, of) for by in ("by_columns", "by_correlations") for of in ("row", "batch")]
        shares = (f"{cue[by][of]:.0%}" for by, of in keys)
        value = shrinkage(store, "s-modal", "routed", **options)
        summary = scored(store, "s-modal", "routed", value=value, online=True, **options)
        row(title, *shares, cell(summary, "auc"))


def detection(store, _):
    """F1 on `sgd`'s statistics. All but mean-shift are tuned on the stream's dummies."""
    names = ("z", "peak", "ewma", "one-shot", "energy", "metasup", "mean-shift")
    wanted = [s for name in names for s in detectors.REGISTRY.load(name)().statistics]
    recorded = functools.partial(
        record_each, names=dict.fromkeys(wanted), batch_size=64, device="cpu", folder=store.root
    )
    header("Stream", *names)
    for stream in ("s-modal", "s-modal-hard"):
        dummies = recorded(dummy_streams(store.stream(stream)))
        tests = recorded(seeded(store, stream, SEEDS))
        made = (detectors.REGISTRY.load(name)() for name in names)
        ready = (each if each.ready else each.fit(dummies) for each in made)
        row(stream, *(f"{replayed_f1(each, tests):.2f}" for each in ready))


def conditions(store, _):
    header("Condition", "Tasks", "Contexts", "routed", "isolated-head", "F1 of mean-shift")
    once = FOUR | {"online": True}
    for title, name, options in (
        ("Each row once", "s-modal", once),
        ("Every task comes three times", "s-modal", once | {"repeats": 3}),
        ("Batches of 10", "s-modal", once | {"batch_size": 10}),
        ("Batches of 1", "s-modal", once | {"batch_size": 1}),
        ("blur=0.5", "s-modal", FOUR | {"blur": 0.5}),
        ("blur=1, each row once", "s-modal", once | {"blur": 1}),
        ("drift=0.5, turns of 60°", "mnist3k-pixels", {"angles": [60] * 4, "drift": 0.5}),
        ("Maps, each row once", "s-vis", {"permutations": 2, "rotations": 1, "online": True}),
    ):
        ours = scored(store, name, "routed", "mean-shift", **options)
        abrupt = {k: v for k, v in options.items() if k not in ("blur", "drift", "batch_size")}
        bound = scored(store, name, "isolated-head", **abrupt | {"online": True})
        tasks = len({task["name"] for task in ours["runs"][0]["tasks"]})
        f1 = f"{ours['mean']['f1']:.2f}"
        row(title, tasks, contexts(ours), cell(ours, "auc"), cell(bound, "auc"), f1)


def classes(store, _):
    header("Class-incremental", "Tasks", "Contexts", "routed", "slda", "MB of each")
    for name, size in (("cifar100-dino", 10), ("banking77-minilm", 11)):
        options = {"group_by": "class", "increments": size}
        pair = []
        for learner in ("routed", "slda"):
            value = shrinkage(store, name, learner, class_order=1993, **options)
            pair.append(scored(store, name, learner, value=value, **options))
        sizes = ", ".join(f"{each['mean']['bytes'] / 1e6:.1f}" for each in pair)
        scores = (cell(each, "accuracy", 100, 1) for each in pair)
        row(name, len(pair[0]["runs"][0]["tasks"]), contexts(pair[0]), *scores, sizes)


if __name__ == "__main__":
    main(
        __doc__, {each.__name__: each for each in (learners, cues, detection, conditions, classes)}
    )
