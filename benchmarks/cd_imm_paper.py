"""Reproduces the CD-IMM paper's results, on the store that recipes.py builds from samples.

    python benchmarks/cd_imm_paper.py PROJECT/data [PART ...]

Options are chosen on a fifth of the training rows, under a seed that no reported run has.
Finished runs are kept in the store, so a second call only prints.
"""

import functools
import itertools
from collections import Counter

import numpy as np
from learner_runs import TUNING_SEED, cell, evaluated, run_on_store, save_picture, seeded
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse

from stream_store import learners

STREAMS = ("moons", "omniglot-alphabets", "cifar100-superclasses")
TITLES = dict(zip(STREAMS, ("Moons", "Omniglot", "CIFAR-100"), strict=True))
# These are the final accuracies in the paper's Table 1, in the order of `STREAMS`.
PUBLISHED = {
    "slda": ("88.31", "41.74", "41.52"),
    "class-vae": ("82.54", "14.70", "23.22"),
    "cn-dpm": ("86.79", "26.60", "18.53"),
    "cd-imm": ("100.00", "77.48", "41.60"),
}
PAPER_LEARNERS = {
    "slda": learners.SLDA,
    "class-vae": learners.ClassVAE,
    "cn-dpm": learners.CNDPM,
    "cd-imm": learners.CDIMM,
}
GRIDS = {
    "ncm": {},
    "slda": {"shrinkage": [1e-4, 0.01, 0.1, 0.5]},
    "ranpac": {"ridge": [1e-4, 0.01, 1]},
    "class-vae": {"learning_rate": [0.0003, 0.003]},
    "cn-dpm": {"learning_rate": [0.0003, 0.003], "log_concentration": [0, 30]},
    "cd-imm": {"scale": [0.1, 1, 3], "mean_precision": [0.1, 1]},
}
TINY_VAE = {"passes": [1], "hidden": [4], "samples": [1]}
TINY_GRIDS = {
    "slda": {"shrinkage": [0.01, 0.1]},
    "class-vae": TINY_VAE,
    "cn-dpm": TINY_VAE | {"sleep_steps": [1]},
    "cd-imm": {"truncation": [4], "passes": [1]},
}
TINY_SETS = {"moons-raw": {"rows": 64, "shape": (2,)}, "omniglot-convnet": {"rows": 64}}
TINY_RECIPES = {
    name: {"features": [features], "group_by": "domain", "experiences": 2}
    for name, features in zip(STREAMS, [*TINY_SETS, "omniglot-convnet"], strict=True)
}


def grids(bench):
    return bench.pick(GRIDS, tiny=TINY_GRIDS)


@functools.cache
def tuned(bench, name, learner):
    """Returns the point of a learner's grid that has the best validation accuracy."""
    stream = bench.store.stream(name, TUNING_SEED, validation=0.2, online=True)
    grid = dict(grids(bench)[learner])
    if name == "moons" and learner in ("class-vae", "cn-dpm"):
        grid["passes"] = [1]  # One pass is enough, because each task has 20,000 rows.
    choices = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]

    def score(options):
        settings = {"whole_tasks": True, "checkpoints": 1, "split": "validation"}
        summary = evaluated(bench, stream, learner, learner_options=options, **settings)
        return summary["mean"]["accuracy"]

    return choices[0] if len(choices) == 1 else max(choices, key=score)


def reported(bench, name, learner, **settings):
    """Runs a tuned learner on the reported seeds, giving it one whole task at a time."""
    options = tuned(bench, name, learner)
    streams = seeded(bench, name, 5, online=True)
    return evaluated(bench, streams, learner, learner_options=options, whole_tasks=True, **settings)


def chosen(summary):
    return ", ".join(f"{k}={v}" for k, v in summary["learner"]["options"].items())


def table_1(bench):
    """Scores every learner on every stream."""
    bench.header("Data", "Learner", "Final", "Paper", "Average", "Domain", "Options")
    final = {}
    for index, name in enumerate(STREAMS):
        for learner in bench.pick(GRIDS, tiny=["slda", "cd-imm"]):
            summary = reported(bench, name, learner)
            keys = ("accuracy", "average_accuracy", "domain_accuracy")
            cells = [cell(summary, k, 100, 2) if k in summary["mean"] else "" for k in keys]
            cells.insert(1, PUBLISHED[learner][index] if learner in PUBLISHED else "")
            bench.row(TITLES[name], f"`{learner}`", *cells, chosen(summary))
            final[name.partition("-")[0], learner] = 100 * summary["mean"]["accuracy"]
    bench.name_values(omniglot=final["omniglot", "cd-imm"])
    for name, learner, lowest, highest in [
        ("moons", "slda", 87.8, 88.8),
        ("moons", "cd-imm", 99.9, 100),
        ("omniglot", "cd-imm", 80, 100),
        ("cifar100", "cd-imm", final["cifar100", "slda"], 100),
    ]:
        value = final[name, learner]
        bench.target(f"{learner} on {name}", value, "between", (lowest, highest), f"{value:.2f}")


