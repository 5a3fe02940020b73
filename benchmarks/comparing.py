"""Times `compare`, and scoring with thousands of classes, on generated rows.

    python benchmarks/comparing.py [PART...]

It needs Linux, and exits with 1 if a target is missed.
"""

import json
import subprocess
import sys

import numpy as np
from generated_features import add_blobs
from harness import Parser, in_new_process, one_blas_thread, timed
from learner_runs import describe_runs
from projects import run_command

from stream_store import Store, compare, evaluate, learners

PEAK = """
import sys
from stream_store import Store, evaluate
stream = Store(sys.argv[1]).stream("many", increments=int(sys.argv[2]), class_order=1993)
evaluate(stream, "ncm", test_every=0)
print(next(int(line.split()[1]) for line in open("/proc/self/status") if "VmHWM" in line) / 1000)
"""
BUSY = """
import sys, time
started = time.time()
sum(i * i for i in range(int(sys.argv[1])))
print(time.time() - started)
"""


def store_with_blobs(bench, name, classes, train, test, spread, width=768):
    """Returns a store that has a new set. In a tiny run, the set is narrow and has few rows."""
    store = Store(bench.folder / "data")
    if bench.tiny:
        train, test, width = min(train, 10), min(test, 5), 8
    add_blobs(store, name, classes, train, test, width, spread)
    return store


def jobs(bench):
    """Times whole commands, including their imports, with one job at a time and with two."""
    store = store_with_blobs(bench, "rows", 20, train=1000, test=100, spread=6)
    # A tiny run uses a learner without torch, which every worker would take seconds to import.
    names = bench.pick(("sgd", "er", "der++", "cls-er"), tiny=("ncm",))
    command = ["compare", "rows", "--root", store.root, "--set", "increments=4"]
    command += [f"--learner={name}" for name in names]
    command += ["--seeds", bench.pick("0-9", tiny="0-1"), "--fresh", "--json"]
    ratios, shares, scores = [], [], []
    for _ in range(bench.arguments.rounds):
        seconds, gains = {}, [gain_of_plain_loops(bench)]
        for count in (1, 2):
            seconds[count], printed = timed(run_command, bench, *command, f"--jobs={count}")
            results = json.loads(printed)["results"]
            runs = [run for each in results for run in each["runs"]]
            busy = sum(sum(run["seconds"].values()) for run in runs)
            methods = [*map(describe_runs, results)]
            bench.record(jobs=count, seconds=seconds[count], busy_seconds=busy, methods=methods)
            print(f"--jobs {count}: {seconds[count]:.1f} s; the runs add up to {busy:.1f} s")
            scores.append([run | {"seconds": None} for run in runs])
            gains.append(gain_of_plain_loops(bench))
        ratio, gain = seconds[1] / seconds[2], np.median(gains)
        bench.record(ratio=ratio, gains_of_plain_loops=gains)
        print(f"two jobs at once over one: {ratio:.2f}; two plain loops over one: {gain:.2f}")
        ratios.append(ratio)
        shares.append(ratio / gain)
    share = np.median(shares)
    bench.name_values(jobs_speed_up=np.median(ratios), jobs_share=share)
    name = f"{len(runs)} jobs, the gain of --jobs 2 as a share of that of two plain loops, 0.9"
    bench.target(name, share, ">=", 0.9, f"{share:.2f}")
    equal = all(each == scores[0] for each in scores)
    bench.target("equal scores", equal, "==", True, str(equal))


def gain_of_plain_loops(bench):
    """Returns the speed of two Python loops at once over one. A shared machine gives under 2."""
    steps = str(bench.pick(40_000_000, tiny=10_000))
    loop = [sys.executable, "-c", BUSY, steps]
    pair = [subprocess.Popen(loop, stdout=subprocess.PIPE) for _ in range(2)]
    together = [float(process.communicate()[0]) for process in pair]
    return 2 * in_new_process(BUSY, steps) / np.mean(together)


