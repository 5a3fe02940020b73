"""`compare`, and scoring with thousands of classes, on generated rows. Linux only.

    python benchmarks/comparing.py [PART...]

Exits with 1 if a target is missed.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time

import numpy as np
from scale import in_new_process
from tables import add_blobs, finish, target
from threadpoolctl import threadpool_limits

from stream_store import Store, compare, evaluate, learners

PEAK = """
import sys
from stream_store import Store, evaluate
stream = Store(sys.argv[1]).stream("many", increments=int(sys.argv[2]), class_order=1993)
evaluate(stream, "ncm", test_every=0)
print(next(int(line.split()[1]) for line in open("/proc/self/status") if "VmHWM" in line) / 1000)
"""
BUSY = "import time; t = time.time(); sum(i * i for i in range(40_000_000)); print(time.time() - t)"


def timed(work, *arguments, **options):
    started = time.perf_counter()
    found = work(*arguments, **options)
    return time.perf_counter() - started, found


def jobs(store):
    """Whole commands, with their imports."""
    add_blobs(store, "rows", 20, train=1000, test=100, width=768, spread=6)
    command = ["stream-store", "compare", "rows", "--root", store.root, "--set", "increments=4"]
    command += [f"--learner={name}" for name in ("sgd", "er", "der++", "cls-er")]
    command += ["--seeds", "0-9", "--fresh", "--json"]
    seconds, scores = {}, {}
    for count in (1, 2):
        seconds[count], printed = timed(subprocess.check_output, [*command, f"--jobs={count}"])
        runs = [run for each in json.loads(printed)["results"] for run in each["runs"]]
        scores[count] = [run | {"seconds": None} for run in runs]
    ratio = seconds[1] / seconds[2]
    busy = sum(sum(run["seconds"].values()) for run in runs) / 2
    print(f"with two at once, each process is learning or predicting for {busy:.0f} s")
    text = f"{ratio:.2f} ({seconds[1]:.0f} s and {seconds[2]:.0f} s)"
    target(f"{len(runs)} jobs, two at once over one, 1.7 times", text, ratio >= 1.7)
    target("equal scores", scores[1] == scores[2], scores[1] == scores[2])
    # Two cores of a shared machine may be less than twice one.
    pair = [subprocess.Popen([sys.executable, "-c", BUSY], stdout=subprocess.PIPE) for _ in "ab"]
    together = np.mean([float(each.communicate()[0]) for each in pair])
    print(f"two plain Python loops at once over one: {2 * in_new_process(BUSY) / together:.2f}")


def grid(store):
    """The choice and the run that follows it, over a run with one value."""
    add_blobs(store, "grid", 100, train=500, test=100, width=768, spread=6)
    stream = store.stream("grid", class_order=1993, increments=10)
    for name, option in (("slda", "shrinkage"), ("ranpac", "ridge")):
        ten = {"learner": name, "grid": {option: np.logspace(-5, -0.5, 10).tolist()}}
        rounds = [[timed(compare, stream, m, test_every=0)[0] for m in (name, ten)] for _ in "abc"]
        one, many = np.median(rounds, axis=0)
        text = f"{many / one:.2f} ({many:.1f} s and {one:.1f} s)"
        target(f"{name}, 10 values of {option} over one, 2 times", text, many / one <= 2)


def scoring(store):
    """All of a run that is not loading, learning or predicting counts as scoring."""
    add_blobs(store, "imagenet", 1000, train=5, test=50, width=768, spread=3)
    stream = store.stream("imagenet", permutations=0, rotations=0, online=True)
    ratios = []
    for _ in range(3):
        total, results = timed(evaluate, stream, "ncm")
        seconds = results["mean"]["seconds"]
        ratios.append((total - sum(seconds.values())) / seconds["predicting"])
    text = f"{np.median(ratios):.2f} (predicting takes {seconds['predicting']:.1f} s)"
    target("scoring 50,000 by 1,000, over predicting, 1", text, np.median(ratios) <= 1)


def memory(store):
    add_blobs(store, "many", 10_000, train=5, test=5, width=128, spread=1)
    for increments in (10_000, 1000):
        peak = in_new_process(PEAK, store.root, increments)
        name = f"peak memory at 10,000 classes, {increments:,} a task, 1,000 MB"
        target(name, f"{peak:.0f} MB", peak < 1000)


def one_class(store):
    """A test of the seen classes after each task is what incremental accuracy means."""

    class Counted(learners.NCM):
        rows = 0

        def predict(self, x):
            Counted.rows += len(x)
            return super().predict(x)

    for classes in (100, 1000):
        add_blobs(store, f"c{classes}", classes, train=20, test=5, width=768, spread=3)
        stream, Counted.rows = store.stream(f"c{classes}", increments=1, class_order=1993), 0
        total, results = timed(evaluate, stream, Counted, test_every=0)
        # The seen rows after each task, and the next task's; all rows at each of 50 checkpoints.
        checkpoints = {point["task"] for point in results["runs"][0]["curve"]}
        needed = 5 * sum(classes if t in checkpoints else t + 2 for t in range(classes))
        predicting = results["mean"]["seconds"]["predicting"]
        print(f"{classes} classes: {total:.1f} s, of which predicting {predicting:.1f} s")
        text = f"{Counted.rows:,} of {needed:,}"
        target(f"{classes} classes, rows predicted of those needed", text, Counted.rows <= needed)


def main():
    parts = {part.__name__: part for part in (jobs, grid, scoring, memory, one_class)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    learners.SLDA  # noqa: B018 (loads scipy's BLAS, so that the limit covers it)
    with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
        for name in parser.parse_args().parts or parts:
            parts[name](Store(folder))
    finish()


if __name__ == "__main__":
    main()
