"""Each reader against an independent reading of the same real files."""

import csv
import gzip
import io
import json
import shutil
import tarfile
import zipfile

import numpy as np
import pandas as pd
import pytest
import torchvision
from helpers import loaded
from PIL import Image
from sklearn.datasets import load_digits
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from stream_store import StreamStoreError
from stream_store.prepare.concepts import PUBLISHED
from stream_store.prepare.opening import DatasetRequest, open_dataset
from stream_store.prepare.settings import DatasetSettings


@pytest.fixture
def read(tmp_path, mirror):
    def dataset(name, **options):
        settings = DatasetSettings(**{"unofficial": True} | options)
        return open_dataset(DatasetRequest(tmp_path / "data", name, settings, mirror)).dataset

    return dataset


def items(rows):
    return [loaded(rows, row) for row in rows.ids.tolist()]


def assert_same(rows, pixels, labels):
    np.testing.assert_array_equal(np.stack(items(rows)), pixels)
    np.testing.assert_array_equal(rows.labels, labels)


def unpack(archive, folder):
    with tarfile.open(archive) as file:
        file.extractall(folder, filter="data")


@pytest.fixture
def trusting(monkeypatch):
    """torchvision refuses samples, whose checksums are not the official ones."""
    for module in ("cifar", "svhn", "omniglot"):
        monkeypatch.setattr(f"torchvision.datasets.{module}.check_integrity", lambda *_: True)


def test_mnist(read, mirror, tmp_path):
    (raw := tmp_path / "MNIST/raw").mkdir(parents=True)
    for path in (mirror / "mnist").glob("*.gz"):
        (raw / path.stem).write_bytes(gzip.decompress(path.read_bytes()))
    ours = read("mnist", unofficial=False)
    assert not ours.metadata["unofficial"]
    for rows, train in ((ours.train, True), (ours.test, False)):
        theirs = torchvision.datasets.MNIST(tmp_path, train=train)
        assert_same(rows, theirs.data.numpy(), theirs.targets.numpy())


def test_svhn(read, mirror, trusting):
    ours = read("svhn")
    for rows, split in ((ours.train, "train"), (ours.test, "test")):
        theirs = torchvision.datasets.SVHN(mirror / "svhn", split)
        assert_same(rows, theirs.data.transpose(0, 2, 3, 1), theirs.labels)


@pytest.mark.filterwarnings("ignore:dtype")
@pytest.mark.parametrize("classes", [10, 100])
def test_cifar(read, mirror, tmp_path, trusting, classes):
    unpack(mirror / f"cifar{classes}/cifar-{classes}-python.tar.gz", tmp_path)
    ours = read(f"cifar{classes}")
    for rows, train in ((ours.train, True), (ours.test, False)):
        theirs = getattr(torchvision.datasets, f"CIFAR{classes}")(tmp_path, train=train)
        assert_same(rows, theirs.data, theirs.targets)
        assert list(ours.class_names.values()) == theirs.classes


def test_cifar_superclasses_hide_five_fine_classes_each(read):
    coarse, fine = read("cifar100-coarse"), read("cifar100")
    np.testing.assert_array_equal(coarse.train.domains, fine.train.labels)
    members = {}
    for label, domain in zip(coarse.train.labels, coarse.train.domains, strict=True):
        members.setdefault(coarse.class_names[label], set()).add(coarse.domain_names[domain])
    assert [len(each) for each in members.values()] == [5] * 20
    assert members["aquatic_mammals"] == {"beaver", "dolphin", "otter", "seal", "whale"}


def test_cinic_without_its_cifar_images(read, mirror, tmp_path):
    unpack(mirror / "cinic10/CINIC-10.tar.gz", tmp_path)
    ours = read("cinic10")
    for rows, split in ((ours.train, "train"), (ours.test, "valid")):
        theirs = torchvision.datasets.ImageFolder(
            tmp_path / split, is_valid_file=lambda path: path.rpartition("/")[2].startswith("n")
        )
        assert len(theirs) < len(list((tmp_path / split).rglob("*.png")))
        assert_same(rows, np.stack([image for image, _ in theirs]), theirs.targets)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "domain"), [("pacs-photo", "real"), ("pacs-sketch", "sketch")])
