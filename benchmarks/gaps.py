"""Measures learning-gaps and sets them, on the store that recipes.py builds from samples.

python benchmarks/gaps.py PROJECT/data [PART ...]
"""

import itertools
import re
from collections import defaultdict
from dataclasses import replace

import numpy as np
import torch
from matplotlib.figure import Figure
from sklearn.metrics import roc_auc_score
from tables import header, main, row, seeded, target

from stream_store import StreamStoreError, detectors, measure_gaps
from stream_store.analysis.gaps import Prober
from stream_store.evaluation.recordings import dummy_streams, record_each
from stream_store.experiments.heuristics import replayed_f1
from stream_store.streams.transforms.rotation import Rotation

SETS = ("mnist-pixels", "pacs-photo-vit", "pacs-sketch-vit", "imdb-gpt2", "amazon-gpt2")
ANGLES = range(0, 35, 5)
LEVELS = (0.98, 0.97, 0.95, 0.9, 0.8, 0.7, 0.6, 0.5)


def table_7(store, _):
    """ResMLP learns one plain set, and is tested on each set under each transform."""
    found = defaultdict(list)
    for stream in seeded(store, "s-modal", permutations=0, rotations=0):
        prober = Prober(stream, "resmlp")
        permuted = {t.dataset: t for t in store.stream("s-modal", stream.seed, rotations=0)}
        for task in stream:
            tester = prober.trained(task)
            found[0, "Permutation"].append(tester(permuted[task.dataset]))
            for other, angle in itertools.product(stream, ANGLES):
                kind = "In-modal" if other.modality == task.modality else "Cross-modal"
                kind = "Distribution" if other == task else kind
                if angle or other != task:
                    found[angle, kind].append(tester(rotated(other, angle)))
    kinds = ("Permutation", "Cross-modal", "In-modal", "Distribution")
    header("Degrees", *kinds)
    for angle in ANGLES:
        row(angle, *(f"{np.mean(v):.2f}" if (v := found[angle, k]) else "" for k in kinds))


def rotated(task, angle):
    return replace(task, test=task.test.with_transform(Rotation(angle)))


def torch_probe(task, rows=20_000):
    """It shares no code with the calibration, and has other rows where there are enough."""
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
    try:
        store.stream(name, seed, transfer=1)
    except StreamStoreError as error:
        return map(float, re.search(r"range is ([\d.]+) to ([\d.]+)", str(error)).groups())
    return 0.0, 1.0


def control(store, _):
    header("Features", "Reachable", "Mean error", "Worst", "Own AUC moves", "ResMLP's mean error")
    for name in SETS:
        errors, others, moves, ends = [], [], [], []
        for seed in range(3):
            ends.append(list(reachable(store, name, seed)))
            wanted = np.linspace(*ends[-1], 9)[1:-1]
            stream = store.stream(name, seed, transfer=wanted)
            probes = list(map(torch_probe, stream))
            errors += [p(t) - w for p, t, w in zip(probes, stream[1:], wanted, strict=False)]
            moves.append(np.ptp([probe(task) for probe, task in zip(probes, stream, strict=True)]))
            tasks = measure_gaps(stream, "resmlp")["tasks"][1:]
            others += [task["transfer"] - w for task, w in zip(tasks, wanted, strict=True)]
        mean, worst, moved = np.mean(np.abs(errors)), np.max(np.abs(errors)), max(moves)
        span = "{:.2f} to {:.3f}".format(*np.mean(ends, 0))
        row(
            name,
            span,
            f"{mean:.3f}",
            f"{worst:.3f}",
            f"{moved:.4f}",
            f"{np.abs(others).mean():.3f}",
        )
        target(f"set transfer on {name}", f"{mean:.3f}", mean <= 0.03 and moved < 0.01)


def curve(store, pictures):
    """What the paper's rotation and a turn do to transfer."""
    figure = Figure((8, 2.6), layout="constrained")
    for axes, name in zip(figure.subplots(1, 2, sharey=True), SETS[::2], strict=False):
        stream = store.stream(name, permutations=0, rotations=0)
        tester = Prober(stream, "linear").trained(stream[0])
        turned = [tester(store.stream(name, angles=[angle])[1]) for angle in range(0, 125, 5)]
        axes.plot(range(0, 125, 5), turned, ".-", label="Turn")
        grid = [tester(rotated(stream[0], angle)) for angle in range(0, 45, 5)]
        axes.plot(range(0, 45, 5), grid, ".-", label="The Stream paper's grid rotation")
        axes.axhline(0.5, color="0.7", lw=0.8, zorder=0)
        axes.set(title=name, xlabel="Degrees", ylabel="Forward transfer, AUC")
        axes.label_outer()
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    figure.savefig(pictures / "turns.png", dpi=110)


def detection(store, pictures):
    """Each detector without a threshold is tuned once, on dummy streams with gaps of all sizes."""
    kinds = {name: detectors.REGISTRY.load(name) for name in detectors.BUILT_IN}
    names = {name for kind in kinds.values() for name in kind().statistics}
    source = "mnist3k-pixels"

    def recorded(streams):
        return record_each(streams, sorted(names), 64, "cpu", store.root)

    mixed = store.stream(source, transfer_range=[min(LEVELS), max(LEVELS)], tasks=21)
    dummies = recorded(dummy_streams(mixed))
    tests = [recorded(seeded(store, source, transfer=[level] * 10)) for level in LEVELS]
    figure = Figure((8, 3.2), layout="constrained")
    axes = figure.subplots()
    header("Detector", *LEVELS)
    for name, kind in kinds.items():
        detector = kind() if kind().ready else kind().fit(dummies)
        scores = [replayed_f1(detector, each) for each in tests]
        row(name, *(f"{score:.2f}" for score in scores))
        axes.plot(LEVELS, scores, ".-", label=name)
    axes.set(xlabel="Forward transfer asked for (the gap grows to the right)", ylabel="F1")
    axes.invert_xaxis()
    figure.legend(loc="outside right", frameon=False)
    figure.savefig(pictures / "detection-by-gap.png", dpi=110)


if __name__ == "__main__":
    parts = [table_7, control, curve, detection]
    main(__doc__, {part.__name__.replace("_", "-"): part for part in parts})
