"""Hugging Face datasets, through the real library. A folder stands in for the Hub's repository."""

import io
import zipfile

import datasets
import pytest
from own_data import labelled, opened
from PIL import Image

from stream_store import StreamStoreError
from stream_store.prepare.user_data.location import hub_id

CARD = """---
configs:
- config_name: en
  data_files: [{split: train, path: a.csv}, {split: test, path: b.csv}, {split: noise, path: c.csv}]
- config_name: fr
  data_files: [{split: train, path: a.csv}]
---
"""
TRAIN, TEST = [("one", "0"), ("two", "1"), ("three", "0"), ("four", "1")], [("five", "1")]


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")


@pytest.fixture
def repository(tmp_path):
    (folder := tmp_path / "repository").mkdir()
    (folder / "README.md").write_text(CARD)
    for name, rows in (("a", TRAIN), ("b", TEST)):
        (folder / f"{name}.csv").write_text("\n".join(map(",".join, [("text", "label"), *rows])))
    (folder / "c.csv").write_text('this,"cannot\nbe read')
    return f"hf:{folder}"


def test_only_the_splits_in_use_are_loaded(repository):
    dataset = opened(repository, subset="en")
    assert (labelled(dataset, "train"), labelled(dataset, "test")) == (TRAIN, TEST)
    assert dataset.metadata["left_out"] == ["the splits noise"]


def test_a_cached_dataset_is_read_offline(repository, tmp_path, monkeypatch):
    online = opened(repository, subset="fr")
    (tmp_path / "cache/repository").rename(tmp_path / "cache/owner___repository")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert labelled(opened("hf:owner/repository", subset="fr")) == labelled(online) == TRAIN


@pytest.mark.parametrize("subset", [None, "de"])
def test_an_error_lists_the_configurations(repository, subset):
    with pytest.raises(StreamStoreError, match=r"'en', 'fr'.*--subset"):
        opened(repository, subset=subset)


@pytest.mark.parametrize(
    "prefix", ["", "hf:", "hf://datasets/", "https://huggingface.co/datasets/"]
)
@pytest.mark.parametrize("revision", ["", "@v1.0"])
def test_each_way_to_name_a_dataset(prefix, revision):
    assert hub_id(f"{prefix}owner/reviews{revision}") == f"owner/reviews{revision}"


def test_zipped_images(tmp_path):
    expected = [(grey, "xy"[grey // 3]) for grey in range(6)]
    (tmp_path / "repository").mkdir()
    with zipfile.ZipFile(tmp_path / "repository/train.zip", "w") as archive:
        for grey, _ in expected:
            Image.new("L", (3, 3), grey).save(content := io.BytesIO(), "PNG")
            archive.writestr(f"{grey}.png", content.getvalue())
        rows = [f"{grey}.png,{name}" for grey, name in expected]
        archive.writestr("metadata.csv", "\n".join(["file_name,label", *rows]))
    found = labelled(opened(f"hf:{tmp_path / 'repository'}"))
    assert sorted((image.getpixel((0, 0))[0], name) for image, name in found) == expected


def saved(tmp_path, feature, **splits):
    features = datasets.Features({"text": datasets.Value("string"), "label": feature})
    tables = {
        name: datasets.Dataset.from_dict(
            {"text": [f"{name} {row}" for row in range(len(labels))], "label": labels}, features
        )
        for name, labels in splits.items()
    }
    datasets.DatasetDict(tables).save_to_disk(tmp_path / "saved")
    return opened(tmp_path / "saved")


def test_a_hidden_test_split_in_a_plain_integer_column(tmp_path):
    dataset = saved(tmp_path, datasets.Value("int64"), train=[0, 1], validation=[1], test=[-1, -1])
    assert dataset.class_names == {0: "0", 1: "1"}
    assert labelled(dataset, "test") == [("validation 0", "1")]


def test_declared_classes_never_merge(tmp_path):
    names = datasets.ClassLabel(names=["a", "A", "1", "1.0", "²", "2"])
    dataset = saved(tmp_path, names, train=[*range(6)], test=[1])
    assert list(dataset.class_names.values()) == names.names
    assert dataset.train.labels.tolist() == [*range(6)]


def test_lists_of_labels(tmp_path):
    feature = datasets.List(datasets.ClassLabel(names=["joy", "fear"]))
    assert saved(tmp_path, feature, train=[[1], [0]], test=[[1]]).train.labels.tolist() == [1, 0]
    with pytest.raises(StreamStoreError, match=r"row 1 .*a list of 2 labels"):
        saved(tmp_path / "again", feature, train=[[1], [0, 1]], test=[[1]])
