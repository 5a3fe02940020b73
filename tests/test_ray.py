"""`engine: ray` on a real cluster, which the engine starts on loopback."""

import subprocess
import sys
import time

import numpy as np
import psutil
import pytest
from helpers import command_json, run
from PIL import Image

from stream_store import Store

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="finds actors by process title")

PARAMS = "recipes: {}\nengine: ray\nray_actors: 2\ndevice: cpu\n"


@pytest.fixture(autouse=True)
def no_other_cluster(monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)


def actors(parent):
    found = []
    for process in psutil.Process(parent.pid).children(recursive=True):
        try:
            if "_ShardActor" in " ".join(process.cmdline()):
                found.append(process)
        except psutil.Error:
            continue
    return found


def test_the_store_equals_the_local_one_though_an_actor_is_killed(tmp_path):
    extract = ["extract", "digits", "--encoder", "resnet18", "--limit", "96", "--device", "cpu"]
    extract += ["--model", "timm/resnet18.a1_in1k", "--root", str(tmp_path / "data")]
    command_json(*extract, "--name", "local")
    (tmp_path / "params.yaml").write_text(PARAMS)
    program = [sys.executable, "-c", "from stream_store.commands import app; app()"]
    with subprocess.Popen([*program, *extract, "--name", "ray"]) as build:
        while not list(tmp_path.glob("data/features/.staging/ray/shards-*/[!.]*")):
            assert build.poll() is None
            time.sleep(0.02)
        running = actors(build)
        assert 1 <= len(running) <= 2  # the second may still be starting
        running[0].kill()
    assert build.returncode == 0
    store = Store(tmp_path / "data")
    assert store["ray"].provenance == store["local"].provenance
    for split in ("train", "test"):
        there, here = (getattr(store[name], split).arrays() for name in ("ray", "local"))
        # An actor has fewer threads, which may round a sum differently.
        np.testing.assert_allclose(there[0], here[0], atol=1e-4)
        np.testing.assert_array_equal(there[1], here[1])


def test_the_users_files_give_identical_bytes(tmp_path):
    for number in range(90):
        (path := tmp_path / f"photos/{number % 2}/{number}.png").parent.mkdir(
            parents=True, exist_ok=True
        )
        Image.new("L", (9, 9), number).save(path)
    run(tmp_path, "stream-store", "add", "local", "photos", "--encoder", "pixels")
    (tmp_path / "params.yaml").write_text(PARAMS)
    run(tmp_path, "stream-store", "add", "ray", "photos", "--encoder", "pixels")
    store = Store(tmp_path / "data")
    assert store["ray"].fingerprint == store["local"].fingerprint


HOST = """
import subprocess, sys
from pathlib import Path
from stream_store.prepare.engines.on_ray import _connect

_connect(None)
import ray

address = ray.get_runtime_context().gcs_address
Path("params.yaml").write_text(f"recipes: {{}}\\nengine: ray\\nray_address: {address}\\n")
subprocess.run(sys.argv[1:], check=True)
print("jobs:", len(ray._private.state.jobs()))
"""


def test_an_existing_cluster_is_joined(tmp_path):
    extract = ("extract", "moons", "--encoder", "raw", "--limit", 64)
    command_json(*extract, "--name", "local", "--root", tmp_path / "data")
    assert "jobs: 2" in run(tmp_path, sys.executable, "-c", HOST, "stream-store", *extract)
    store = Store(tmp_path / "data")
    assert store["moons-raw"].fingerprint == store["local"].fingerprint
