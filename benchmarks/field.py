"""Runs the standard class-incremental benchmarks on whole datasets, beside published scores.

    python benchmarks/field.py PROJECT --mirror DIR [--authors KLDA] [PART...]

The mirror has banking77/, clinc150/, cifar100/ and klda_splits/{banking,hwu}/{train,test}.csv.
`build` makes the features with `dvc repro`, and every learner runs through the command.
`speed` needs a clone of SalehMomeni/KLDA. It exits with 1 if a target is missed.
"""

import json
import runpy
import warnings
from pathlib import Path

import numpy as np
from archives import write_tiny_mirror
from harness import Parser, one_blas_thread, one_torch_thread, timed
from learner_runs import describe_runs
from projects import create_project, merge_params, read_yaml, reproduce, run_command, write_params
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from stream_store import Store, learners

# Each stream has its title, and the accuracies of cosine `ncm`, `klda` and five `klda` members. The
# second accuracy is from the authors' code, and the others are from their paper.
PUBLISHED = {
    "klda-banking": ("Banking77", 71.10, 92.60, 93.03),
    "klda-hwu": ("HWU64", 73.33, 88.29, 89.78),
}
# Each set has the rows of each class, the number of draws and the accuracy of MTEB's probe.
PROBES = {"banking77-minilm": (8, 10, 80.04), "cifar100-dino": (16, 5, 77.02)}
STREAMS = ["banking77-inc11", "clinc150-inc10", "cifar100-b0-inc10", "cifar100-si-blurry"]
OTHER_CIFAR_STREAMS = ["cifar100-few-shot", "cifar100-domains", "cifar100-probe"]
TINY_STREAMS = ["banking77-inc11", "banking77-si-blurry"]
ROUTED = ("routed", "isolated-head")  # routing.py scores these learners.
METHODS = {name: ["--learner", name] for name in learners.NAMES if name not in ROUTED} | {
    "meta-sampling": ["--learner", "meta-sampling", "--detector", "z"],
    "ncm, cosine": ["--learner", "ncm", "-L", "distance=cosine"],
    "ranpac, as published": [
        *("--learner", "ranpac", "-L", "projections=10000"),
        *("-L", "ridge=per-task", "-L", "bias=false"),
    ],
}
# Anytime accuracy takes 50 tests, and these need from seconds to minutes for each.
SLOW_TO_TEST = ("class-vae", "cn-dpm", "fecam", "klda", "joint", "ranpac, as published")


def run(bench, stream, *flags):
    """Runs one learner through the command, records each seed's scores, and returns the results."""
    printed = run_command(bench, "run", stream, *flags, "--json", cwd=bench.arguments.project)
    summary = json.loads(printed)
    bench.record(**describe_runs(summary), flags=flags)
    return summary


def build(bench):
    """Builds the feature sets and streams."""
    project, mirror = bench.arguments.project, bench.arguments.mirror
    create_project(bench, project)
    params, changes = (
        read_yaml(project / "params.yaml"),
        read_yaml(Path(__file__).with_suffix(".yaml")),
    )
    for settings in changes["datasets"].values():
        if "path" in settings:
            settings["path"] = str((mirror / settings["path"]).resolve())
    merge_params(params, changes)
    if bench.tiny:
        shrink(bench, params)
    streams = [*PUBLISHED, *bench.arguments.streams]
    if "cifar100-b0-inc10" in streams:
        streams += OTHER_CIFAR_STREAMS
    write_params(project, params | {"streams": streams, "mirror": str(mirror), "report": False})
    bench.record(streams=streams, seconds=timed(reproduce, bench, project)[0])


def shrink(bench, params):
    """Changes the parameters to suit the tiny mirror and a tiny model."""
    from random_models import save_tiny_model

    model, recipes = save_tiny_model("minilm", bench.folder), params["recipes"]
    params["encoders"] |= {"bart": f"st:{model}", "minilm": {"model": model}}
    params["datasets"]["banking77"] = {"unofficial": True}
    params["workers"] = 0
    recipes["banking77-si-blurry"] = recipes["cifar100-si-blurry"] | {
        "features": ["banking77-minilm"],
        "layers": None,
    }
    for name in PUBLISHED:
        recipes[name]["increments"] = 3


def published(bench):
    """Compares `ncm` and `klda` with the KLDA paper, on its authors' splits."""
    once = ["--test-every", "0"]
    klda = ["--learner", "klda", "-L", "sigma=0.0001", *once]
    if bench.tiny:
        klda += ["-L", "projections=16"]
    bench.header("Data", "Method", "Ours", "Reference")
    for stream, (title, cosine, kernel, ensemble) in PUBLISHED.items():
        cases = [
            ("Cosine `ncm`", [*METHODS["ncm, cosine"], *once], cosine, 0.3),
            ("`klda`, the mean of three seeds", [*klda, "--seeds", "0-2"], kernel, 0.7),
            ("`klda` with five members, one seed", [*klda, "-L", "members=5"], ensemble, None),
        ]
        found = [100 * run(bench, stream, *flags)["mean"]["accuracy"] for _, flags, _, _ in cases]
        for accuracy, (method, _, wanted, margin) in zip(found, cases, strict=True):
            bench.row(title, method, f"{accuracy:.2f}", f"{wanted:.2f}")
            if margin:
                ends = wanted - margin, wanted + margin
                bench.target(f"{stream}, {method}, {wanted}", accuracy, "between", ends)
        bench.name_values(**{stream: found[1]})


