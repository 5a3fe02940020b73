"""What all benchmarks share: arguments, timing, Markdown tables, targets and the JSON results.

A benchmark is a list of parts. Each part is a function that takes a `Benchmark`:

    def main(argv=None):
        Parser(__file__, __doc__, [first_part, second_part]).run(argv)

Every script lists its parts and options with `--help`. `--json FILE` says where the raw results go.
The default is `benchmarks/results/NAME.json`, which git ignores and every run replaces. It has
these keys, and is written after each part:

- `results`: a list for each part, with each round's timings or each seed's scores, unrounded.
- `targets`: each target's `name`, `value`, `comparison` and `limit`, and whether it was `met`.
- `tables` and `values`: the printed tables and the named values that the manual shows.
- `skipped`: what was left out, such as a library that is not installed, and why.
- `tiny` and `complete`: whether the run was tiny, and whether all its parts finished.
- `benchmark`, `started`, `arguments`, `machine` and `versions`: what ran, when and where.

`publish.py` keeps a run's results in the repository, and copies them into the manual.

`--tiny` checks in seconds that a script works, on generated data and tiny random models. It needs
no network, mirror or store, runs the pipeline's stages without DVC, and writes nothing into
`docs/`. It passes even if it misses a target, and its numbers mean nothing.
`tests/test_benchmarks.py` runs every script in that way.
"""

import argparse
import contextlib
import functools
import importlib.metadata
import importlib.util
import json
import operator
import os
import platform
import subprocess
import sys
import tempfile
import time
import warnings
from datetime import UTC, datetime
from pathlib import Path

import psutil
from threadpoolctl import threadpool_limits

REPOSITORY = Path(__file__).resolve().parents[1]
LIBRARIES = (
    *("stream-store", "numpy", "scipy", "scikit-learn", "zarr", "pillow", "dvc"),
    *("torch", "torchvision", "transformers", "timm", "sentence-transformers"),
    *("avalanche-lib", "continuum", "mosaicml-streaming"),
)
COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    "==": operator.eq,
    ">=": operator.ge,
    ">": operator.gt,
    "between": lambda value, ends: ends[0] <= value <= ends[1],
}


