"""The CD-IMM paper's results, on the store that recipes.py builds from samples.

    python benchmarks/cd_imm_paper.py PROJECT/data [PART ...]

Options are chosen on a fifth of the training rows, under a seed that no reported run has.
Finished runs are kept in the store, so a second call only prints.
"""

import itertools
from collections import Counter

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse
from tables import cell, header, main, row, seeded, target

from stream_store import evaluate, learners
from stream_store._util import methods

STREAMS = ("moons", "omniglot-alphabets", "cifar100-superclasses")
PAPERS = ("slda", "class-vae", "cn-dpm", "cd-imm")
TUNING_SEED = 100
GRIDS = {
    "ncm": {},
    "slda": {"shrinkage": [1e-4, 0.01, 0.1, 0.5]},
    "ranpac": {"ridge": [1e-4, 0.01, 1]},
    "class-vae": {"learning_rate": [0.0003, 0.003]},
    "cn-dpm": {"learning_rate": [0.0003, 0.003], "log_concentration": [0, 30]},
    "cd-imm": {"scale": [0.1, 1, 3], "mean_precision": [0.1, 1]},
}


def tuned(store, name, learner):
    stream = store.stream(name, TUNING_SEED, validation=0.2, online=True)
    grid = dict(GRIDS[learner])
    if name == "moons" and learner in ("class-vae", "cn-dpm"):
        grid["passes"] = [1]  # of 20,000 rows each
    choices = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]

    def score(options):
        settings = {"whole_tasks": True, "checkpoints": 1, "split": "validation"}
        found = evaluate(stream, learner, learner_options=options, folder=store.root, **settings)
        return found["mean"]["accuracy"]

    return max(choices, key=score)


def reported(store, name, learner, **settings):
    options = tuned(store, name, learner)
    streams = seeded(store, name, 5, online=True)
    settings = {"folder": store.root, "whole_tasks": True} | settings
    return evaluate(streams, learner, learner_options=options, **settings)


def chosen(summary):
    return ", ".join(f"{k}={v}" for k, v in summary["learner"]["options"].items())


def table_1(store, _):
    header("Stream", "Learner", "Final accuracy", "Average", "Domain accuracy", "Options")
    final = {}
    for name in STREAMS:
        for learner in GRIDS:
            summary = reported(store, name, learner)
            keys = ("accuracy", "average_accuracy", "domain_accuracy")
            cells = [cell(summary, k, 100, 2) if k in summary["mean"] else "" for k in keys]
            row(name, learner, *cells, chosen(summary))
            final[name[:5], learner] = 100 * summary["mean"]["accuracy"]
    for name, learner, lowest, highest in [
        ("moons", "slda", 87.8, 88.8),
        ("moons", "cd-imm", 99.9, 100),
        ("omnig", "cd-imm", 80, 100),
        ("cifar", "cd-imm", final["cifar", "slda"], 100),
    ]:
        value = final[name, learner]
        target(f"{learner} on {name}", f"{value:.2f}", lowest <= value <= highest)


def online(store, _):
    """In batches of 64, with no boundaries and the default options."""
    header("Stream", "Final accuracy", "Domain accuracy")
    found = {}
    for name in STREAMS:
        streams = seeded(store, name, 5, online=True)
        found[name] = evaluate(streams, "cd-imm", folder=store.root, checkpoints=1)
        row(name, *(cell(found[name], key, 100, 2) for key in ("accuracy", "domain_accuracy")))
    omniglot = 100 * found["omniglot-alphabets"]["mean"]["accuracy"]
    target("cd-imm online on Omniglot", f"{omniglot:.2f}", omniglot >= 80)


def trained(store, name, learner):
    stream = store.stream(name)
    facts = {"shape": stream.shape, "num_classes": stream.num_classes, "whole_tasks": True}
    kind = learners.REGISTRY.load(learner)
    model = methods.build(kind, tuned(store, name, learner), facts)
    for task in stream:
        model.learn(*next(task.train.batches(len(task.train))))
    return model