def online(bench):
    """Scores CD-IMM in batches of 64, with no task boundaries and the default options."""
    bench.header("Data", "Final accuracy", "Domain accuracy")
    found = {}
    for name in STREAMS:
        found[name] = evaluated(bench, seeded(bench, name, 5, online=True), "cd-imm", checkpoints=1)
        bench.row(
            TITLES[name],
            *(cell(found[name], key, 100, 2) for key in ("accuracy", "domain_accuracy")),
        )
    omniglot = 100 * found["omniglot-alphabets"]["mean"]["accuracy"]
    bench.target("cd-imm online on Omniglot", omniglot, ">=", 80, f"{omniglot:.2f}")


def trained(bench, name, learner):
    """Returns a tuned learner that has learnt each task of a stream as one batch."""
    stream, options = bench.store.stream(name), tuned(bench, name, learner)
    if learner != "slda":  # SLDA has no such option, because batches do not affect it.
        options = options | {"whole_tasks": True}
    model = PAPER_LEARNERS[learner](shape=stream.shape, num_classes=stream.num_classes, **options)
    for task in stream:
        model.learn(*next(task.train.batches(len(task.train))))
    return model


def figure_4(bench):
    """Draws each learner's decision boundary on Moons, and the components of CD-IMM."""
    figure = Figure((10, 2.1), layout="constrained")
    x, y = bench.store["moons-raw"].test.arrays()
    width, height = bench.pick((240, 150), tiny=(8, 5))
    grid = np.meshgrid(np.linspace(-1.4, 2.4, width), np.linspace(-0.9, 1.4, height))
    for axes, learner in zip(figure.subplots(1, 4), PAPER_LEARNERS, strict=True):
        model = trained(bench, "moons", learner)
        side = model.predict(np.stack(grid, -1).reshape(-1, 2)).argmax(1).reshape(grid[0].shape)
        bench.record(
            learner=learner, class_shares_of_the_grid=np.bincount(side.ravel()) / side.size
        )
        axes.contourf(*grid, side, [-0.5, 0.5, 1.5], colors=["#cfe2f3", "#fde3c8"])
        axes.scatter(*x[::15].T, 1, np.where(y[::15], "C1", "C0"))
        for label in (0, 1) if learner == "cd-imm" else ():
            for _, mean, covariance in zip(*model.mixture(label), strict=True):
                variances, directions = np.linalg.eigh(covariance)
                angle = np.degrees(np.arctan2(*directions[::-1, 0]))
                axes.add_patch(Ellipse(mean, *4 * variances**0.5, angle=angle, fill=False, lw=0.5))
        axes.set(title=learner, xticks=[], yticks=[], aspect="equal")
    save_picture(bench, figure, "moons.png")


def figure_5(bench):
    """Draws the final accuracy on each domain against the time at which it was learnt."""
    figure = Figure((10, 3), layout="constrained")
    for axes, name in zip(figure.subplots(1, 2), STREAMS[1:], strict=True):
        for learner in bench.pick(PAPER_LEARNERS, tiny=["slda"]):
            runs = reported(bench, name, learner)["runs"]
            scores = np.array([[task["accuracy"] for task in run["tasks"]] for run in runs])
            mean, spread = scores.mean(0), scores.std(0, ddof=1)
            axes.plot(mean, ".-", label=learner)
            axes.fill_between(range(len(mean)), mean - spread, mean + spread, alpha=0.2)
        axes.set(title=name, xlabel="Experience with the domain", ylabel="Final accuracy")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right", frameon=False)
    save_picture(bench, figure, "accuracy-by-time.png")


def figure_6(bench):
    """Times training and testing. It never uses stored runs."""
    figure, seconds = Figure((10, 2), layout="constrained"), {}
    for learner in grids(bench):
        runs = reported(bench, STREAMS[2], learner, folder=None, checkpoints=1)["runs"]
        seconds[learner] = [[r["seconds"][k] for k in ("learning", "predicting")] for r in runs]
    bench.header("Learner", "Training, s", "Testing, s", "Both, over slda's")
    for learner, own in seconds.items():
        ratio = np.sum(own) / np.sum(seconds["slda"])
        bench.row(learner, *(f"{each:.2f}" for each in np.mean(own, 0)), f"{ratio:.1f}")
    bench.name_values(over_slda=np.sum(seconds["cd-imm"]) / np.sum(seconds["slda"]))
    by_phase = np.transpose(list(seconds.values()))
    for axes, title, own in zip(
        figure.subplots(1, 2), ("Training", "Testing"), by_phase, strict=True
    ):
        axes.barh(list(seconds), own.mean(0), xerr=own.std(0, ddof=1))
        axes.set(xlabel=f"{title}, seconds")
    save_picture(bench, figure, "times.png")


def figure_7(bench):
    """Draws which component gets each character, for the best and the worst alphabet.

    It counts only the rows whose component holds mostly that alphabet.
    """
    cells = reported(bench, STREAMS[1], "cd-imm")["runs"][0]["domain_confusion"]
    features, by_class, owner = bench.store["omniglot-convnet"], Counter(), {}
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
    save_picture(bench, figure, "domains.png")


def main(argv=None):
    parts = [table_1, online, figure_4, figure_5, figure_6, figure_7]
    run_on_store(__file__, __doc__, parts, argv, TINY_SETS, TINY_RECIPES)


if __name__ == "__main__":
    main()
