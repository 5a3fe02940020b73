"""Measures learning-gaps and sets them, on the store that recipes.py builds from samples.

python benchmarks/gaps.py PROJECT/data [PART ...]
"""

import itertools
from collections import defaultdict
from dataclasses import replace

import numpy as np
import torch
from internals import replayed_f1_scores
from learner_runs import (
    DETECTORS,
    dummy_streams,
    make_detector,
    recordings,
    run_on_store,
    save_picture,
    seeded,
)
from matplotlib.figure import Figure
from sklearn.metrics import roc_auc_score

from stream_store import measure_gaps

# Internal: `measure_gaps` tests a probe only on the next task, and these tables need any task.
from stream_store.analysis.gaps import Prober
from stream_store.streams.calibration import UnreachableTransfer

# Internal: a stream draws its grid rotations at random, and these tables need chosen angles.
from stream_store.streams.transforms.rotation import Rotation

SETS = ("mnist-pixels", "pacs-photo-vit", "pacs-sketch-vit", "imdb-gpt2", "amazon-gpt2")
ANGLES = range(0, 35, 5)
# This is the Stream paper's Table 7. Each kind of change has an AUC for each angle, or None.
PUBLISHED = {
    "Permutation": (0.50, *[None] * 6),
    "Cross-modal": (0.51, 0.49, 0.49, 0.49, 0.49, 0.50, 0.50),
    "In-modal": (0.76, 0.56, 0.52, 0.50, 0.50, 0.49, 0.52),
    "Distribution": (None, 0.57, 0.51, 0.50, 0.48, 0.47, 0.48),
}
LEVELS = (0.98, 0.97, 0.95, 0.9, 0.8, 0.7, 0.6, 0.5)
TINY_SETS = {name: {} for name in SETS[::2]} | {"mnist3k-pixels": {"rows": 384}}
TINY_RECIPES = {"s-modal": {"features": [SETS[0]], "permutations": 1}}


def table_7(bench):
    """Trains ResMLP on one plain set, and tests it on each set under each transform."""
    found = defaultdict(list)
    for seed in range(bench.pick(3, tiny=1)):
        stream = bench.store.stream("s-modal", seed, permutations=0, rotations=0)
        prober = Prober(stream, "resmlp")
        permuted = {t.dataset: t for t in bench.store.stream("s-modal", seed, rotations=0)}
        for task in stream:
            tester = prober.train(task)
            found[0, "Permutation"].append(tester(permuted[task.dataset]))
            for other, angle in itertools.product(stream, ANGLES):
                kind = "In-modal" if other.modality == task.modality else "Cross-modal"
                kind = "Distribution" if other == task else kind
                if angle or other != task:
                    found[angle, kind].append(tester(rotated(other, angle)))
    for (angle, kind), scores in found.items():
        bench.record(degrees=angle, kind=kind, auc=scores)
    bench.header("Degrees", *PUBLISHED)
    for index, angle in enumerate(ANGLES):
        pairs = ((found[angle, kind], published[index]) for kind, published in PUBLISHED.items())
        cells = (f"{np.mean(ours):.2f} ({paper:.2f})" if ours else "" for ours, paper in pairs)
        bench.row(angle, *cells)


def rotated(task, angle):
    """Returns a task whose test rows are under the Stream paper's grid rotation."""
    return replace(task, test=task.test.with_transform(Rotation(angle)))


def torch_probe(task, rows=20_000):
    """Trains a linear probe on a task, and returns a function that gives its AUC on any task.

    It shares no code with the calibration, and uses other rows if there are enough.
    """
    x, y = map(torch.from_numpy, next(task.train.batches(rows, epoch=7)))
    classes, y = y.unique(return_inverse=True)
    mean = x.mean(0)
    scale = (x - mean).std()
    x, layer = (x - mean) / scale, torch.nn.Linear(x.shape[1], len(classes))
    torch.nn.init.zeros_(layer.weight)
    optimiser = torch.optim.LBFGS(layer.parameters(), max_iter=150, line_search_fn="strong_wolfe")

    def loss():
        optimiser.zero_grad()
        penalty = 50 * layer.weight.square().sum() / len(y)
        (total := torch.nn.functional.cross_entropy(layer(x), y) + penalty).backward()
        return total

    optimiser.step(loss)

    @torch.no_grad()
    def tester(other):
        x, y = other.test.arrays()
        shares = layer((torch.from_numpy(x) - mean) / scale).double().softmax(1)
        return roc_auc_score(y, shares, multi_class="ovo", labels=classes)

    return tester


def reachable(store, name, seed):
    """Returns the lowest and highest transfer that can be set."""
    try:
        store.stream(name, seed, transfer=1)
    except UnreachableTransfer as error:
        return error.reachable
    return 0.0, 1.0