def test_domainnets_layout(read, mirror, name, domain):
    folder = mirror / "domainnet_standin_pacs"
    ours = read(name, source=f"domainnet-{domain}", folder=folder.name)
    assert ours.metadata["unofficial"]
    assert "credit" not in ours.metadata
    assert (ours.class_names[91], ours.class_names[153]) == ("dog", "house")
    with zipfile.ZipFile(folder / f"{domain}.zip") as archive:
        for rows, split in ((ours.train, "train"), (ours.test, "test")):
            listed = pd.read_csv(folder / f"{domain}_{split}.txt", sep=" ", header=None)
            pixels = np.stack([Image.open(archive.open(path)) for path in listed[0]])
            assert_same(rows, pixels, listed[1])


def test_domainnets_real_lists(mirror, tmp_path):
    """The official lists, over a zip of empty files: labels and names need no image."""
    lists = mirror / "domainnet_lists_only"
    (folder := tmp_path / "domainnet").mkdir()
    with zipfile.ZipFile(folder / "sketch.zip", "w") as archive:
        for split in ("train", "test"):
            shutil.copyfile(lists / f"sketch_{split}.txt", folder / f"sketch_{split}.txt")
            for line in (lists / f"sketch_{split}.txt").read_text().splitlines():
                archive.writestr(line.split()[0], b"")
    request = DatasetRequest(
        tmp_path, "domainnet-sketch", DatasetSettings(unofficial=True), tmp_path
    )
    ours = open_dataset(request).dataset
    assert (len(ours.train.ids), len(ours.test.ids)) == (48_212, 20_916)
    names = (lists / "class_names.txt").read_text().split()
    assert ours.class_names == dict(enumerate(names))
    with PUBLISHED.open() as file:
        assert [row["class"] for row in csv.DictReader(file)] == names


@pytest.mark.slow
def test_imdb(read, mirror, tmp_path):
    unpack(mirror / "imdb/aclImdb_v1.tar.gz", tmp_path)
    ours = read("imdb")
    for rows, split in ((ours.train, "train"), (ours.test, "test")):
        files = [*tmp_path.glob(f"aclImdb/{split}/neg/*"), *tmp_path.glob(f"aclImdb/{split}/pos/*")]
        theirs = [(path.read_bytes().decode(), path.stem.split("_")[1]) for path in files]
        ratings = [ours.class_names[label] for label in rows.labels]
        assert sorted(zip(items(rows), ratings, strict=True)) == sorted(theirs)


def test_amazon_keeps_each_text_once_and_on_one_side(read, mirror):
    paths = sorted((mirror / "amazon").glob("*.gz"))
    reviews = pd.DataFrame(
        json.loads(line)
        for path in paths
        for line in gzip.decompress(path.read_bytes()).splitlines()
    ).dropna(subset="reviewText")
    reviews = reviews[~reviews.reviewText.str.strip().duplicated()]
    ours = read("amazon")
    found = {
        row: (text, ours.class_names[label])
        for rows in (ours.train, ours.test)
        for row, text, label in zip(rows.ids, items(rows), rows.labels, strict=True)
    }
    assert found == {r.Index: (r.reviewText, f"{r.overall:.0f}") for r in reviews.itertuples()}
    assert not set(items(ours.train)) & set(items(ours.test))
    assert len(ours.test.ids) / len(reviews) == pytest.approx(0.2, abs=0.02)

    fewer = read("amazon", categories=["Appliances"])
    assert list(fewer.metadata["sha256"]) == ["Appliances_5.json.gz"]
    assert not set(items(fewer.train)) & set(items(ours.test))


