"""`engine: ray` on a real cluster, which the engine starts on loopback."""

import subprocess
import sys
import time

import numpy as np
import psutil
import pytest
from helpers import command_json, run
from PIL import Image

from stream_store import Store, StreamStoreError
from stream_store.prepare.engines.ray_layout import choose_actor_layout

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
    extract += ["--model", "timm/resnet18.a1_in1k"]
    # It has a store of its own, or else the second build would reuse its rows.
    command_json(*extract, "--name", "local", "--root", tmp_path / "other")
    extract += ["--root", str(tmp_path / "data")]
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
    store = {"ray": Store(tmp_path / "data")["ray"], "local": Store(tmp_path / "other")["local"]}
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
    run(
        tmp_path, "stream-store", "add", "local", "photos", "--encoder", "pixels", "--root", "other"
    )
    (tmp_path / "params.yaml").write_text(PARAMS)
    run(tmp_path, "stream-store", "add", "ray", "photos", "--encoder", "pixels", "--workers", 1)
    local = Store(tmp_path / "other")["local"]
    assert Store(tmp_path / "data")["ray"].fingerprint == local.fingerprint


HOST = """
import subprocess, sys
from pathlib import Path
from stream_store._util.ray_cluster import connect

connect(None)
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


UNSOUND = """
import numpy as np

class Noisy:
    def encode(self, items):
        return np.random.default_rng().normal(size=(len(items), 64))

class Unseeded:
    def __init__(self):
        self.weights = np.random.default_rng().normal(size=(2, 64))

    def encode(self, items):
        return np.stack(items) @ self.weights
"""


@pytest.mark.parametrize(
    ("encoder", "message"), [("Noisy", "does not repeat itself"), ("Unseeded", "workers' copies")]
)
def test_an_unsound_encoder_is_refused(tmp_path, encoder, message):
    (tmp_path / "params.yaml").write_text(PARAMS)
    (tmp_path / "mine.py").write_text(UNSOUND)
    extract = ("extract", "moons", "--encoder", f"mine:{encoder}", "--limit", 8)
    printed = run(tmp_path, "stream-store", *extract, ok=False)
    assert message in printed
    assert "Traceback" not in printed


@pytest.mark.parametrize(
    ("nodes", "wants_gpu", "asked", "expected"),
    [
        ([{"CPU": 64}, {"CPU": 64, "GPU": 8}], True, None, (8, 8, 1)),
        ([{"CPU": 2}, {"CPU": 64, "GPU": 8}], True, None, (8, 8, 1)),
        ([{"CPU": 64}, {"CPU": 64, "GPU": 8}], True, 2, (2, 32, 1)),
        ([{"CPU": 32, "GPU": 1}, {"CPU": 32, "GPU": 8}], True, None, (9, 4, 1)),
        ([{"CPU": 2, "GPU": 4}], True, None, (4, 0, 1)),
        ([{"CPU": 64}, {"CPU": 16, "GPU": 8}], False, None, (2, 16, 0)),
        ([{}, {"CPU": 8}], True, 4, (4, 2, 0)),
    ],
)
def test_every_actor_fits_beside_its_gpu(nodes, wants_gpu, asked, expected):
    assert choose_actor_layout(nodes, wants_gpu, asked) == expected


def test_more_actors_than_gpus_are_refused():
    with pytest.raises(StreamStoreError, match="has 2 usable GPUs and 8 CPUs"):
        choose_actor_layout([{"CPU": 8, "GPU": 2}], True, 3)
