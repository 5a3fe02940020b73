"""The field's benchmarks on whole datasets, beside published figures.

    python benchmarks/field.py PROJECT --mirror DIR [--authors KLDA] [PART...]

The mirror has banking77/, clinc150/, cifar100/ and klda_splits/{banking,hwu}/{train,test}.csv.
`build` makes the features with `dvc repro`, and every learner runs through the command.
`speed` needs a clone of SalehMomeni/KLDA. Exits with 1 if a target is missed.
"""

import argparse
import json
import runpy
import subprocess
import sys
import time
import warnings
from pathlib import Path

import numpy as np
from ruamel.yaml import YAML
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from tables import finish, header, row, target
from threadpoolctl import threadpool_limits

from stream_store import Store, learners

PUBLISHED = {"klda-banking": (71.10, 92.60), "klda-hwu": (73.33, 88.29)}  # cosine ncm, klda
PROBES = {"banking77-minilm": (8, 10, 80.04), "cifar100-dino": (16, 5, 77.02)}  # shots, draws
STREAMS = ["banking77-inc11", "clinc150-inc10", "cifar100-b0-inc10", "cifar100-si-blurry"]
ROUTED = ("routed", "isolated-head")  # routing.py has these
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


def run(arguments, stream, *flags):
    command = ["stream-store", "run", stream, *flags, "--json"]
    return json.loads(subprocess.check_output(command, cwd=arguments.project))


def build(arguments):
    project, mirror, yaml = arguments.project, arguments.mirror.resolve(), YAML(typ="safe")
    if not (project / "dvc.yaml").exists():
        subprocess.run(["stream-store", "init", project], check=True)
    params = yaml.load(project / "params.yaml")
    for section, entries in yaml.load(Path(__file__).with_suffix(".yaml")).items():
        for name, settings in entries.items():
            if "path" in settings:
                settings["path"] = str((mirror / settings["path"]).resolve())
            known = params[section].get(name)
            params[section][name] = known | settings if isinstance(known, dict) else settings
    streams = [*PUBLISHED, *arguments.streams]
    params |= {"streams": streams, "mirror": str(mirror), "report": False}
    yaml.dump(params, project / "params.yaml")
    subprocess.run(["dvc", "repro"], cwd=project, check=True, stdout=sys.stderr)


def published(arguments):
    once = ["--test-every", "0"]
    klda = ["--learner", "klda", "-L", "sigma=0.0001", *once]
    for stream, (cosine, kernel) in PUBLISHED.items():
        found = 100 * run(arguments, stream, *METHODS["ncm, cosine"], *once)["mean"]["accuracy"]
        target(f"{stream}, cosine ncm, {cosine}", f"{found:.2f}", abs(found - cosine) <= 0.3)
        seeds = [
            100 * r["accuracy"] for r in run(arguments, stream, *klda, "--seeds", "0-2")["runs"]
        ]
        text = f"{np.mean(seeds):.2f}, from {np.round(seeds, 2)}"
        target(f"{stream}, klda, {kernel}", text, abs(np.mean(seeds) - kernel) <= 0.7)
        found = 100 * run(arguments, stream, *klda, "-L", "members=5")["mean"]["accuracy"]
        print(f"{stream}, klda, five members: {found:.2f}", flush=True)


def speed(arguments):
    """From arrays in memory to predictions, each as its own interface has it, on one thread."""
    import torch

    torch.set_num_threads(1)
    features = Store(arguments.project / "data")["klda-banking-bart"]
    (x, y), (test, truth) = features.train.arrays(), features.test.arrays()

    def ours():
        learner = learners.KLDA(shape=(768,), num_classes=77, sigma=1e-4)
        for label in range(77):
            learner.learn(x[y == label], y[y == label])
        return learner.predict(test).argmax(1)

    def theirs():
        ensemble = runpy.run_path(str(arguments.authors / "KLDA.py"))["KLDA_E"]
        model = ensemble(77, 768, 5000, 1e-4, 1, 0, torch.device("cpu"))
        for label in range(77):
            model.batch_update(torch.from_numpy(x[y == label]), label)
        model.fit()
        return np.array([model.predict(each) for each in torch.from_numpy(test)])

    learners.KLDA  # noqa: B018 (loads scipy's BLAS, so that the limit covers it)
    seconds = {ours: [], theirs: []}
    with threadpool_limits(1):
        for method in (ours, theirs, ours):
            started = time.perf_counter()
            accuracy = 100 * (method() == truth).mean()
            seconds[method].append(time.perf_counter() - started)
            print(f"{method.__name__}: {seconds[method][-1]:.1f} s, {accuracy:.2f}%", flush=True)
    ratio = np.mean(seconds[theirs]) / np.mean(seconds[ours])
    target("klda over the authors' code, 10 times", f"{ratio:.1f}", ratio >= 10)


def probes(arguments):
    """MTEB's: logistic regression of at most 100 iterations, on a few rows a class."""
    warnings.simplefilter("ignore", ConvergenceWarning)
    store, random = Store(arguments.project / "data"), np.random.default_rng(0)
    for name, (shots, draws, wanted) in PROBES.items():
        if name not in store:
            print(f"{name} is not built, so it has no probe.")
            continue
        (x, y), scores = store[name].train.arrays(), []
        for _ in range(draws):
            rows = [random.choice(np.flatnonzero(y == c), shots, False) for c in np.unique(y)]
            probe = LogisticRegression(max_iter=100).fit(x[np.ravel(rows)], y[np.ravel(rows)])
            scores.append(100 * probe.score(*store[name].test.arrays()))
        text = f"{np.mean(scores):.2f}, from {min(scores):.2f} to {max(scores):.2f}"
        target(f"{name}, {shots} shots, {wanted}", text, abs(np.mean(scores) - wanted) <= 1.5)


def scores_of(arguments, stream, method):
    """Last accuracy, then incremental accuracy or, on Si-Blurry, anytime accuracy."""
    anytime = "blurry" in stream and method not in SLOW_TO_TEST
    flags = [*METHODS[method], *([] if anytime else ["--test-every", "0"])]
    mean = run(arguments, stream, *flags)["mean"]
    return mean["accuracy"], mean[
        "anytime_accuracy" if "blurry" in stream else "incremental_accuracy"
    ]


def table(arguments):
    streams, last = arguments.streams, {}
    header("Learner", *streams)
    for method in METHODS:
        scores = [scores_of(arguments, stream, method) for stream in streams]
        last[method] = np.array([100 * final for final, _ in scores])
        cells = [f"{100 * a:.1f}" + (f" ({100 * b:.1f})" if b else "") for a, b in scores]
        row(f"`{method}`", *cells)
    joint = last.pop("joint")
    del last["isolated"]  # it is told each test row's task
    row("The best, less `joint`", *(f"{gap:+.1f}" for gap in np.max([*last.values()], 0) - joint))


def main():
    parts = {part.__name__: part for part in (build, published, speed, probes, table)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("project", type=Path)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--mirror", type=Path)
    parser.add_argument("--authors", type=Path)
    parser.add_argument("--streams", nargs="+", default=STREAMS, help="to build and to run")
    arguments = parser.parse_intermixed_args()
    chosen = arguments.parts or [*parts]
    for part, flag in (("build", "mirror"), ("speed", "authors")):
        if part in chosen and not getattr(arguments, flag):
            parser.error(f"{part} needs --{flag}")
    for name in chosen:
        parts[name](arguments)
    finish()


if __name__ == "__main__":
    main()
