"""Small inputs from public bug reports. They lie beside the mirror, and are not ours to commit."""

import runpy
import sys

import numpy as np
import pytest
from helpers import command, command_error, command_json, run
from own_data import labelled, opened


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
    runpy.run_path(cases / case / "make.py")
    command_json("add", "c", *arguments, "--holdout=0", "--root", store.root)
    split = store["c"].train
    np.testing.assert_allclose(split.arrays()[0], np.load("right.npy")[split.row_ids()], atol=1e-5)
