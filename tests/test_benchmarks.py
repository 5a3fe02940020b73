"""Runs every benchmark with `--tiny`, in this process, and tests what the benchmarks share."""

import gc
import json
import logging
import math
import multiprocessing
import random
import runpy
import socket
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from harness import REPOSITORY, Parser
from helpers import exits_within

# Every other module in the folder must be a benchmark.
SHARED_MODULES = {
    *("archives", "generated_features", "generated_inputs", "harness"),
    *("internals", "learner_runs", "projects", "publish", "random_models"),
}
SCRIPTS = sorted(p for p in REPOSITORY.glob("benchmarks/*.py") if p.stem not in SHARED_MODULES)
LINUX_ONLY = {"comparing", "light_reader", "network", "scale"}


def numbers_in(value):
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return [number for item in value for number in numbers_in(item)]
    return [value] if type(value) in (int, float) else []


def global_state():
    """Returns what a benchmark must leave as it found it."""
    import torch

    return {
        "directory": Path.cwd(),
        "arguments": list(sys.argv),
        "main module": sys.modules["__main__"],
        "torch threads": torch.get_num_threads(),
        "gradients": torch.is_grad_enabled(),
        "CUDA": torch.cuda.is_available,
        "log level": logging.getLogger("stream_store").level,
        "pictures": {path: path.stat().st_mtime_ns for path in REPOSITORY.glob("docs/pictures/*")},
    }


@pytest.fixture
def contained(monkeypatch, tmp_path):
    """Fails a test that looks up a remote host, or leaves threads, processes or changes behind."""
    import torch

    resolve = socket.getaddrinfo

    def loopback_only(host, *arguments, **options):
        if host != "127.0.0.1":
            pytest.fail(f"a tiny benchmark tried to reach {host}")
        return resolve(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
    monkeypatch.setattr(sys, "path", list(sys.path))  # Some libraries extend it on import.
    monkeypatch.chdir(tmp_path)
    before, threads = global_state(), set(threading.enumerate())
    processes = set(multiprocessing.active_children())
    python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
    gc.disable()  # Collections among the large libraries' objects would take seconds.
    with torch.random.fork_rng(devices=[]):
        yield
    gc.enable()
    random.setstate(python_state)
    np.random.set_state(numpy_state)  # noqa: NPY002
    assert global_state() == before
    # The idle workers of `compare` exit by themselves, after it has returned.
    for process in set(multiprocessing.active_children()) - processes:
        assert exits_within(process, 10), process
    # The loader and tqdm start daemon threads once for the whole process, and Zarr starts a pool.
    for thread in set(threading.enumerate()) - threads:
        if not (thread.daemon or thread.name.startswith(("zarr_", "asyncio_"))):
            thread.join(5)
            assert not thread.is_alive(), thread.name


@pytest.mark.slow
@pytest.mark.usefixtures("contained")
@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.stem)
def test_a_tiny_run_writes_finite_results(script, tmp_path):
    if script.stem in LINUX_ONLY and sys.platform != "linux":
        pytest.skip("this benchmark needs Linux")
    runpy.run_path(str(script))["main"](["--tiny", "--json", "results.json"])

    assert [path.name for path in tmp_path.iterdir()] == ["results.json"]
    written = json.loads((tmp_path / "results.json").read_text())
    assert (written["benchmark"], written["tiny"], written["complete"]) == (script.stem, True, True)
    assert written["machine"]["cores"] >= 1
    assert written["versions"]["numpy"] == np.__version__
    skipped = {each["part"] for each in written["skipped"]}
    assert set(written["arguments"]["parts"]) <= {*written["results"], *skipped}
    assert all(map(numbers_in, written["results"].values()))
    assert all(map(math.isfinite, numbers_in(written)))
    assert all(target["value"] is not None for target in written["targets"])


def fast(bench):
    bench.record(seconds=np.array([1 / 3, 2 / 3]))
    bench.target("speed", np.float64(1 / 3), ">=", 1, "0.3")


def broken(bench):
    raise RuntimeError("This part fails.")


def run_example(path, *arguments):
    parser = Parser("example.py", "", [fast, broken], {"store": "A folder."})
    parser.run([*arguments, "--json", str(path)])


def test_a_missed_target_fails_only_a_full_size_run(tmp_path):
    path = tmp_path / "new/results.json"
    with pytest.raises(SystemExit, match="Missed: speed"):
        run_example(path, "data", "fast")
    written = json.loads(path.read_text())
    assert not written["tiny"]
    assert written["results"] == {"fast": [{"seconds": [1 / 3, 2 / 3]}]}
    target = {"name": "speed", "value": 1 / 3, "comparison": ">=", "limit": 1, "met": False}
    assert written["targets"] == [{"part": "fast", **target}]

    run_example(path, "--tiny", "fast")
    assert json.loads(path.read_text())["tiny"]


def test_finished_parts_are_kept_if_a_later_one_fails(tmp_path):
    with pytest.raises(RuntimeError):
        run_example(tmp_path / "results.json", "--tiny")
    written = json.loads((tmp_path / "results.json").read_text())
    assert (written["complete"], list(written["results"])) == (False, ["fast"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [([], "needs store"), (["--tiny", "data"], "takes no store"), (["data", "x"], "no part 'x'")],
)
def test_wrong_arguments_are_refused(tmp_path, capsys, arguments, message):
    with pytest.raises(SystemExit):
        run_example(tmp_path / "results.json", *arguments)
    assert message in capsys.readouterr().err
