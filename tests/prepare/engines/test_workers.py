"""A build gives the same set with any number of workers, and says what limited it."""

import shutil
import sys
import time

import numpy as np
import pytest
from helpers import command_json
from PIL import Image
from random_models import save_gpt2, save_vit

from stream_store import StreamStoreError
from stream_store.prepare.engines.throughput import DeviceUsage, describe_throughput
from stream_store.prepare.sources import images


@pytest.fixture
def photos(tmp_path):
    generator = np.random.default_rng(0)
    for number in range(80):
        path = tmp_path / f"photos/{'ab'[number % 2]}/{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(generator.integers(256, size=(40, 50, 3), dtype=np.uint8)).save(path)
    return tmp_path / "photos"


@pytest.fixture
def decoded(monkeypatch):
    """The names of the images that this process decodes. Worker processes are not watched."""
    names, opened = [], images._open_image
    monkeypatch.setattr(
        images, "_open_image", lambda c, name: names.append(name) or opened(c, name)
    )
    return names


@pytest.mark.usefixtures("no_reuse_between_sets")
@pytest.mark.slow
@pytest.mark.parametrize("archive", [None, "zip", "gztar"])
def test_workers_give_the_same_set_and_the_parent_decodes_only_the_self_check(
    store, photos, decoded, archive
):
    data = shutil.make_archive(photos, archive, photos) if archive else photos
    alone = store.build("alone", data, encoder="pixels", workers=0)
    assert len(set(decoded)) == 80
    decoded.clear()
    parallel = store.build("parallel", data, encoder="pixels", workers=2)
    assert len(set(decoded)) == 3
    assert parallel.fingerprint == alone.fingerprint


@pytest.mark.usefixtures("no_reuse_between_sets")
@pytest.mark.parametrize("kind", ["vit", "gpt2"])
def test_a_model_gives_the_same_bytes_with_worker_processes(store, photos, tmp_path, kind):
    if kind == "vit":
        sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
        data, model = photos, save_vit(tmp_path / "model", **sizes)
    else:
        data, model = tmp_path / "t.csv", save_gpt2(tmp_path / "model", n_embd=24, n_layer=1)
        rows = (f"{'word ' * (row % 9)}{row},{'ab'[row % 2]}\n" for row in range(700))
        data.write_text("text,label\n" + "".join(rows))
    sets = [store.build(f"w{n}", data, encoder=kind, model=model, workers=n) for n in (0, 2)]
    assert sets[0].fingerprint == sets[1].fingerprint


def test_limit_decodes_only_the_rows_that_it_keeps(store, photos, decoded):
    built = store.build("few", photos, encoder="pixels", limit=6, workers=0)
    assert len(set(decoded)) == len(built.train) + len(built.test) == 12


@pytest.mark.parametrize("limit", [None, 1000])
def test_a_worker_names_a_damaged_file(store, photos, limit):
    path = photos / "b/77.jpg"
    path.write_bytes(path.read_bytes()[:700])
    with pytest.raises(StreamStoreError, match=r"b/77\.jpg.*truncated"):
        store.build("set", photos, encoder="pixels", limit=limit, workers=2)


class SlowModel:
    def encode(self, items):
        time.sleep(0.1)
        return [np.asarray(item).mean((0, 1)) for item in items]


@pytest.mark.slow
def test_a_build_says_its_device_precision_rate_and_limit(store, photos, caplog, monkeypatch):
    store.build("slow-model", photos, encoder=SlowModel, workers=0)
    printed = caplog.text
    assert "encoding on cpu, in the encoder's own precision." in printed
    assert "encoded 80 rows in" in printed
    assert "the bottleneck was the model" in printed

    caplog.clear()
    decode = images.decode
    monkeypatch.setattr(images, "decode", lambda *given: time.sleep(0.01) or decode(*given))
    store.build("slow-host", photos, encoder="pixels", workers=0)
    printed = caplog.text
    assert "encoding on cpu, in float32." in printed
    assert "the bottleneck was the host" in printed


def test_the_report_adds_up_all_devices():
    usages = [DeviceUsage(10.0, 1.0, 7), DeviceUsage(10.0, 5.0, 7)]
    report = describe_throughput(12_500, 10.0, usages)
    for value in ("12,500 rows", "10.0 s", "1,250 rows", "7 worker", "busy for 70%", "the host"):
        assert value in report


WEIGHTED = """
from pathlib import Path

class Weighted:
    batch_size = 4

    def __init__(self, revision=None, prompt=None):
        self.weight = float(Path("weight.txt").read_text())

    def encode(self, texts):
        if "text 700" in texts and Path("fail").exists():
            raise KeyboardInterrupt
        return [[self.weight * int(text.split()[1]), 1] for text in texts]
"""


@pytest.fixture
def weighted(tmp_path, monkeypatch):
    """A table of 800 texts, and a plug-in that multiplies each text's number by its weight."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "weighted", raising=False)
    (tmp_path / "weighted.py").write_text(WEIGHTED)
    (tmp_path / "weight.txt").write_text("1")
    rows = (f"text {row},{'ab'[row % 2]}\n" for row in range(800))
    (tmp_path / "t.csv").write_text("text,label\n" + "".join(rows))
    return tmp_path


@pytest.mark.parametrize(("weight", "message"), [(1, "resuming"), (2, "starting again")])
def test_staged_shards_are_kept_only_under_the_same_weights(
    store, weighted, caplog, weight, message
):
    (weighted / "fail").touch()
    with pytest.raises(KeyboardInterrupt):
        store.build("set", "t.csv", encoder="weighted:Weighted", holdout=0)
    (weighted / "fail").unlink()
    (weighted / "weight.txt").write_text(str(weight))
    built = store.build("set", "t.csv", encoder="weighted:Weighted", holdout=0)
    assert message in caplog.text
    np.testing.assert_array_equal(built.train.arrays()[0][:, 0], weight * built.train.row_ids())


@pytest.mark.parametrize(
    ("option", "value"),
    [("revision", "0123456"), ("revision", "12e3456"), ("prompt", "query: "), ("prompt", "1.10")],
)
def test_a_revision_or_prompt_keeps_its_spelling(store, weighted, option, value):
    flags = ("--encoder", "weighted:Weighted", "-E", f"{option}={value}", "--root", store.root)
    command_json("add", "set", "t.csv", *flags)
    assert store["set"].provenance["encoder"]["options"] == {option: value}
