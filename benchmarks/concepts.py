"""Runs the `concepts` stage on DomainNet's 345 class names, and compares with the published table.

python benchmarks/concepts.py [--model sentence-transformers/all-MiniLM-L6-v2]
"""

import argparse
import csv
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from ruamel.yaml import YAML
from sklearn.metrics import adjusted_rand_score

from stream_store import Store
from stream_store.prepare.concepts import CLIP, PUBLISHED

SEEDS = range(5)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=CLIP)
    model = parser.parse_args().model
    with PUBLISHED.open() as file:
        published = {row["class"]: row["concept"] for row in csv.DictReader(file)}

    methods = {"kmeans": {"model": model}, "random": {}}
    tables = {
        f"{method}-{seed}": {"features": ["names"], "method": method, "seed": seed, **options}
        for method, options in methods.items()
        for seed in SEEDS
    }
    plain = {"features": ["names"], "permutations": 0, "rotations": 0}
    recipes = {name: plain | {"concepts": name} for name in tables}
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["stream-store", "init", folder], check=True, stdout=sys.stderr)
        store = Store(Path(folder, "data"))
        rows = np.zeros((len(published), 1)), np.arange(len(published))  # only the names matter
        store.add("names", rows, rows, class_names=list(published))
        params = {"streams": list(recipes), "recipes": recipes, "concepts": tables}
        YAML(typ="safe").dump(params, Path(folder, "params.yaml"))
        subprocess.run(["dvc", "repro"], cwd=folder, check=True, stdout=sys.stderr)

        print("| Mapping | Adjusted Rand index, seed 0 | Seeds 0-4 |\n| --- | --- | --- |")
        for method in methods:
            labels = [store.stream(f"{method}-{seed}")[0].train.arrays()[1] for seed in SEEDS]
            scores = [adjusted_rand_score(list(published.values()), each) for each in labels]
            title = f"k-means on {model}" if method == "kmeans" else method
            print(f"| {title} | {scores[0]:.3f} | {min(scores):.3f} to {max(scores):.3f} |")


if __name__ == "__main__":
    main()
