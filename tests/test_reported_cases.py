"""Small inputs from public bug reports. They lie beside the mirror, and are not ours to commit."""

import pytest
from helpers import command, command_error, command_json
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
