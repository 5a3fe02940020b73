"""Runs the `concepts` stage on DomainNet's 345 class names, and compares with the published table.

python benchmarks/concepts.py [--model sentence-transformers/all-MiniLM-L6-v2 ...]
"""

import csv

import numpy as np
from harness import Parser
from projects import create_project, reproduce, write_params
from sklearn.metrics import adjusted_rand_score

from stream_store import Store

# Internal: without DomainNet itself, this file is the only list of its class names.
from stream_store.prepare.concepts import PUBLISHED


def agreement(bench):
    models, seeds = bench.arguments.model, range(bench.pick(5, tiny=1))
    if models is None:
        from random_models import save_tiny_model

        models = [save_tiny_model("minilm", bench.folder)]
    with PUBLISHED.open() as file:
        published = {line["class"]: line["concept"] for line in csv.DictReader(file)}

    methods = {f"k-means on `{model}`": {"method": "kmeans", "model": model} for model in models}
    methods["Random"] = {"method": "random"}
    tables = {
        f"method{number}-{seed}": {"features": ["names"], "seed": seed, **options}
        for number, options in enumerate(methods.values())
        for seed in seeds
    }
    plain = {"features": ["names"], "permutations": 0, "rotations": 0}
    recipes = {name: plain | {"concepts": name} for name in tables}
    project = bench.folder / "project"
    create_project(bench, project)
    store = Store(project / "data")
    rows = np.zeros((len(published), 1)), np.arange(len(published))  # Only the names matter.
    store.add("names", rows, rows, class_names=list(published))
    params = {"streams": list(recipes), "recipes": recipes, "concepts": tables}
    if bench.tiny:
        params["report"] = False
    write_params(project, params)
    reproduce(bench, project)

    bench.header("Mapping", "Adjusted Rand index, seed 0", f"Seeds 0-{seeds[-1]}")
    for number, title in enumerate(methods):
        labels = [store.stream(f"method{number}-{seed}")[0].train.labels() for seed in seeds]
        scores = [adjusted_rand_score(list(published.values()), each) for each in labels]
        bench.record(mapping=title, adjusted_rand_index=scores)
        bench.row(title, f"{scores[0]:.3f}", f"{min(scores):.3f} to {max(scores):.3f}")


def main(argv=None):
    parser = Parser(__file__, __doc__, [agreement])
    parser.add_sized("--model", ["openai/clip-vit-base-patch32"], tiny=None, type=str, nargs="+")
    parser.run(argv)


if __name__ == "__main__":
    main()
