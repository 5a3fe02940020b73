"""Banking77, CLINC150, and the recipes of the field's benchmarks."""

import csv
import json

import numpy as np
import pytest
from helpers import REPOSITORY, blobs, edit_params

from stream_store import stages
from stream_store._util.validation import read_yaml
from stream_store.prepare.encoders import encoder_settings
from stream_store.prepare.opening import DatasetRequest, open_dataset
from stream_store.prepare.settings import DatasetSettings


def opened(name, mirror, tmp_path):
    return open_dataset(DatasetRequest(tmp_path, name, DatasetSettings(), mirror)).dataset


def test_banking77_has_the_hubs_labels(mirror, tmp_path):
    dataset = opened("banking77", mirror, tmp_path)
    assert (len(dataset.train.labels), len(dataset.test.labels)) == (10_003, 3_080)
    # KLDA's copy was made from the Hub's, and has its numbers.
    with (mirror / "klda_splits/banking/train.csv").open(encoding="utf-8", newline="") as file:
        rows = [(row["text"].split(), int(row["label"])) for row in csv.DictReader(file)]
    assert [(dataset.train.load(n).split(), y) for n, y in enumerate(dataset.train.labels)] == rows
    assert dataset.class_names[51] == "Refund_not_showing_up"
    assert np.bincount(dataset.test.labels).tolist() == [40] * 77


def test_clinc150_keeps_its_domains(mirror, tmp_path):
    dataset = opened("clinc150", mirror, tmp_path)
    pairs = json.loads((mirror / "clinc150/data_full.json").read_bytes())
    domains = json.loads((mirror / "clinc150/domains.json").read_bytes())
    for name, rows in (("train", dataset.train), ("test", dataset.test)):
        intents = [dataset.class_names[label] for label in rows.labels]
        assert [[rows.load(n), intent] for n, intent in enumerate(intents)] == pairs[name]
        for intent, domain in zip(intents, rows.domains, strict=True):
            assert intent in domains[dataset.domain_names[domain]]
    assert (len(dataset.class_names), len(dataset.domain_names)) == (150, 10)


@pytest.mark.parametrize(
    ("recipe", "features", "sizes"),
    [
        ("banking77-inc11", "banking77-minilm", [11] * 7),
        ("clinc150-inc10", "clinc150-minilm", [10] * 15),
        ("cifar100-b0-inc10", "cifar100-vit-in21k", [10] * 10),
        ("cifar100-b50-inc10", "cifar100-vit-in21k", [50] + [10] * 5),
    ],
)
def test_recipes(store, recipe, features, sizes):
    y = np.arange(2 * sum(sizes)) % sum(sizes)
    store.add(features, (y[:, None], y), (y[:, None], y))
    stream = store.stream(recipe, seed=5)
    order = np.split(np.random.RandomState(1993).permutation(sum(sizes)), np.cumsum(sizes)[:-1])
    assert [task.classes for task in stream] == [sorted(each) for each in order]
    assert sum(len(labels) for _, labels in stream.batches(64)) == len(y)


def test_ranpacs_encoder_keeps_its_crop_under_a_substitute():
    settings = encoder_settings("vit-in21k", "")
    assert settings.planned()["model"] == "timm/vit_base_patch16_224.augreg_in21k"
    crop = {"resize": 224, "crop": 224, "interpolation": "bicubic", "normalisation": "none"}
    assert settings.overrides() == settings.changed("", model="other").overrides() == crop
    assert settings.changed("", resize=256).overrides() == crop | {"resize": 256}


def test_a_set_added_under_a_built_in_name_is_not_replaced(store, tmp_path, monkeypatch):
    store.add("banking77-minilm", blobs(20))
    (tmp_path / "params.yaml").write_text((REPOSITORY / "params.yaml").read_text())
    edit_params(tmp_path, streams=["banking77-inc11", "cifar100-si-blurry"])
    monkeypatch.chdir(tmp_path)
    stages.plan(store.root)
    planned = read_yaml(tmp_path / "pipeline/plan.yaml")["plan"]
    assert list(planned["extract"]) == ["cifar100-vit-in21k"]