def figure_4(store, pictures):
    figure = Figure((10, 2.1), layout="constrained")
    x, y = store["moons-raw"].test.arrays()
    grid = np.meshgrid(np.linspace(-1.4, 2.4, 240), np.linspace(-0.9, 1.4, 150))
    for axes, learner in zip(figure.subplots(1, 4), PAPERS, strict=True):
        model = trained(store, "moons", learner)
        side = model.predict(np.stack(grid, -1).reshape(-1, 2)).argmax(1).reshape(grid[0].shape)
        axes.contourf(*grid, side, [-0.5, 0.5, 1.5], colors=["#cfe2f3", "#fde3c8"])
        axes.scatter(*x[::15].T, 1, np.where(y[::15], "C1", "C0"))
        for label in (0, 1) if learner == "cd-imm" else ():
            for _, mean, covariance in zip(*model.mixture(label), strict=True):
                variances, directions = np.linalg.eigh(covariance)
                angle = np.degrees(np.arctan2(*directions[::-1, 0]))
                axes.add_patch(Ellipse(mean, *4 * variances**0.5, angle=angle, fill=False, lw=0.5))
        axes.set(title=learner, xticks=[], yticks=[], aspect="equal")
    figure.savefig(pictures / "moons.png", dpi=110)


def figure_5(store, pictures):
    figure = Figure((10, 3), layout="constrained")
    for axes, name in zip(figure.subplots(1, 2), STREAMS[1:], strict=True):
        for learner in PAPERS:
            runs = reported(store, name, learner)["runs"]
            scores = np.array([[task["accuracy"] for task in run["tasks"]] for run in runs])
            mean, spread = scores.mean(0), scores.std(0, ddof=1)
            axes.plot(mean, ".-", label=learner)
            axes.fill_between(range(len(mean)), mean - spread, mean + spread, alpha=0.2)
        axes.set(title=name, xlabel="Experience with the domain", ylabel="Final accuracy")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right", frameon=False)
    figure.savefig(pictures / "accuracy-by-time.png", dpi=110)


def figure_6(store, pictures):
    """Never from stored runs."""
    figure, seconds = Figure((10, 2), layout="constrained"), {}
    for learner in GRIDS:
        runs = reported(store, STREAMS[2], learner, folder=None, checkpoints=1)["runs"]
        seconds[learner] = [[r["seconds"][k] for k in ("learning", "predicting")] for r in runs]
    header("Learner", "Training, s", "Testing, s", "Both, over slda's")
    for learner, own in seconds.items():
        ratio = np.sum(own) / np.sum(seconds["slda"])
        row(learner, *(f"{each:.2f}" for each in np.mean(own, 0)), f"{ratio:.1f}")
    by_phase = np.transpose(list(seconds.values()))
    for axes, title, own in zip(
        figure.subplots(1, 2), ("Training", "Testing"), by_phase, strict=True
    ):
        axes.barh(list(seconds), own.mean(0), xerr=own.std(0, ddof=1))
        axes.set(xlabel=f"{title}, seconds")
    figure.savefig(pictures / "times.png", dpi=110)


def figure_7(store, pictures):
    """Of the best and the worst alphabet: rows whose component is mostly that alphabet's."""
    cells = reported(store, STREAMS[1], "cd-imm")["runs"][0]["domain_confusion"]
    features, by_class, owner = store["omniglot-convnet"], Counter(), {}
    for _, label, _, component, rows in cells:
        by_class[component, label] += rows
    for (component, label), _ in by_class.most_common():
        owner.setdefault(component, label)
    matrices = {}
    for label in features.class_names:
        own = [each[2:] for each in cells if each[1] == label == owner[each[3]]]
        domains, components, rows = np.transpose(own)
        places = [np.unique(each, return_inverse=True)[1] for each in (domains, components)]
        matrix = np.zeros([each.max() + 1 for each in places])
        matrix[tuple(places)] = rows
        matrices[label] = matrix[:, np.argsort(matrix.argmax(0), kind="stable")]
    sizes = np.bincount(features.test.labels())
    ranked = sorted(matrices, key=lambda label: matrices[label].sum() / sizes[label])
    figure = Figure((10, 3.6), layout="constrained")
    for axes, label in zip(figure.subplots(1, 2), (ranked[-1], ranked[0]), strict=True):
        image = axes.imshow(matrices[label], "Blues", vmin=0, vmax=5)
        axes.set(title=features.class_names[label], xlabel="Component", ylabel="Character")
    figure.colorbar(image, label="Test drawings")
    figure.savefig(pictures / "domains.png", dpi=110)


if __name__ == "__main__":
    parts = [table_1, online, figure_4, figure_5, figure_6, figure_7]
    main(__doc__, {part.__name__.replace("_", "-"): part for part in parts})
