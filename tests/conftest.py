import os
import socket
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from helpers import blobs
from hypothesis import settings

from stream_store import Store
from stream_store._util.messages import redirect_warnings

settings.register_profile("quick", max_examples=30, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

MIRROR = os.environ.get("STREAM_STORE_MIRROR")
# Many tests compare the bytes of two builds, so a timing must not choose the library.
os.environ.setdefault("STREAM_STORE_MATMUL", "blas")


@pytest.fixture(autouse=True)
def isolated(monkeypatch):
    """No test inherits the caller's store or mirror, or downloads from a dataset host."""
    monkeypatch.delenv("STREAM_STORE_ROOT", raising=False)
    monkeypatch.delenv("STREAM_STORE_MIRROR", raising=False)
    resolve = socket.getaddrinfo

    def guarded(host, *arguments, **options):
        if host != "127.0.0.1" and host in dataset_hosts():
            pytest.fail(f"a test tried to reach {host}")
        return resolve(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)


@pytest.fixture(autouse=True)
def warned():
    """Collects the codes of the package's warnings. Commands still print theirs."""
    codes = []
    with redirect_warnings(lambda warning: codes.append(warning.code)):
        yield codes


def dataset_hosts():
    from urllib.parse import urlsplit

    from stream_store.prepare.sources import SOURCES

    sources = map(SOURCES.load, SOURCES.built_in)
    urls = [u for s in sources for copy in s.copies for f in copy.files for u in f.urls]
    return {urlsplit(url).hostname for url in urls} - {"127.0.0.1", "huggingface.co"}  # models


@pytest.fixture(scope="session")
def mirror():
    if not MIRROR:
        pytest.skip("set STREAM_STORE_MIRROR to test on real files")
    return Path(MIRROR).resolve()


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "data")


@pytest.fixture
def no_reuse_between_sets(monkeypatch):
    """Stops the second of two builds in one store from copying the rows of the first."""
    monkeypatch.setattr("stream_store.prepare.extraction.other_builds", lambda *_: [])


@pytest.fixture
def small_shards(monkeypatch):
    monkeypatch.setattr("stream_store.store.writer.SHARD_BYTES", 1024)


@pytest.fixture
def three_sets(store):
    """Two vision sets and a text set. Every label is unique, so it identifies its row."""
    for number, (name, modality) in enumerate([("a", "vision"), ("b", "vision"), ("c", "text")]):
        rows = 100 + 10 * number
        x = np.arange(rows * 24).reshape(rows, 24) + 1 + 10_000 * number
        y = np.arange(rows) + 1000 * number
        store.add(name, train=(x[:-30], y[:-30]), test=(x[-30:], y[-30:]), modality=modality)
    return store


@pytest.fixture
def learnable(store):
    """A store with `blobs`, whose classes a linear model tells apart."""
    store.add("blobs", blobs(600), blobs(400, seed=1), modality="vision")
    return store


@pytest.fixture
def simulated_cuda(request, monkeypatch):
    """Simulated GPUs, even on a machine with real ones. `simulated_cuda.py` describes them."""
    from simulated_cuda import SimulatedCuda

    request.node.user_properties.append(("cuda", "a simulated CUDA device, not on a GPU"))
    with SimulatedCuda() as simulation:
        yield simulation
        monkeypatch.undo()  # If the test patched torch, undoing it later would restore our patch.


@pytest.fixture(autouse=True)
def cuda_for_gpu_tests(request):
    """Gives a test that is marked `gpu` the real GPU, or the simulation if there is none."""
    if not request.node.get_closest_marker("gpu") or "simulated_cuda" in request.fixturenames:
        return
    import torch

    if torch.cuda.is_available():
        request.node.user_properties.append(("cuda", f"a real {torch.cuda.get_device_name()}"))
    elif request.config.getoption("--real-gpu"):
        pytest.fail("--real-gpu was given, but torch finds no CUDA device.", pytrace=False)
    else:
        request.getfixturevalue("simulated_cuda")


def pytest_collection_modifyitems(items):
    """Marks the tests in e2e/, and the one test of a release that starts DVC."""
    for item in items:
        if item.path.parent.name == "e2e" or item.name == "test_a_project_builds":
            item.add_marker("e2e")


def pytest_addoption(parser):
    parser.addoption(
        "--real-gpu", action="store_true", help="Fail the gpu tests instead of simulating a GPU."
    )


def pytest_terminal_summary(terminalreporter):
    """Says how many tests ran on a real GPU, and how many on the simulation."""
    reports = terminalreporter.getreports("passed") + terminalreporter.getreports("failed")
    devices = Counter(dict(report.user_properties).get("cuda") for report in reports)
    for device, count in devices.items():
        if device:
            terminalreporter.write_line(f"CUDA: {count} of the tests ran on {device}.")