def speed(bench):
    """Times `klda` and its authors' code on one thread, from arrays in memory to predictions."""
    import torch

    features = Store(bench.arguments.project / "data")["klda-banking-bart"]
    (x, y), (test, truth) = features.train.arrays(), features.test.arrays()
    width, classes, projections = x.shape[1], int(y.max()) + 1, bench.pick(5000, tiny=16)

    def ours():
        learner = learners.KLDA(
            shape=(width,), num_classes=classes, projections=projections, sigma=1e-4
        )
        for label in range(classes):
            learner.learn(x[y == label], y[y == label])
        return learner.predict(test).argmax(1)

    def theirs():
        ensemble = runpy.run_path(str(bench.arguments.authors / "KLDA.py"))["KLDA_E"]
        model = ensemble(classes, width, projections, 1e-4, 1, 0, torch.device("cpu"))
        for label in range(classes):
            model.batch_update(torch.from_numpy(x[y == label]), label)
        model.fit()
        return np.array([model.predict(each) for each in torch.from_numpy(test)])

    learners.KLDA  # noqa: B018 (This imports the class, so that the import is not timed.)
    seconds = {ours: [], theirs: []}
    with one_torch_thread(), one_blas_thread():
        for method in bench.pick((ours, theirs, ours), tiny=(ours,)):
            elapsed, predictions = timed(method)
            accuracy = 100 * (predictions == truth).mean()
            seconds[method].append(elapsed)
            bench.record(side=method.__name__, seconds=elapsed, accuracy=accuracy)
            print(f"{method.__name__}: {elapsed:.1f} s, {accuracy:.2f}%", flush=True)
    if bench.tiny:
        bench.skip("the authors' KLDA", "It needs a clone of their repository.")
        return
    ratio = np.mean(seconds[theirs]) / np.mean(seconds[ours])
    bench.name_values(our_seconds=np.mean(seconds[ours]), their_seconds=np.mean(seconds[theirs]))
    bench.target("klda over the authors' code, 10 times", ratio, ">=", 10, f"{ratio:.1f}")


def probes(bench):
    """Fits MTEB's probe: logistic regression of at most 100 iterations, on a few rows a class."""
    warnings.simplefilter("ignore", ConvergenceWarning)
    store, random = Store(bench.arguments.project / "data"), np.random.default_rng(0)
    for name, (shots, draws, wanted) in PROBES.items():
        if name not in store:
            bench.skip(f"the probe of {name}", "The set is not built.")
            continue
        (x, y), scores = store[name].train.arrays(), []
        for _ in range(bench.pick(draws, tiny=1)):
            rows = [random.choice(np.flatnonzero(y == c), shots, False) for c in np.unique(y)]
            probe = LogisticRegression(max_iter=100).fit(x[np.ravel(rows)], y[np.ravel(rows)])
            scores.append(100 * probe.score(*store[name].test.arrays()))
        bench.record(features=name, shots=shots, accuracy=scores)
        bench.name_values(**{name: np.mean(scores)})
        text = f"{np.mean(scores):.2f}, from {min(scores):.2f} to {max(scores):.2f}"
        ends = wanted - 1.5, wanted + 1.5
        bench.target(f"{name}, {shots} shots, {wanted}", np.mean(scores), "between", ends, text)


def scores_of(bench, stream, method):
    """Returns the last accuracy, and the incremental accuracy or Si-Blurry's anytime accuracy."""
    blurry = "blurry" in stream
    flags = [] if blurry and method not in SLOW_TO_TEST else ["--test-every", "0"]
    mean = run(bench, stream, *METHODS[method], *flags)["mean"]
    return mean["accuracy"], mean["anytime_accuracy" if blurry else "incremental_accuracy"]


def table(bench):
    """Scores every learner on every stream."""
    streams, last = bench.arguments.streams, {}
    bench.header("Learner", *(f"`{name}`" for name in streams))
    for method in bench.pick(METHODS, tiny=("ncm", "joint", "isolated")):
        scores = [scores_of(bench, stream, method) for stream in streams]
        last[method] = np.array([100 * final for final, _ in scores])
        cells = [f"{100 * a:.1f}" + (f" ({100 * b:.1f})" if b else "") for a, b in scores]
        learner, comma, variant = method.partition(",")
        bench.row(f"`{learner}`{comma}{variant}", *cells)
    joint = last.pop("joint")
    del last["isolated"]  # This learner is given each test row's task.
    bench.row(
        "The best minus `joint`", *(f"{gap:+.1f}" for gap in np.max([*last.values()], 0) - joint)
    )


def main(argv=None):
    parts = [build, published, speed, probes, table]
    parser = Parser(__file__, __doc__, parts, {"project": "The folder in which to build."})
    parser.add_input("--mirror", "The folder that holds the datasets.", ["build"])
    parser.add_input("--authors", "A clone of SalehMomeni/KLDA.", ["speed"])
    text = "The streams to build and to run."
    parser.add_sized("--streams", STREAMS, tiny=TINY_STREAMS, type=str, nargs="+", help=text)

    def set_up(bench):
        if not bench.tiny:
            return
        if not set(bench.arguments.streams) <= set(TINY_STREAMS):
            parser.error(f"--tiny has data only for {' and '.join(TINY_STREAMS)}.")
        write_tiny_mirror(bench)
        bench.arguments.project = bench.folder / "project"
        if bench.arguments.parts[0] != "build":  # No earlier run has built the temporary project.
            bench.arguments.parts.insert(0, "build")

    parser.run(argv, set_up)


if __name__ == "__main__":
    main()
