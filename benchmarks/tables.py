"""What the benchmarks of learners share: arguments, Markdown tables and targets."""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np

from stream_store import Store

_missed = []


def main(description, parts):
    """Runs the chosen parts on a store that recipes.py built, and exits with 1 on a miss."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("store", type=Store)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--pictures", type=Path, default=Path("docs/pictures"))
    arguments = parser.parse_args()
    for name in arguments.parts or parts:
        parts[name](arguments.store, arguments.pictures)
    finish()


def main_with_mirror(description, *functions):
    """Calls the chosen functions with a mirror and a scratch folder, and exits with 1 on a miss."""
    parts = {function.__name__: function for function in functions}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--mirror", type=Path, required=True)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.parts or parts:
            parts[name](arguments.mirror.resolve(), Path(folder))
    finish()


def finish():
    sys.exit(f"Missed: {'; '.join(_missed)}" if _missed else 0)


def seeded(store, name, count=3, **options):
    return [store.stream(name, seed, **options) for seed in range(count)]


def add_blobs(store, name, classes, train, test, width, spread):
    """Gaussian classes, with so many rows of each."""
    random = np.random.default_rng(0)
    centres = random.standard_normal((classes, width), np.float32)

    def rows(count):
        y = random.permutation(np.repeat(np.arange(classes), count))
        return centres[y] + spread * random.standard_normal((len(y), width), np.float32), y

    store.add(name, rows(train), rows(test))


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))


def cell(summary, key, scale=1, digits=3):
    mean, interval = summary["mean"][key], summary["interval"][key]
    return f"{scale * mean:.{digits}f} ± {scale * interval:.{digits}f}"


def target(name, value, met):
    print(f"{name}: {value} ({'met' if met else 'MISSED'})", flush=True)
    if not met:
        _missed.append(name)