def control(bench):
    """Compares the transfer that was asked for with what two independent probes find."""
    bench.header(
        "Features", "Reachable", "Mean error", "Worst error", "Change in own AUC", "ResMLP's error"
    )
    for name in bench.pick(SETS, tiny=SETS[:1]):
        errors, others, moves, ends = [], [], [], []
        for seed in range(bench.pick(3, tiny=1)):
            ends.append(list(reachable(bench.store, name, seed)))
            wanted = np.linspace(*ends[-1], bench.pick(9, tiny=3))[1:-1]
            stream = bench.store.stream(name, seed, transfer=wanted)
            probes = list(map(torch_probe, stream))
            errors += [p(t) - w for p, t, w in zip(probes, stream[1:], wanted, strict=False)]
            moves.append(np.ptp([probe(task) for probe, task in zip(probes, stream, strict=True)]))
            tasks = measure_gaps(stream, bench.pick("resmlp", tiny="linear"))["tasks"][1:]
            others += [task["transfer"] - w for task, w in zip(tasks, wanted, strict=True)]
        bench.record(
            features=name, reachable=ends, errors=errors, own_auc_moves=moves, resmlp_errors=others
        )
        mean, worst, moved = np.mean(np.abs(errors)), np.max(np.abs(errors)), max(moves)
        span = "{:.2f} to {:.3f}".format(*np.mean(ends, 0))
        bench.row(
            f"`{name}`",
            span,
            f"{mean:.3f}",
            f"{worst:.3f}",
            f"{moved:.4f}",
            f"{np.abs(others).mean():.3f}",
        )
        bench.target(f"set transfer on {name}", mean, "<=", 0.03, f"{mean:.3f}")
        bench.target(f"the change in a task's own AUC on {name}", moved, "<", 0.01)


def curve(bench):
    """Draws forward transfer against the angle, for a turn and for the paper's grid rotation."""
    store, step = bench.store, bench.pick(5, tiny=40)
    turn_angles, grid_angles = list(range(0, 125, step)), list(range(0, 45, step))
    figure = Figure((8, 2.6), layout="constrained")
    for axes, name in zip(figure.subplots(1, 2, sharey=True), SETS[::2], strict=False):
        stream = store.stream(name, permutations=0, rotations=0)
        tester = Prober(stream, "linear").train(stream[0])
        turned = [tester(store.stream(name, angles=[angle])[1]) for angle in turn_angles]
        axes.plot(turn_angles, turned, ".-", label="Turn")
        grid = [tester(rotated(stream[0], angle)) for angle in grid_angles]
        axes.plot(grid_angles, grid, ".-", label="The Stream paper's grid rotation")
        bench.record(features=name, transform="turn", degrees=turn_angles, auc=turned)
        bench.record(features=name, transform="grid rotation", degrees=grid_angles, auc=grid)
        axes.axhline(0.5, color="0.7", lw=0.8, zorder=0)
        axes.set(title=name, xlabel="Degrees", ylabel="Forward transfer, AUC")
        axes.label_outer()
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    save_picture(bench, figure, "turns.png")


def detection(bench):
    """Scores detectors at each size of gap. They are tuned once, on gaps of all sizes."""
    detectors = {name: make_detector(bench, name) for name in DETECTORS}
    names = sorted({name for detector in detectors.values() for name in detector.statistics})
    source, levels = "mnist3k-pixels", bench.pick(LEVELS, tiny=(0.9, 0.7))
    options = bench.pick({}, tiny={"online": True})
    span, tasks = [min(levels), max(levels)], bench.pick(21, tiny=3)
    mixed = bench.store.stream(source, transfer_range=span, tasks=tasks, **options)
    dummies = recordings(bench, dummy_streams(bench, mixed), *names)
    tests = []
    for level in levels:
        streams = seeded(bench, source, transfer=[level] * bench.pick(10, tiny=1), **options)
        tests.append(recordings(bench, streams, *names))
    figure = Figure((8, 3.2), layout="constrained")
    axes = figure.subplots()
    bench.header("Detector", *levels)
    for name, detector in detectors.items():
        if not detector.ready:
            detector.fit(dummies)
        by_seed = [replayed_f1_scores(detector, each) for each in tests]
        bench.record(detector=name, transfer=levels, f1=by_seed)
        scores = np.mean(by_seed, axis=1)
        bench.row(f"`{name}`", *(f"{score:.2f}" for score in scores))
        axes.plot(levels, scores, ".-", label=name)
    axes.set(xlabel="Forward transfer asked for (the gap grows to the right)", ylabel="F1")
    axes.invert_xaxis()
    figure.legend(loc="outside right", frameon=False)
    save_picture(bench, figure, "detection-by-gap.png")


def main(argv=None):
    parts = [table_7, control, curve, detection]
    run_on_store(__file__, __doc__, parts, argv, TINY_SETS, TINY_RECIPES)


if __name__ == "__main__":
    main()
