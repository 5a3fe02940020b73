"""Small inputs from public bug reports. They lie beside the mirror, and are not ours to commit."""

import re
import runpy
import sys

import numpy as np
import pandas as pd
import pytest
from helpers import command, command_error, command_json, run
from own_data import labelled, opened
from sklearn.datasets import load_files


@pytest.fixture
def cases(mirror):
    if not (mirror.parent / "cases").is_dir():
        pytest.skip("the cases are not beside the mirror")
    return mirror.parent / "cases"


@pytest.mark.parametrize(
    ("path", "options", "classes", "sizes"),
    [
        ("case-only-classes/letters.npz", {}, "A a B b", None),
        ("domain-class-nesting/set", {}, "cat dog fox", (3, 3)),
        ("headerless-csv/news.csv", {"text_column": "3", "label_column": "1"}, "1 2", (2, 2)),
        ("hidden-test-labels/set", {}, "0 1", (4, 2)),
        ("split-file-ignored/set", {}, "0 1", (6, 2)),
        ("split-folders-flat/set", {}, "cat dog", (2, 2)),
        ("tiny-imagenet-layout/set", {}, "n01 n02", (4, 2)),
        ("tsv-quote-swallows-rows/rows.tsv", {}, "bad good", (4, 2)),
    ],
)
def test_each_is_read_rightly(cases, path, options, classes, sizes):
    dataset = opened(cases / path, **options)
    assert list(dataset.class_names.values()) == classes.split()
    assert sizes in (None, (len(dataset.train.ids), len(dataset.test.ids)))


def test_their_details(cases):
    assert opened(cases / "domain-class-nesting/set").domain_names == {0: "art", 1: "photo"}
    assert labelled(opened(cases / "hidden-test-labels/set"), "test")[0] == ("check one", "0")
    first = labelled(opened(cases / "tsv-quote-swallows-rows/rows.tsv"))[0]
    assert first == ('"Stop, she said', "bad")


def test_commands_name_the_way_out(cases, store):
    where = ("--root", store.root)
    assert "no header" in command_error("add", "x", cases / "headerless-csv/news.csv", *where)
    for name in ("one", "two"):
        command_json(
            "add", name, cases / "class-lists-differ" / name, "--encoder", "pixels", *where
        )
    assert "class names disagree" in command("audit", "one,two", *where).stdout
    assert store.stream("one,two", labels="by-name").label_maps["two"] == {0: 1, 1: 2}


def test_the_average_over_classes_seen_so_far(cases, store):
    command_json("add", "x", cases / "average-accuracy/four.npz", "--root", store.root)
    flags = ("--whole-tasks", "--set", "group_by=class", "--set", "experiences=2")
    mean = command_json("run", "x", "--learner", "ncm", *flags, "--root", store.root)["mean"]
    assert (mean["incremental_accuracy"], mean["average_accuracy"]) == (1, 0.75)


@pytest.mark.usefixtures("no_reuse_between_sets")
@pytest.mark.slow
def test_the_models_cases(cases, store, tmp_path):
    for case in ("mae-random-features", "roberta-514"):
        (tmp_path / case).mkdir()
        run(tmp_path / case, sys.executable, cases / case / "make_model.py")
    mae, roberta = (
        f"hf:{tmp_path / case}/model" for case in ("mae-random-features", "roberta-514")
    )
    twice = [store.build(name, cases / "mae-random-features/set", encoder=mae) for name in "ab"]
    assert twice[0].fingerprint == twice[1].fingerprint
    built = store.build("c", cases / "roberta-514/rows.csv", encoder=roberta)
    assert "first 512 tokens" in built.provenance["encoder"]["preprocessing"]
    flags = ("--encoder", "hf:sentence-transformers/all-MiniLM-L6-v2", "--root", store.root)
    assert "st:" in command("add", "d", cases / "sentence-pooling/rows.csv", *flags).stderr


@pytest.mark.parametrize(
    ("case", "arguments"),
    [
        ("beit-mean-pooling", ["in", "--encoder=hf:model"]),
        ("clip-vision-projection", ["in", "--encoder=hf:model"]),
        ("whisper-classifier", ["in", "--encoder=hf:model"]),
        ("st-no-pad-token", ["in.csv", "--encoder=st:model"]),
        ("e5-prefix", ["in.csv", "--encoder=st:model", "-E", "prompt=query: "]),
    ],
)
def test_a_checkpoint_gives_its_own_features(cases, store, tmp_path, monkeypatch, case, arguments):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(cases / case / "make.py"))
    command_json("add", "c", *arguments, "--holdout=0", "--root", store.root)
    split = store["c"].train
    np.testing.assert_allclose(split.arrays()[0], np.load("right.npy")[split.row_ids()], atol=1e-5)


@pytest.fixture
def add_case(cases, store, tmp_path, monkeypatch):
    """Returns a function that writes a case's input, runs `add`, and returns what it printed."""
    monkeypatch.chdir(tmp_path)

    def add(case, arguments, ok=True):
        if not list(tmp_path.iterdir()):
            runpy.run_path(str(cases / case / "make.py"))
        result = command("add", "c", *arguments.split(), "--root", store.root)
        assert (result.exit_code == 0) == ok, result.stderr
        return result.stderr

    return add


