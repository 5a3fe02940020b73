"""Choosing between a dataset's copies, and files that are damaged or hostile."""

import functools
import gzip
import io
import json
import os
import pickle
import threading
from dataclasses import replace
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import datasets
import numpy as np
import pytest
from helpers import command_error, loaded, write_mnist, write_tar
from PIL import Image

from stream_store import StreamStoreError
from stream_store.prepare.opening import DatasetRequest, open_dataset
from stream_store.prepare.settings import DatasetSettings
from stream_store.prepare.sources import SOURCES, amazon

PIXELS = np.random.default_rng(0).integers(256, size=(4, 32, 32, 3), dtype=np.uint8)


def opened(root, name, mirror=None, **options):
    return open_dataset(
        DatasetRequest(root / "data", name, DatasetSettings(**options), mirror)
    ).dataset


def write_parquet(folder, test, image, names=("a.png",) * 4, **labels):
    """The Hub's layout. Each label column is (values, class names)."""
    folder.mkdir(parents=True, exist_ok=True)
    cells = []
    for pixels, name in zip(PIXELS, names, strict=True):
        Image.fromarray(pixels).save(content := io.BytesIO(), "PNG")
        cells.append({"bytes": content.getvalue(), "path": name})
    features = {key: datasets.ClassLabel(names=classes) for key, (_, classes) in labels.items()}
    table = datasets.Dataset.from_dict(
        {image: cells} | {key: values for key, (values, _) in labels.items()},
        datasets.Features({image: datasets.Image()} | features),
    )
    for split in ("train", test):
        table.to_parquet(folder / f"{split}-00000-of-00001.parquet")


