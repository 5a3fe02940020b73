"""Builds every recipe with `dvc repro` from a mirror of samples, then probes each feature set.

    python benchmarks/recipes.py PROJECT --mirror DIR [--streams NAME...] [--concept-model ID]

The probe is logistic regression with fixed settings, fitted on the training split.
Exits with 1 if its AUC on a set of `pmnist` or `s-modal` is not clearly above chance.
"""

import argparse
import subprocess
import sys
from pathlib import Path

import numpy as np
from ruamel.yaml import YAML
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from stream_store import Store

CLEARLY_ABOVE_CHANCE = 0.6
MAP_ROWS = 5000  # of 16,384 features each


def build(project, mirror, streams, concept_model):
    if not (project / "dvc.yaml").exists():
        subprocess.run(["stream-store", "init", project], check=True)
    yaml = YAML(typ="safe")
    params = yaml.load(project / "params.yaml")
    for section, entries in yaml.load(Path(__file__).with_name("samples.yaml")).items():
        for name, settings in entries.items():
            params[section][name] = params[section].get(name, {}) | settings
    if concept_model:
        params["concepts"]["clip"]["model"] = concept_model
    streams = streams or list(params["recipes"])
    params |= {"streams": streams, "mirror": str(mirror.resolve()), "report": False}
    yaml.dump(params, project / "params.yaml")
    subprocess.run(["dvc", "repro"], cwd=project, check=True, stdout=sys.stderr)
    return streams


def flat(split):
    x, y = split.arrays()
    return (x[:MAP_ROWS].reshape(-1, x[0].size), y[:MAP_ROWS]) if x.ndim == 4 else (x, y)


def probe(features):
    """Accuracy, the commonest class's share, and one-vs-rest AUC."""
    model = make_pipeline(StandardScaler(), LogisticRegression(C=0.01, max_iter=300))
    model.fit(*flat(features.train))
    x, y = flat(features.test)
    scores = model.predict_proba(x)
    aucs = [roc_auc_score(y == c, scores[:, i]) for i, c in enumerate(model.classes_) if c in y]
    return model.score(x, y), np.bincount(y).max() / len(y), np.mean(aucs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("project", type=Path)
    parser.add_argument("--mirror", type=Path, required=True)
    parser.add_argument("--streams", nargs="+", help="only these recipes")
    parser.add_argument("--concept-model", help="replaces the one in samples.yaml")
    arguments = parser.parse_args()
    streams = build(arguments.project, arguments.mirror, arguments.streams, arguments.concept_model)
    store = Store(arguments.project / "data")

    print("| Stream | Tasks | Classes | Task-free batches of 64 |\n" + "| --- " * 4 + "|")
    for stream in map(store.stream, streams):
        batches = sum(1 for _ in stream.batches(64))
        print(f"| {stream.name} | {len(stream)} | {stream.num_classes} | {batches:,} |")

    print("\n| Feature set | Train | Test | Accuracy | Commonest class | AUC |")
    print("| --- " * 6 + "|")
    checked = [store.stream(name) for name in ("pmnist", "s-modal") if name in streams]
    weak, required = [], {task.dataset for stream in checked for task in stream}
    for name in store:
        features = store[name]
        accuracy, commonest, auc = probe(features)
        sizes = f"{len(features.train):,} | {len(features.test):,}"
        print(f"| {name} | {sizes} | {accuracy:.3f} | {commonest:.3f} | {auc:.3f} |", flush=True)
        weak += [name] if name in required and auc < CLEARLY_ABOVE_CHANCE else []
    sys.exit(f"Not clearly above chance: {', '.join(weak)}" if weak else 0)


if __name__ == "__main__":
    main()