def grid(bench):
    """Times a grid search and the run of its choice, beside a run with one value."""
    store = store_with_blobs(bench, "grid", bench.pick(100, tiny=20), train=500, test=100, spread=6)
    stream = store.stream("grid", class_order=1993, increments=10)
    for name, option in (("slda", "shrinkage"), ("ranpac", "ridge")):
        single = {"learner": name}
        if bench.tiny and name == "ranpac":
            single["learner_options"] = {"projections": 16}
        search = single | {"grid": {option: np.logspace(-5, -0.5, 10).tolist()}}
        rounds = [
            [timed(compare, stream, [method], test_every=0)[0] for method in (single, search)]
            for _ in range(bench.pick(3, tiny=1))
        ]
        one, many = np.transpose(rounds)
        bench.record(learner=name, one_value_seconds=one, ten_values_seconds=many)
        one, many = np.median(one), np.median(many)
        bench.name_values(**{f"{name}_grid": many / one})
        text = f"{many / one:.2f} ({many:.1f} s and {one:.1f} s)"
        bench.target(f"{name}, 10 values of {option} over one, 2 times", many / one, "<=", 2, text)


def scoring(bench):
    """Times scoring, which is all of a run that is not loading, learning or predicting."""
    classes = bench.pick(1000, tiny=10)
    store = store_with_blobs(bench, "imagenet", classes, train=5, test=50, spread=3)
    stream = store.stream("imagenet", permutations=0, rotations=0, online=True)
    ratios = []
    for _ in range(bench.pick(3, tiny=1)):
        total, results = timed(evaluate, stream, "ncm")
        seconds = results["mean"]["seconds"]
        bench.record(total_seconds=total, seconds=seconds)
        ratios.append((total - sum(seconds.values())) / seconds["predicting"])
    bench.name_values(scoring=np.median(ratios))
    name = f"scoring {len(store['imagenet'].test):,} by {classes:,}, over predicting, 1"
    text = f"{np.median(ratios):.2f} (predicting takes {seconds['predicting']:.1f} s)"
    bench.target(name, np.median(ratios), "<=", 1, text)


def memory(bench):
    """Measures the peak memory of a run with many classes."""
    classes = bench.pick(10_000, tiny=10)
    store = store_with_blobs(bench, "many", classes, train=5, test=5, spread=1, width=128)
    for increments in bench.pick((10_000, 1000), tiny=(5,)):
        peak = in_new_process(PEAK, store.root, increments)
        bench.record(classes=classes, increments=increments, peak_megabytes=peak)
        bench.name_values(**{f"peak_{increments}": peak})
        name = f"peak memory at {classes:,} classes, {increments:,} a task, 1,000 MB"
        bench.target(name, peak, "<", 1000, f"{peak:.0f} MB")


def one_class(bench):
    """Counts the predictions of a run that has one class in each task."""

    class Counted(learners.NCM):
        rows = 0

        def predict(self, x):
            Counted.rows += len(x)
            return super().predict(x)

    for classes in bench.pick((100, 1000), tiny=(5,)):
        store = store_with_blobs(bench, f"c{classes}", classes, train=20, test=5, spread=3)
        stream, Counted.rows = store.stream(f"c{classes}", increments=1, class_order=1993), 0
        total, results = timed(evaluate, stream, Counted, test_every=0)
        # After each task, a run tests the seen classes and the next task's class. At each of its
        # 50 checkpoints, it tests all classes.
        checkpoints = {point["task"] for point in results["runs"][0]["curve"]}
        needed = 5 * sum(classes if t in checkpoints else t + 2 for t in range(classes))
        seconds = results["mean"]["seconds"]
        bench.record(classes=classes, total_seconds=total, seconds=seconds, rows=Counted.rows)
        print(
            f"{classes} classes: {total:.1f} s, of which predicting {seconds['predicting']:.1f} s"
        )
        bench.name_values(**{f"seconds_{classes}": total})
        name = f"{classes} classes, rows predicted of those needed"
        bench.target(name, Counted.rows, "<=", needed, f"{Counted.rows:,} of {needed:,}")


def main(argv=None):
    with one_blas_thread():
        parser = Parser(__file__, __doc__, [jobs, grid, scoring, memory, one_class])
        parser.add_sized("--rounds", 3, tiny=1)
        parser.run(argv)


if __name__ == "__main__":
    main()
