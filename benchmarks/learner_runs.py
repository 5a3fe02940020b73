"""What the benchmarks of learners and detectors on a built store share."""

from generated_features import tiny_store
from harness import REPOSITORY, Parser

from stream_store import Store, detectors, evaluate, record

# Detectors are tuned on "dummy" streams with these seeds, as they are by `evaluate`.
DUMMY_SEEDS = (1_000_000, 1_000_001, 1_000_002)
TUNING_SEED = 100  # Learners' options are chosen under this seed, which no reported run has.
DETECTORS = {
    "z": detectors.Z,
    "similarity": detectors.Similarity,
    "bayes": detectors.Bayes,
    "peak": detectors.Peak,
    "ewma": detectors.EWMA,
    "one-shot": detectors.OneShot,
    "energy": detectors.Energy,
    "metasup": detectors.MetaSup,
    "mean-shift": detectors.MeanShift,
}
TINY_METASUP = {"hidden": 8, "epochs": 1}


def run_on_store(script, description, parts, argv, tiny_sets, tiny_recipes, adjust=None):
    """Runs a benchmark whose parts use `bench.store`.

    A tiny run makes its store from `tiny_sets` and `tiny_recipes`, as `tiny_store` describes.
    It then passes the store to the function `adjust`, if there is one.
    """

    def set_up(bench):
        if bench.tiny:
            bench.store = tiny_store(bench.folder, tiny_sets, tiny_recipes)
            if adjust:
                adjust(bench.store)
        else:
            bench.store = Store(bench.arguments.store)

    parser = Parser(script, description, parts, {"store": "The store that holds the features."})
    parser.add_input("--pictures", "The folder for pictures. By default, docs/pictures.", ())
    parser.run(argv, set_up)


def save_picture(bench, figure, name):
    """Saves a figure for the docs. A tiny run draws it roughly, in its temporary folder."""
    if bench.tiny:
        figure.set_layout_engine("none")
        figure.savefig(bench.folder / name, dpi=20)
    else:
        figure.savefig((bench.arguments.pictures or REPOSITORY / "docs/pictures") / name, dpi=110)


def seeded(bench, name, count=3, **options):
    """Returns a stream under each of the first seeds. A tiny run has two, for an interval."""
    return [bench.store.stream(name, seed, **options) for seed in range(bench.pick(count, tiny=2))]


def dummy_streams(bench, stream):
    """Returns the streams on which to tune a detector for a stream of several tasks."""
    return [stream.with_seed(seed) for seed in bench.pick(DUMMY_SEEDS, tiny=DUMMY_SEEDS[:1])]


def recordings(bench, streams, *statistics):
    """Returns the statistics of `sgd` on each stream. By default, they are the Stream paper's."""
    chosen = {"statistics": list(dict.fromkeys(statistics))} if statistics else {}
    return [record(stream, folder=bench.store.root, **chosen) for stream in streams]


def make_detector(bench, name, **options):
    """Returns a built-in detector. In a tiny run, MetaSup has a very small network."""
    if bench.tiny and name == "metasup":
        options |= TINY_METASUP
    return DETECTORS[name](**options)


def evaluated(bench, streams, learner, detector=None, **options):
    """Calls `evaluate` and records each seed's scores. By default, runs are kept in the store."""
    summary = evaluate(streams, learner, detector, **{"folder": bench.store.root} | options)
    bench.record(**describe_runs(summary), settings=options)
    return summary


def describe_runs(summary):
    """Returns the stream, the method and each seed's scores from a result of `evaluate`."""
    described = {key: summary.get(key) for key in ("stream", "recipe", "learner", "detector")}
    runs = [
        {key: value for key, value in run.items() if isinstance(value, int | float)}
        | {key: run[key] for key in ("seconds", "chosen") if key in run}
        for run in summary["runs"]
    ]
    return described | {"runs": runs}


def cell(summary, key, scale=1, digits=3):
    """Formats a score's mean over the seeds, with half its 95% interval."""
    mean, interval = summary["mean"][key], summary["interval"][key]
    return f"{scale * mean:.{digits}f} ± {scale * interval:.{digits}f}"
