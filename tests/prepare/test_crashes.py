"""Builds that are killed, starved of disk, or run side by side."""

import contextlib
import errno
import gzip
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from helpers import command, command_error, command_json, edit_params, random_rows, run, write_mnist

from stream_store import Store
from stream_store.prepare import shard_plan
from stream_store.prepare.encoders.weightless import Raw
from stream_store.store import staging


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def finished_shards(root):
    return list(root.glob("features/.staging/*/shards-*/[!.]*"))


@pytest.fixture
def build(store, tmp_path):
    """The arguments that extract 20 shards of noise."""
    write_mnist(tmp_path / "mnist", rows=320)
    options = ("--mirror", tmp_path, "--unofficial", "--root", store.root)
    return ("extract", "mnist", "--encoder", "pixels", *options)


@contextlib.contextmanager
def disk_fills_after(shards):
    written, write = [], shard_plan.write_bytes

    def write_or_fail(path, content):
        if len(written) >= shards:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        written.append(path)
        write(path, content)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shard_plan, "write_bytes", write_or_fail)
        yield written


def test_a_full_disk_keeps_the_old_set_and_the_finished_shards(store, build):
    command_json(*build)
    unbroken = contents(store["mnist-pixels"].path)
    old = store.add("mnist-pixels", random_rows(5), random_rows(5)).fingerprint
    with disk_fills_after(6):
        assert "the disk filled up" in command_error(*build)
    assert store["mnist-pixels"].fingerprint == old
    assert store["mnist-pixels"].verify() == []

    shards = finished_shards(store.root)
    shards[0].write_bytes(bytes(shards[0].stat().st_size))  # as a power cut may leave it
    with disk_fills_after(99) as written:
        assert "resuming" in command(*build).stderr
    assert len(written) == 20 - (len(shards) - 1)
    assert contents(store["mnist-pixels"].path) == unbroken
    assert finished_shards(store.root) == []


@pytest.mark.parametrize("change", ["limit", "file"])
def test_shards_from_other_parameters_are_never_reused(store, build, tmp_path, change):
    with disk_fills_after(6):
        command_error(*build)
    if change == "file":  # the same rows and labels, but other pixels
        images = tmp_path / "mnist/train-images-idx3-ubyte.gz"
        images.write_bytes(gzip.compress(gzip.decompress(images.read_bytes())[:-1] + b"\1"))
    result = command(*build, *(["--limit", 319] if change == "limit" else []))
    assert result.exit_code == 0
    assert "resuming" not in result.stderr


def test_free_space_is_checked_first(store, build, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: type("Usage", (), {"free": 1_000_000}))
    assert "needs 2 MB" in command_error(*build)
    assert finished_shards(store.root) == []


def test_a_second_build_is_turned_away(store, build):
    with staging.exclusive_build(store.root / "features/mnist-pixels.zarr"):
        assert "another process is building" in command_error(*build)


@pytest.mark.skipif(sys.platform != "linux", reason="needs an atomic exchange of folders")
def test_a_set_is_never_absent_while_it_is_rebuilt(store):
    manifest = store.add("s", random_rows(5), random_rows(5)).path / "zarr.json"
    builder = threading.Thread(
        target=lambda: [store.add("s", random_rows(5, seed=i), random_rows(5)) for i in range(15)]
    )
    builder.start()
    looks = []
    while builder.is_alive():
        looks.append(manifest.exists())
    assert all(looks)


def test_without_an_atomic_exchange_a_kill_between_renames_is_undone(store, monkeypatch):
    monkeypatch.setattr(staging, "_swap_atomically", lambda *_: False)
    store.add("s", random_rows(5), random_rows(5))
    features = store.add("s", random_rows(6), random_rows(5))
    assert len(features.train) == 6
    (folder := staging.staging_folder(features.path)).mkdir()
    features.path.rename(folder / "old")
    with staging.exclusive_build(features.path):
        assert store["s"].fingerprint == features.fingerprint


@pytest.mark.usefixtures("no_reuse_between_sets")
@pytest.mark.e2e
def test_dvc_repro_goes_on_after_kill_9(tmp_path):
    project = tmp_path / "project"
    command("init", project)
    edit_params(
        project,
        streams=["quick"],
        recipes={"quick": {"features": ["digits-resnet18"]}},
        datasets={"digits": {"limit": 70}},
        encoders={"resnet18": {"model": "timm/resnet18.a1_in1k"}},
    )
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    with subprocess.Popen(
        ["dvc", "repro"], cwd=project, env=environment, start_new_session=True
    ) as dvc:
        while len(finished_shards(project / "data")) < 2:
            assert dvc.poll() is None
            time.sleep(0.02)
        os.killpg(dvc.pid, signal.SIGKILL)
    with contextlib.suppress(ProcessLookupError):  # DVC's lock holds until the dead are reaped
        for _ in range(100):
            os.killpg(dvc.pid, 0)
            time.sleep(0.1)
    store = Store(project / "data")
    assert list(store) == []

    assert "resuming" in run(project, "dvc", "repro")
    assert finished_shards(store.root) == []
    command_json(
        "extract", "digits", "--encoder", "resnet18", "--name", "unbroken", "--root", store.root
    )
    assert contents(store["digits-resnet18"].path) == contents(store["unbroken"].path)


@pytest.mark.slow
def test_amazon_streams_through(store, tmp_path, monkeypatch):
    """Memory grows by a few numbers a row, not by its text or features."""

    class Cheap(Raw):
        def __init__(self):
            self.metadata = {}
            self.prepare = lambda texts: [np.full(768, len(text), np.float32) for text in texts]

    monkeypatch.setattr(
        "stream_store.prepare.engines.base.ExtractionJob.encoder", lambda *_: Cheap()
    )
    monkeypatch.setattr("stream_store.store.writer.SHARD_BYTES", 64 * 768 * 4)
    (tmp_path / "amazon").mkdir()
    peaks = []
    for rows in (100, 2000, 20_000):  # the first only imports what is needed
        lines = (json.dumps({"overall": 5, "reviewText": f"{i:01000}"}) for i in range(rows))
        (tmp_path / "amazon/Books_5.json.gz").write_bytes(
            gzip.compress("\n".join(lines).encode(), 1)
        )
        tracemalloc.start()
        command_json(
            "extract", "amazon", "--encoder", "gpt2", "--mirror", tmp_path, "--root", store.root
        )
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 18_000 * 150