def in_source_order(split):
    order = np.argsort(split.row_ids())
    return split.arrays()[0][order], split.labels()[order]


@pytest.mark.parametrize(
    ("case", "arguments", "labels"),
    [
        ("arff", "in.arff --encoder raw", [1, 0] * 6),
        (
            "labels-in-own-file",
            "data.csv --encoder raw --no-header --label-file class.csv",
            [0, 1] * 6,
        ),
        ("labels-in-own-file", "data.csv --encoder raw --label-file class.csv", [0, 1] * 6),
        ("labels-in-own-file", ". --encoder raw --label-file class.csv", [0, 1] * 6),
        (
            "text-columns-joined",
            "in.csv --encoder hf:model --label-column 1 "
            "--text-column 2 --text-column 3 --text-column 4",
            [0, 1] * 3,
        ),
    ],
)
def test_features_equal_the_cases_own(add_case, store, case, arguments, labels):
    add_case(case, f"{arguments} --holdout 0")
    x, y = in_source_order(store["c"].train)
    np.testing.assert_allclose(x, np.load("right.npy"), atol=1e-5)
    assert y.tolist() == labels


def test_categorical_columns(add_case, store):
    add_case("categorical-columns", "in.csv --encoder raw --holdout 0")
    frame = pd.read_csv("in.csv")
    regions = pd.get_dummies(frame.region)[["north", "south", "east"]]
    expected = pd.concat([regions, frame.weekend, frame.load], axis=1).to_numpy(np.float32)
    np.testing.assert_array_equal(store["c"].train.arrays()[0], expected)


def test_missing_values(add_case, store):
    arguments = "in.csv --encoder raw --holdout 0"
    assert re.search("'mass'.*--missing mean", add_case("missing-values", arguments, ok=False))
    printed = add_case("missing-values", f"{arguments} --skip-unreadable")
    assert re.search(r"transit.*\[classes-lost\]", printed)
    add_case("missing-values", f"{arguments} --missing mean")
    assert (len(store["c"].train), len(store["c"].class_names)) == (12, 3)


def test_folds_ignored(add_case, store):
    arguments = "in --encoder hf:model --label-column category"
    printed = add_case("folds-ignored", arguments)
    assert "unused columns: fold, target, esc10, src_file, take" in printed
    assert "--group-column" in printed
    audited = command("audit", "c", "--root", store.root).stdout
    assert re.search("Not checked: .*--group-column.*fold", audited)
    folds = pd.read_csv("in/meta/esc50.csv").sort_values("filename").fold.to_numpy()
    add_case("folds-ignored", f"{arguments} --group-column fold")
    train, test = (set(folds[split.row_ids()]) for split in (store["c"].train, store["c"].test))
    assert (len(train), len(test), train & test) == (4, 1, set())
    add_case("folds-ignored", f"{arguments} --split-column fold --split-names test=5")
    assert folds[store["c"].test.row_ids()].tolist() == [5] * 12
    assert len(store["c"].train) == 48


def test_gtzan_spectrograms(add_case, store):
    add_case("gtzan-spectrograms", "in --encoder hf:model --holdout 0")
    assert (store["c"].modality, len(store["c"].train)) == ("audio", 15)
    assert list(store["c"].class_names.values()) == ["blues", "jazz", "rock"]


def test_speech_commands_noise(add_case, store):
    printed = add_case("speech-commands-noise", "in --encoder hf:model")
    assert re.search(r"_background_noise_.*--exclude.*\[classes-without-test-rows\]", printed)
    add_case("speech-commands-noise", "in --encoder hf:model --exclude _background_noise_")
    assert list(store["c"].class_names.values()) == ["down", "no", "up", "yes"]


def test_split_names_repeated(add_case, store):
    tests, fingerprints = "test=s3,test=s7,test=s10", set()
    trains = ",".join(f"train=s{number}" for number in (1, 2, 4, 5, 6, 8, 9, 11))
    for names in (f"{trains},{tests}", tests, f"{trains} --split-names {tests}"):
        add_case(
            "split-names-repeated",
            f"in --encoder pixels --layout split/class --split-names {names}",
        )
        assert (len(store["c"].train), len(store["c"].test)) == (120, 45)
        fingerprints.add(store["c"].fingerprint)
    assert len(fingerprints) == 1
    dataset = opened("in", layout="split/class", split_names=tests)
    greys = {image.convert("L").getpixel((0, 0)) for image, _ in labelled(dataset, "test")}
    assert {round(grey / 20) for grey in greys} == {3, 7, 10}


def test_text_folders(add_case, store):
    add_case("text-folders", "in --encoder hf:model")
    for split in ("train", "test"):
        loaded = load_files(f"in/{split}", encoding="utf-8", shuffle=False)
        expected = [
            (text, loaded.target_names[y])
            for text, y in zip(loaded.data, loaded.target, strict=True)
        ]
        assert labelled(opened("in"), split) == expected
        assert len(getattr(store["c"], split)) == 6
