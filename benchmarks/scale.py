"""The loader on long streams and large stores of random features. Linux only.

    python benchmarks/scale.py [--gigabytes 8.2]

Exits with 1 if a target is missed.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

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


def in_new_process(program, *arguments, python=sys.executable):
    command = [python, "-c", program, *map(str, arguments)]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)


def add_sorted(store, name, rows, mixed=False):
    """Ten classes, one after another: the worst order for a shuffle.

    `mixed` has them take turns: the worst order for a task of one class.
    """
    values = np.random.default_rng(0).random(rows + WIDTH, np.float32)
    x = np.lib.stride_tricks.sliding_window_view(values, WIDTH)[:rows]
    y = np.arange(rows) % 10 if mixed else np.arange(rows) * 10 // rows
    store.add(name, (x, y), (x[:10], np.arange(10)))


def drop_from_page_cache(folder):
    for path in folder.rglob("c.*"):
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def resident_megabytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6


def long_stream(store):
    """Microseconds a batch and memory, for each thousand of 10,000 tasks."""
    batches = store.stream(["small"], tasks=10_000).batches(BATCH)
    tenth = len(batches) // 10
    for _ in range(10):
        started = time.perf_counter()
        count = sum(1 for _ in itertools.islice(batches, tenth))
        yield 1e6 * (time.perf_counter() - started) / count, resident_megabytes()


def measurements(store, gigabytes):
    """(what, value, limit or None)"""
    for name, rows in (("small", 640), ("usual", 100_000), ("tenfold", 1_000_000)):
        add_sorted(store, name, rows)
    for name in ("usual", "tenfold"):
        seconds = np.median([in_new_process(FIRST_BATCH, store.root, name) for _ in range(5)])
        yield f"Import, open and first batch, {len(store[name].train):,} rows (s)", seconds, 0.5
    state = json.dumps(store.stream(["usual"], endless=True).batches(BATCH).state_dict(1_000_000))
    seconds = np.median([in_new_process(FIRST_BATCH, store.root, "usual", state) for _ in range(5)])
    yield "The same, resuming at batch 1,000,000 (s)", seconds, 1

    times, sizes = zip(*long_stream(store), strict=True)
    yield (
        "Time a batch, last over first 3,000 of 10,000 tasks",
        sum(times[-3:]) / sum(times[:3]),
        1.3,
    )
    yield "Memory grown from task 1,000 to 10,000 (MB)", sizes[-1] - sizes[0], 5

    add_sorted(store, "mixed", 1_000_000, mixed=True)
    for way in ("task-wise", "task-free"):
        rate, peak = in_new_process(BY_CLASS, store.root, way)
        yield f"3 GB class by class, {way}: peak resident memory (MB)", peak, 1000
        yield "The same: rows/s", rate, None

    add_sorted(store, "large", int(gigabytes * 1e9 / (4 * WIDTH)))
    drop_from_page_cache(store["large"].path)
    rate, peak, classes = in_new_process(ONE_PASS, store.root)
    yield f"One pass over {gigabytes} GB, cold: peak resident memory (MB)", peak, 1000
    yield "The same: rows/s", rate, None
    yield "The same: classes in a batch, of 10 (uniform: 9.99)", classes, None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=8.2)
    gigabytes, missed = parser.parse_args().gigabytes, []
    print("| Measure | Value | Limit |\n| --- | --- | --- |")
    with tempfile.TemporaryDirectory() as root:
        for what, value, limit in measurements(Store(root), gigabytes):
            print(f"| {what} | {value:,.2f} | {limit or ''} |", flush=True)
            missed += [what] if limit and value > limit else []
    sys.exit(f"Missed: {'; '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
