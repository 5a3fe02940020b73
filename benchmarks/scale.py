"""Measures the loader on long streams and large stores of random features.

    python benchmarks/scale.py [--gigabytes 8.2]

It needs Linux, and exits with 1 if a target is missed.
"""

import itertools
import json
import os
import time
from pathlib import Path

import numpy as np
from generated_features import add_noise
from harness import Parser, in_new_process

from stream_store import Store

WIDTH, BATCH = 768, 64

# Each measurement has a process of its own, and includes importing the package.
FIRST_BATCH = """
import sys, time
started = time.perf_counter()
from stream_store import Store
batches = Store(sys.argv[1]).stream([sys.argv[2]], endless=True).batches(64)
if len(sys.argv) > 3:
    import json
    batches.load_state_dict(json.loads(sys.argv[3]))
next(batches)
print(time.perf_counter() - started)
"""
ONE_PASS = """
import json, sys, time
from stream_store import Store
started = time.perf_counter()
task = Store(sys.argv[1]).stream(["large"], rotations=0)[0]
classes = [len(set(y.tolist())) for _, y in task.train.batches(64)]
rate = len(task.train) / (time.perf_counter() - started)
peak = next(int(line.split()[1]) for line in open("/proc/self/status") if "VmHWM" in line)
print(json.dumps([rate, peak / 1000, sum(classes) / len(classes)]))
"""
BY_CLASS = """
import json, sys, time
from stream_store import Store
stream = Store(sys.argv[1]).stream(["mixed"], group_by="class", experiences=10, online=True)
started = time.perf_counter()
batches = {
    "task-wise": (batch for task in stream for batch in task.train.batches(64)),
    "task-free": stream.batches(64),
}[sys.argv[2]]
rate = sum(len(y) for _, y in batches) / (time.perf_counter() - started)
peak = next(int(line.split()[1]) for line in open("/proc/self/status") if "VmHWM" in line)
print(json.dumps([rate, peak / 1000]))
"""


def drop_from_page_cache(folder):
    for path in folder.rglob("c.*"):
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def resident_megabytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6


def report(bench, name, value, text, limit=None, **raw_values):
    """Prints and records one row of the table. `text` is the format of the value and its limit."""
    bench.row(name, text.format(value), text.format(limit) if limit else "")
    bench.record(measure=name, value=value, **raw_values)
    if limit:
        bench.target(name, value, "<=", limit)


def report_pass(bench, name, rate, peak):
    report(bench, f"{name}: memory", peak, "{:,.0f} MB", 1000)
    report(bench, f"{name}: rows per second", rate, "{:,.0f}")


def first_batch(bench, store):
    def measure(name, limit, *arguments):
        rounds = range(bench.pick(5, tiny=1))
        seconds = [in_new_process(FIRST_BATCH, store.root, *arguments) for _ in rounds]
        report(bench, name, np.median(seconds), "{:.2f} s", limit, seconds=seconds)

    sizes = bench.pick({"usual": 100_000, "tenfold": 1_000_000}, tiny={"usual": 640})
    for name, rows in sizes.items():
        add_noise(store, name, rows, WIDTH, sorted_by_class=True)
    for name, rows in sizes.items():
        measure(f"Import, open and read the first batch of {rows:,} rows", 0.5, name)
    state = store.stream(["usual"], endless=True).batches(BATCH).state_dict(1_000_000)
    measure("Import, open and resume at batch 1,000,000", 1, "usual", json.dumps(state))


def long_stream(bench, store):
    """Measures the time of a batch and the memory in each tenth of a stream of many tasks."""
    add_noise(store, "small", 640, WIDTH, sorted_by_class=True)
    tasks = bench.pick(10_000, tiny=10)
    batches = store.stream(["small"], tasks=tasks).batches(BATCH)
    tenth, microseconds, megabytes = len(batches) // 10, [], []
    for _ in range(10):
        started = time.perf_counter()
        count = sum(1 for _ in itertools.islice(batches, tenth))
        microseconds.append(1e6 * (time.perf_counter() - started) / count)
        megabytes.append(resident_megabytes())
    name = f"Time per batch in the last 30% of {tasks:,} tasks ÷ that in the first 30%"
    ratio = sum(microseconds[-3:]) / sum(microseconds[:3])
    report(bench, name, ratio, "{:.2f}", 1.3, microseconds=microseconds)
    name = f"Growth of memory from task {tasks // 10:,} to task {tasks:,}"
    report(bench, name, megabytes[-1] - megabytes[0], "{:z.1f} MB", 5, megabytes=megabytes)


def class_by_class(bench, store):
    rows = bench.pick(1_000_000, tiny=640)
    add_noise(store, "mixed", rows, WIDTH)
    for way in bench.pick(("task-wise", "task-free"), tiny=("task-free",)):
        rate, peak = in_new_process(BY_CLASS, store.root, way)
        report_pass(bench, f"{4 * WIDTH * rows / 1e9:.1g} GB class by class, {way}", rate, peak)


def cold_pass(bench, store):
    gigabytes = bench.arguments.gigabytes
    add_noise(store, "large", int(gigabytes * 1e9 / (4 * WIDTH)), WIDTH, sorted_by_class=True)
    drop_from_page_cache(store["large"].path)
    rate, peak, classes = in_new_process(ONE_PASS, store.root)
    name = f"{gigabytes} GB from a cold cache"
    report_pass(bench, name, rate, peak)
    report(bench, f"{name}: classes in a batch", classes, "{:.2f}")


def table(bench):
    bench.header("Measure", "Value", "Upper limit")
    store = Store(bench.folder / "data")
    for measure in (first_batch, long_stream, class_by_class, cold_pass):
        measure(bench, store)


def main(argv=None):
    parser = Parser(__file__, __doc__, [table])
    parser.add_sized("--gigabytes", 8.2, tiny=0.002)
    parser.run(argv)


if __name__ == "__main__":
    main()