@pytest.mark.slow
def test_omniglot(read, mirror, tmp_path, trusting):
    for path in (mirror / "omniglot").glob("*.zip"):
        shutil.unpack_archive(path, tmp_path / "omniglot-py")
    theirs = {"train": [], "test": []}
    for background in (True, False):
        drawings = torchvision.datasets.Omniglot(tmp_path, background=background)
        for index in range(len(drawings)):
            name, number = drawings._flat_character_images[index]
            character, drawer = drawings._characters[number], int(name[-6:-4])
            entry = (character.split("/")[0], character, hash(drawings[index][0].tobytes()))
            theirs["train" if drawer <= 15 else "test"].append(entry)
    ours = read("omniglot")
    assert (len(ours.class_names), len(ours.domain_names)) == (50, 1623)
    for split, expected in theirs.items():
        rows = getattr(ours, split)
        found = [
            (
                ours.class_names[y],
                ours.domain_names[d],
                hash(loaded(rows, i).convert("L").tobytes()),
            )
            for i, y, d in zip(rows.ids, rows.labels, rows.domains, strict=True)
        ]
        assert sorted(found) == sorted(expected)


def generated(name, tmp_path):
    return open_dataset(DatasetRequest(tmp_path, name, DatasetSettings())).dataset


def test_moons_lie_on_their_fifth_of_the_arc(tmp_path):
    moons = generated("moons", tmp_path)
    x, y = np.stack(items(moons.train)), moons.train.labels
    on_circle = np.where(y[:, None] == 0, x, [1, 0.5] - x)
    assert np.linalg.norm(on_circle, axis=1).std() == pytest.approx(0.05, rel=0.02)
    for fifth in range(5):
        middle = on_circle[moons.train.domains == fifth].mean(0)
        assert np.degrees(np.arctan2(middle[1], middle[0])) == pytest.approx(
            18 + 36 * fifth, abs=0.2
        )
    assert np.bincount(moons.train.domains).tolist() == [20_000] * 5
    lda = LinearDiscriminantAnalysis().fit(x, y)
    accuracy = lda.score(np.stack(items(moons.test)), moons.test.labels)
    assert accuracy == pytest.approx(0.883, abs=0.005)  # the CD-IMM paper's Table 1


def test_digits_are_scikit_learns(tmp_path):
    ours, theirs = generated("digits", tmp_path), load_digits()
    assert sorted([*ours.train.ids, *ours.test.ids]) == list(range(1797))
    for rows in (ours.train, ours.test):
        np.testing.assert_allclose(
            np.stack(items(rows)) / 255, theirs.images[rows.ids] / 16, atol=0.002
        )
        np.testing.assert_array_equal(rows.labels, theirs.target[rows.ids])


def test_generated_sentences_are_marked_and_name_their_number(tmp_path):
    ours = generated("generated-numbers", tmp_path)
    assert ours.metadata["generated"]
    texts = items(ours.train) + items(ours.test)
    assert len(set(texts)) == len(texts)
    labels = [*ours.train.labels, *ours.test.labels]
    assert [label == 7 for label in labels] == ["seven" in text for text in texts]


def test_a_built_in_sources_damaged_image_can_be_skipped(store, tmp_path):
    (folder := tmp_path / "domainnet").mkdir()
    with zipfile.ZipFile(folder / "sketch.zip", "w") as archive:
        for number in range(4):
            Image.new("L", (4, 4), number).save(content := io.BytesIO(), "PNG")
            archive.writestr(f"sketch/dog/{number}.png", b"" if number == 1 else content.getvalue())
    for split, numbers in (("train", (0, 1, 2)), ("test", (3,))):
        lines = (f"sketch/dog/{number}.png 91\n" for number in numbers)
        (folder / f"sketch_{split}.txt").write_text("".join(lines))
    options = {"encoder": "pixels", "mirror": tmp_path, "unofficial": True}
    with pytest.raises(StreamStoreError, match=r"1\.png.*--skip-unreadable"):
        store.build("s", dataset="domainnet-sketch", **options)
    built = store.build("s", dataset="domainnet-sketch", skip_unreadable=True, **options)
    assert built.train.row_ids().tolist() == [0, 2]
    assert "dog/1.png" in built.provenance["source"]["skipped"][0]["row"]