class Parser(argparse.ArgumentParser):
    """Parses a benchmark's arguments, which include `--tiny` and `--json`, and runs its parts.

    Args:
        script: The benchmark's file, which gives the results their name.
        description: The text that `--help` prints.
        parts: The functions to run. If there are several, the user may name some of them.
        inputs: Positional paths that only a full-size run takes, each with its help text.
    """

    def __init__(self, script, description, parts, inputs=None):
        self.name = Path(script).stem
        super().__init__(
            f"{self.name}.py",
            description=description,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        self._parts = {part.__name__.replace("_", "-"): part for part in parts}
        self._inputs, self._defaults_by_size = {}, {}
        self.add_argument("--tiny", action="store_true", help="Run on very small generated data.")
        self.add_argument(
            "--json",
            type=Path,
            default=REPOSITORY / f"benchmarks/results/{self.name}.json",
            metavar="FILE",
            help=f"The file for the raw results. By default, benchmarks/results/{self.name}.json.",
        )
        for name, text in (inputs or {}).items():
            self.add_input(name, text)
        if len(parts) > 1:
            self.add_argument("parts", nargs="*", metavar="PART", help=", ".join(self._parts))
            self.add_argument("--only", dest="part", help="Another way to name one part.")

    def add_input(self, name, text, needed_by=None):
        """Adds a path that a full-size run needs, for all parts or for those in `needed_by`."""
        if name.startswith("--"):
            action = self.add_argument(name, type=Path, metavar="DIR", help=text)
        else:
            action = self.add_argument(name, type=Path, nargs="?", help=text)
        self._inputs[action.dest] = name, self._parts if needed_by is None else needed_by

    def add_sized(self, flag, full, *, tiny, **options):
        """Adds an option whose default depends on `--tiny`."""
        options = {"type": type(full), "help": f"By default, {full}."} | options
        self._defaults_by_size[self.add_argument(flag, **options).dest] = full, tiny

    def run(self, argv=None, set_up=None):
        """Runs the chosen parts, writes the results, and exits with 1 if a target is missed.

        Args:
            argv: The arguments. By default, they are those of the command line.
            set_up: A function that is given the `Benchmark` before the first part.
        """
        arguments = self._parse(argv)
        arguments.json.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
            bench = Benchmark(self.name, arguments, Path(folder).resolve())
            if bench.tiny:
                print("This is a tiny run. Its numbers only show that the benchmark works.")
            if set_up:
                set_up(bench)
            for name in arguments.parts:
                bench.part = name
                self._parts[name](bench)
                bench.save(complete=False)  # A later part may fail, hours into the run.
            bench.save(complete=True)
        missed = [target["name"] for target in bench.targets if not target["met"]]
        if missed and not bench.tiny:
            sys.exit(f"Missed: {'; '.join(missed)}")

    def _parse(self, argv):
        arguments = self.parse_intermixed_args(argv)
        named = [*getattr(arguments, "parts", []), vars(arguments).pop("part", None)]
        chosen = [name.replace("_", "-") for name in named if name]
        for key, (name, _) in self._inputs.items():
            if not arguments.tiny or (given := getattr(arguments, key)) is None:
                continue
            if name.startswith("--") or str(given) not in self._parts:
                self.error(f"--tiny generates its own data, so it takes no {name}.")
            # A tiny run has no positional path, so this is the name of the first part.
            chosen.insert(0, str(given))
            setattr(arguments, key, None)
        if unknown := [name for name in chosen if name not in self._parts]:
            self.error(f"there is no part {unknown[0]!r}. The parts are {', '.join(self._parts)}.")
        arguments.parts = chosen or list(self._parts)
        for key, (name, needed_by) in self._inputs.items():
            if given := getattr(arguments, key):
                setattr(arguments, key, given.resolve())
            elif not arguments.tiny and set(needed_by) & set(arguments.parts):
                self.error(f"a full-size run needs {name}.")
        for key, (full, tiny) in self._defaults_by_size.items():
            if getattr(arguments, key) is None:
                setattr(arguments, key, tiny if arguments.tiny else full)
        return arguments


class Benchmark:
    """One run of a benchmark, which collects its results.

    Attributes:
        arguments: The parsed arguments. A tiny run's set-up fills in the paths of its inputs.
        tiny: Whether `--tiny` was given.
        folder: A temporary folder, which is removed after the run.
        part: The name of the part that is running.
    """

    def __init__(self, name, arguments, folder):
        self.arguments, self.tiny, self.folder = arguments, arguments.tiny, folder
        self.part = None
        self.results, self.targets, self.skipped = {}, [], []
        self.tables, self.values, self._open_table = {}, {}, None
        self._metadata = {
            "benchmark": name,
            "tiny": self.tiny,
            "started": datetime.now(UTC).isoformat(timespec="seconds"),
            "arguments": dict(vars(arguments)),
            "machine": _describe_machine(),
            "versions": _library_versions(),
        }

    def pick(self, full, *, tiny):
        """Returns the value that suits the size of this run."""
        return tiny if self.tiny else full

    def record(self, **values):
        """Adds one entry of unrounded values to the results of the current part."""
        self.results.setdefault(self.part, []).append(values)

    def header(self, *columns, name=None):
        """Starts a Markdown table. The manual refers to it by `name`, or by the part's name."""
        self._open_table = self.tables.setdefault(self.part, {})[name or self.part] = []
        print()
        self.row(*columns)
        self.row(*["---"] * len(columns))

    def row(self, *cells):
        """Prints and records the next row of the table that was started last."""
        line = "|" + "".join(f" {cell} |" if cell != "" else " |" for cell in cells)
        self._open_table.append(line)
        print(line, flush=True)

    def name_values(self, **values):
        """Records single numbers that the manual's text quotes, in the units that it uses."""
        self.values.setdefault(self.part, {}).update(values)

    def target(self, name, value, comparison, limit, text=None):
        """Records whether a value meets its target.

        Args:
            name: What was measured.
            value: The unrounded value.
            comparison: A key of `COMPARISONS`.
            limit: What the value is compared with. It is a pair for "between".
            text: The formatted value. Without it, nothing is printed.
        """
        met = bool(COMPARISONS[comparison](value, limit))
        target = {"name": name, "value": value, "comparison": comparison, "limit": limit}
        self.targets.append({"part": self.part, **target, "met": met})
        if text is not None:
            print(f"{name}: {text} ({'met' if met else 'MISSED'})", flush=True)

    def skip(self, what, reason):
        """Prints and records that something was left out."""
        self.skipped.append({"part": self.part, "what": what, "reason": reason})
        print(f"Skipped {what}: {reason}", flush=True)

    def skips_peer(self, module):
        """Returns whether to leave out a library that is absent. Only a tiny run does so."""
        absent = self.tiny and importlib.util.find_spec(module) is None
        if absent:
            self.skip(module, "It is not installed.")
        return absent

    def save(self, complete):
        """Writes the results so far. `complete` says whether all the chosen parts have run."""
        found = {"results": self.results, "targets": self.targets, "skipped": self.skipped}
        found |= {"tables": self.tables, "values": self.values}
        text = json.dumps(self._metadata | {"complete": complete} | found, indent=1, default=_plain)
        self.arguments.json.write_text(text + "\n", "utf-8")


def _plain(value):
    """Converts a path, a numpy number or an array for JSON."""
    return str(value) if isinstance(value, Path) else value.tolist()


def _describe_machine():
    processor = platform.processor()
    with contextlib.suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        processor = next(line.partition(": ")[2] for line in lines if "model name" in line)
    return {
        "platform": platform.platform(),
        "processor": processor,
        "cores": os.cpu_count(),
        "memory_bytes": psutil.virtual_memory().total,
        "OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS"),
    }


@functools.cache
def _library_versions():
    versions = {"python": platform.python_version()}
    for name in LIBRARIES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return versions


def timed(function, *arguments, **options):
    """Calls a function, and returns the seconds that it took and its result."""
    started = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - started, result


def in_new_process(program, *arguments, python=sys.executable):
    """Runs Python source code in a new process, and returns the JSON value that it prints."""
    command = [python, "-c", program, *map(str, arguments)]
    return json.loads(subprocess.check_output(command))


@contextlib.contextmanager
def one_blas_thread():
    """Limits numpy and scipy to one thread."""
    import scipy.linalg  # noqa: F401 (The limit covers only libraries that are already loaded.)

    with threadpool_limits(1):
        yield


@contextlib.contextmanager
def one_torch_thread():
    """Limits torch to one thread."""
    import torch

    previous = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(previous)
