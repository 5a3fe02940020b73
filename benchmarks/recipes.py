"""Builds every recipe with `dvc repro` from a mirror of samples, then probes each feature set.

    python benchmarks/recipes.py PROJECT --mirror DIR [--streams NAME...] [--concept-model ID]

The probe is logistic regression with fixed settings, fitted on the training split.
It exits with 1 if its AUC on a set of `pmnist` or `s-modal` is not clearly above chance.
"""

from pathlib import Path

import numpy as np
from harness import Parser
from projects import create_project, merge_params, read_yaml, reproduce, write_params
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from stream_store import Store

CLEARLY_ABOVE_CHANCE = 0.6
MAP_ROWS = 5000  # The probe uses only this many maps, because each has 16,384 features.


def build(bench, project):
    """Runs the pipeline on the samples, and returns the names of the streams that it built."""
    arguments = bench.arguments
    create_project(bench, project)
    params = read_yaml(project / "params.yaml")
    merge_params(params, read_yaml(Path(__file__).with_name("samples.yaml")))
    if bench.tiny:  # The digits that come with scikit-learn stand in for MNIST.
        params["datasets"]["mnist"] = {"source": "digits", "limit": 50}
        params["workers"] = 0
    if arguments.concept_model:
        params["concepts"]["clip"]["model"] = arguments.concept_model
    streams = arguments.streams or bench.pick(list(params["recipes"]), tiny=["pmnist"])
    mirror = arguments.mirror or bench.folder
    write_params(project, params | {"streams": streams, "mirror": str(mirror), "report": False})
    reproduce(bench, project)
    return streams


def flat(split):
    """Returns a split's rows as vectors, with their labels."""
    x, y = split.arrays()
    return (x[:MAP_ROWS].reshape(-1, x[0].size), y[:MAP_ROWS]) if x.ndim == 4 else (x, y)


def probe(features):
    """Returns the probe's accuracy, the commonest class's share, and the one-vs-rest AUC."""
    model = make_pipeline(StandardScaler(), LogisticRegression(C=0.01, max_iter=300))
    model.fit(*flat(features.train))
    x, y = flat(features.test)
    scores = model.predict_proba(x)
    aucs = [roc_auc_score(y == c, scores[:, i]) for i, c in enumerate(model.classes_) if c in y]
    return model.score(x, y), np.bincount(y).max() / len(y), np.mean(aucs)


def tables(bench):
    project = bench.arguments.project or bench.folder / "project"
    streams, store = build(bench, project), Store(project / "data")

    bench.header("Stream", "Tasks", "Classes", "Task-free batches of 64", name="streams")
    for stream in map(store.stream, streams):
        batches = sum(1 for _ in stream.batches(64))
        bench.record(
            stream=stream.name, tasks=len(stream), classes=stream.num_classes, batches=batches
        )
        bench.row(stream.name, len(stream), stream.num_classes, f"{batches:,}")

    bench.header(
        "Feature set", "Train", "Test", "Accuracy", "Commonest class", "AUC", name="probes"
    )
    checked = [store.stream(name) for name in ("pmnist", "s-modal") if name in streams]
    required = {task.dataset for stream in checked for task in stream}
    for name in store:
        features = store[name]
        accuracy, commonest, auc = probe(features)
        sizes = {"train": len(features.train), "test": len(features.test)}
        bench.record(features=name, **sizes, accuracy=accuracy, commonest_class=commonest, auc=auc)
        scores = (f"{score:.2f}" for score in (accuracy, commonest, auc))
        bench.row(f"`{name}`", *(f"{size:,}" for size in sizes.values()), *scores)
        if name in required:
            bench.target(f"AUC clearly above chance on {name}", auc, ">=", CLEARLY_ABOVE_CHANCE)


def main(argv=None):
    parser = Parser(__file__, __doc__, [tables], {"project": "The folder in which to build."})
    parser.add_input("--mirror", "The folder that holds the samples.")
    parser.add_argument("--streams", nargs="+", help="Build only these recipes.")
    parser.add_argument("--concept-model", help="A substitute for the model in samples.yaml.")

    def refuse_real_streams(bench):
        if bench.tiny and bench.arguments.streams:
            parser.error("--tiny has data only for its own stream, so it takes no --streams.")

    parser.run(argv, refuse_real_streams)


if __name__ == "__main__":
    main()