def write_cifar10(folder, meta=None):
    batch = {"data": PIXELS.transpose(0, 3, 1, 2).reshape(4, -1), "labels": [0, 1, 1, 0]}
    names = [*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"]
    members = {f"cifar-10-batches-py/{name}": pickle.dumps(batch, 2) for name in names}
    members["cifar-10-batches-py/batches.meta"] = pickle.dumps(
        meta or {"label_names": ["a", "b"]}, 2
    )
    write_tar(folder / "cifar-10-python.tar.gz", members | {"../../escaped": b"x"})


@pytest.fixture
def host(tmp_path, monkeypatch):
    """Serves `tmp_path/host`, and points every dataset's URLs there."""
    (folder := tmp_path / "host").mkdir()
    handler = functools.partial(SimpleHTTPRequestHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        prefix = f"http://127.0.0.1:{server.server_port}/"
        monkeypatch.setattr(amazon, "_PREFIX", prefix)
        for name in ("cifar10", "svhn"):
            local = [
                replace(c, files=tuple(replace(f, urls=(prefix + f.name,)) for f in c.files))
                for c in SOURCES.load(name).copies
            ]
            source = replace(SOURCES.load(name), copies=tuple(local))
            monkeypatch.setattr(SOURCES.built_in[name].replace(":", "."), source)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield folder
        server.shutdown()


def test_a_failing_official_host_leads_to_the_hub_copy_which_is_recorded(host, tmp_path):
    write_parquet(host, "test", "image", label=([3, 0, 9, 3], list("0123456789")))
    dataset = opened(tmp_path, "svhn")
    assert (dataset.metadata["copy"], dataset.metadata["origin"]) == (
        "hub",
        "ufldl-stanford/svhn@main",
    )
    assert dataset.train.labels.tolist() == [3, 0, 9, 3]
    np.testing.assert_array_equal(loaded(dataset.test, 2), PIXELS[2])
    with pytest.raises(StreamStoreError, match=r"save it as .*raw/svhn/train_32x32\.mat"):
        opened(tmp_path, "svhn", use="official")


def test_a_file_with_no_checksum_must_still_be_whole(host, tmp_path):
    (host / "train-00000-of-00001.parquet").write_bytes(b"PAR1 and then nothing")
    with pytest.raises(StreamStoreError, match=r"(?s)whole Parquet.*cifar-10-python.tar.gz, and"):
        opened(tmp_path, "cifar10")

    reviews = "\n".join(json.dumps({"overall": 5.0, "reviewText": f"No. {i}"}) for i in range(50))
    (path := host / "categoryFiles/Books.json.gz").parent.mkdir()
    path.write_bytes(gzip.compress(reviews.encode())[:-9])
    with pytest.raises(StreamStoreError, match="not a whole gzip"):
        opened(tmp_path, "amazon", categories=["Books"], full=True)
    assert not list(tmp_path.glob("data/raw/*/[!.]*"))

    path.write_bytes(gzip.compress(reviews.encode()))
    dataset = opened(tmp_path, "amazon", categories=["Books"], full=True)
    assert sum(dataset.metadata["rows"].values()) == 50
    assert dataset.metadata["no_published_checksum"] == ["Books.json.gz"]


def test_official_files_at_hand_win(host, tmp_path):
    write_parquet(tmp_path / "cifar10", "test", "img", label=([0, 1, 1, 0], ["a", "b"]))
    assert opened(tmp_path, "cifar10", tmp_path).metadata["copy"] == "hub"
    write_cifar10(tmp_path / "cifar10")
    dataset = opened(tmp_path, "cifar10", tmp_path, unofficial=True)
    assert dataset.metadata["copy"] == "official"
    np.testing.assert_array_equal(loaded(dataset.train, 5), PIXELS[1])
    assert not list(tmp_path.parent.rglob("escaped"))


def test_the_hubs_cifar100_spells_crab(tmp_path):
    labels = {"fine_label": ([0, 1, 2, 1], ["apple", "cra", "pear"])}
    labels["coarse_label"] = ([0, 1, 0, 1], ["fruit", "invertebrates"])
    write_parquet(tmp_path / "cifar100", "test", "img", **labels)
    assert opened(tmp_path, "cifar100", tmp_path).class_names[1] == "crab"
    coarse = opened(tmp_path, "cifar100-coarse", tmp_path)
    assert (coarse.train.labels.tolist(), coarse.train.domains.tolist()) == (
        [0, 1, 0, 1],
        [0, 1, 2, 1],
    )


def test_the_hubs_cinic_drops_cifar_images_or_is_refused(tmp_path):
    names = ["cifar10-train-1.png", "n01_2.png", "cifar-10-test-3.png", "n04_5.png"]
    label = ([0, 1, 0, 0], ["airplane", "automobile"])
    write_parquet(tmp_path / "cinic10", "validation", "image", names, label=label)
    assert opened(tmp_path, "cinic10", tmp_path).train.ids.tolist() == [1, 3]
    write_parquet(tmp_path / "cinic10", "validation", "image", [None] * 4, label=label)
    with pytest.raises(StreamStoreError, match="lacks the file names"):
        opened(tmp_path, "cinic10", tmp_path)


def test_a_pickle_runs_no_code(tmp_path):
    class Hostile:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    write_cifar10(tmp_path / "cifar10", meta=Hostile())
    with pytest.raises(StreamStoreError, match="mkdir, which is not data"):
        opened(tmp_path, "cifar10", tmp_path, unofficial=True)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "name", [name for name in SOURCES.built_in if SOURCES.load(name).copies[0].files]
)
def test_files_that_are_not_the_dataset_give_one_message(tmp_path, name):
    source = SOURCES.load(name)
    (tmp_path / name).mkdir()
    for file in [file for distribution in source.copies for file in distribution.files]:
        (tmp_path / name / file.name).write_text("<html>Not found</html>")
    options = ("--mirror", tmp_path, "--unofficial", "--root", tmp_path / "data")
    encoder = {"texts": "gpt2", "audio": "wav2vec2", "images": "pixels"}[source.content]
    assert "cannot read" in command_error("extract", name, "--encoder", encoder, *options)


def test_a_stand_in_is_never_filled_from_the_real_host(tmp_path):
    write_mnist(tmp_path / "mnist")
    with pytest.raises(StreamStoreError, match=r"fashion needs train-images.*Put it in"):
        opened(tmp_path, "fashion", tmp_path, source="mnist", folder="fashion")
