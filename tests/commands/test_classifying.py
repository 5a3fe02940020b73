"""`run --save`, `predict` and `update`, on files as people save them."""

import csv
import io
import json
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from helpers import blobs, command, command_error
from PIL import Image

from stream_store import Classifier

LETTERS = ["--encoder", "classifier_parts:Letters"]
TEXTS, ANSWERS = ["b, b", 'a "a"', "c; c"], ["Bee", "ay", "cee"]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def succeed(*arguments):
    result = command(*arguments)
    assert result.exit_code == 0, result.stderr
    return result


def predicted(*arguments, column="prediction"):
    table = succeed("predict", "model", *arguments).stdout
    return [row[column] for row in csv.DictReader(io.StringIO(table))]


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@pytest.fixture
def letters():
    Classifier(LETTERS[1], "ncm").fit(["aa", "bb", "cc"], ["ay", "Bee", "cee"]).save("model")


@pytest.mark.parametrize(
    ("name", "content", "flags"),
    [
        ("new.csv", 'text\n"b, b"\n"a ""a"""\nc; c\n', []),
        ("new.csv", '\ufeffNew messages\n\nText\r\nb, b\r\n\r\na "a"\r\nc; c\r\n', []),
        ("new.csv", 'Title;\nid;Message\n1;b, b\n2;a "a"\n3;"c; c"\n', []),
        ("new.csv", "text,label\nbb,x\naa,\ncc,y\n", []),
        ("new.csv", "1,bb\n2,aa\n3,cc\n", ["--text-column", 2, "--no-header"]),
        ("new.csv", "top,rest\nb,b\na,a\nc,c\n", ["--text-column", "top", "--text-column", "rest"]),
        ("new.txt", "\n".join(TEXTS) + "\n\n", []),
        ("new.jsonl", "\n".join(json.dumps({"text": text}) for text in TEXTS), []),
        ("new.json", json.dumps([{"id": 1, "text": text} for text in TEXTS]), []),
    ],
)
def test_texts_need_no_labels(letters, tmp_path, name, content, flags):
    assert predicted(write(tmp_path / name, content), *LETTERS, *flags) == ANSWERS


def test_texts_in_a_workbook_and_in_a_folder(letters, tmp_path):
    book = openpyxl.Workbook()
    for row in ["A title", None, "Text", *TEXTS]:
        book.active.append([row])
    book.save("new.xlsx")
    for number, text in enumerate(TEXTS):
        write(tmp_path / f"mail/{number}.txt", text)
    assert predicted("new.xlsx", *LETTERS) == predicted("mail", *LETTERS) == ANSWERS
    assert predicted("mail", *LETTERS, column="source") == ["0.txt", "1.txt", "2.txt"]


@pytest.mark.parametrize(
    ("name", "content", "flags", "message"),
    [
        ("new.csv", "bb\naa\n", [], "cannot tell the text column"),
        ("new.csv", "bb\naa\n", ["--text-column", 1], "--header or --no-header"),
        ("new.txt", "bb\tBee\naa\tay\n", [], "cannot tell the text column"),
        ("new.csv", "text\n", [], "no readable rows"),
        ("new.png", "", [], "has no texts"),
        ("new.txt", "aa", ["--unknown"], "no threshold"),
        ("new.txt", "aa", ["--output", "new.txt"], "holds something else"),
    ],
)
def test_unclear_input_is_refused(letters, tmp_path, name, content, flags, message):
    write(tmp_path / name, content)
    assert message in command_error("predict", "model", name, *LETTERS, *flags)


def test_update_adds_classes_and_never_learns_test_rows(letters, tmp_path):
    write(tmp_path / "more/train.csv", "text,label\ndd,=dee\nbbb,BEE\n")
    write(tmp_path / "more/test.csv", "text,label\ngg,gee\n")
    result = succeed("update", "model", "more", *LETTERS)
    assert "Learnt 2 examples. New classes: =dee." in result.stdout
    assert "'BEE' as 'Bee'" in result.stderr
    write(tmp_path / "folders/eff/1.txt", "ff")
    write(tmp_path / "folders/eff/2.txt", "ff f")
    succeed("update", "model", "folders", *LETTERS)
    succeed("update", "model", write(tmp_path / "e.txt", "ee\neee"), "--label", "ee", *LETTERS)
    new = write(tmp_path / "new.txt", "dd\nff\nee")
    assert predicted(new, *LETTERS) == ["'=dee", "eff", "ee"]  # A spreadsheet must not run it.


def test_a_threshold_from_held_out_inputs(letters, tmp_path):
    held_out = write(tmp_path / "held.txt", "aaab\nbbbc\nccc")
    succeed("update", "model", held_out, "--set-threshold", 0.25, *LETTERS)
    new = write(tmp_path / "new.txt", "aaaab\naab\ng")
    assert predicted(new, "--unknown", *LETTERS) == ["ay", "unknown", "unknown"]
    novelty = predicted(new, *LETTERS, column="novelty")
    np.testing.assert_allclose(np.array(novelty, float), [1 - 4 / 17**0.5, 1 - 2 / 5**0.5, 1])


def test_a_saved_run_predicts_a_raw_table_as_the_run_did(tmp_path):
    generator = np.random.default_rng(0)
    rows = [
        [f"{size:.2f}" if n % 9 else "", colour, "big" if size + (colour == "red") > 0.5 else "no"]
        for n, size in enumerate(generator.normal(size=120))
        for colour in [generator.choice(["red", "green", "blue"])]
    ]
    for split, part in (("train", rows[:80]), ("test", rows[80:])):
        write(tmp_path / f"t/{split}.csv", "\n".join(["size,colour,label", *map(",".join, part)]))
    succeed("add", "t", "t", "--encoder", "raw", "--missing", "mean")
    flags = ["--set=increments=1", "--set=standardise=columns", "--learner", "slda"]
    succeed("run", "t", *flags)  # A finished run must not stop the next one from saving.
    succeed("run", "t", *flags, "--save", "model", "--predictions", "run.csv")
    with (tmp_path / "run.csv").open() as file:
        by_line = {
            int(row["source"].removeprefix("test.csv:")): row for row in csv.DictReader(file)
        }
    of_run = [by_line[line] for line in range(2, 42)]
    assert [row["label"] for row in of_run] == [row[2] for row in rows[80:]]
    lines = [f"{colour.upper()};x;{size.replace('.', ',')}" for size, colour, _ in rows[80:]]
    new = write(tmp_path / "new.csv", "\n".join(["Colour;note;Size", *lines]))
    assert predicted(new) == [row["prediction"] for row in of_run]
    confidences = np.array(predicted(new, column="confidence"), float)
    np.testing.assert_allclose(confidences, [float(row["confidence"]) for row in of_run], 1e-5)

    loaded, frame = Classifier.load("model"), pd.read_csv("t/test.csv")[["size", "colour"]]
    assert loaded.predict(frame).tolist() == [row["prediction"] for row in of_run]
    bare = write(tmp_path / "bare.csv", frame.to_csv(header=False))  # It has an index column.
    assert "--drop-column" in command_error("predict", "model", bare, "--no-header")
    assert predicted(bare, "--no-header", "--drop-column", 1) == predicted(new)

    assert "one split" in command_error("update", "model", "t", "--set-threshold", 0.2)
    assert "--fresh" in command_error("run", "t", *flags, "--save", "model")
    assert "something else" in command_error("run", "t", *flags, "--predictions", "t/test.csv")
    assert "'size'" in command_error("predict", "model", write(tmp_path / "a.csv", "colour\nred"))
    more = write(tmp_path / "more.csv", "label,colour,size\nhuge,pink,9\nhuge,red,10\n")
    assert "unknown-categories" in succeed("update", "model", more).stderr
    assert predicted(more) == ["huge", "huge"]


def test_update_keeps_the_splits_and_the_unlabelled_rows_of_a_table_apart(tmp_path):
    rows = [f"{n % 2 + n / 99},{n % 2 if n < 36 else 9},{n // 20}" for n in range(40)]
    folds = write(tmp_path / "folds.csv", "\n".join(["size,label,part", *rows]))
    splits = ["--split-column", "part", "--split-names", "test=0"]
    succeed("add", "t", folds, "--encoder", "raw", "--unlabelled", 9, *splits)
    succeed("run", "t", "--set=increments=1", "--learner", "ncm", "--save", "model")
    assert "gave the splits" in command_error("update", "model", folds)
    assert "16 examples. New classes: none" in succeed("update", "model", folds, *splits).stdout
    assert "only one split" in command_error("update", "model", folds, "--set-threshold", 0.5)
    named = write(tmp_path / "named.csv", "size,label,split\n0,0,train\n1,1,train\n1,1,test")
    assert "one split" in command_error("update", "model", named, "--set-threshold", 0.5)
    hidden = write(tmp_path / "hidden.csv", "size,label\n0,?\n1,?")
    assert "without a label" in command_error("update", "model", hidden)


def test_columns_without_real_names_are_never_shifted(tmp_path):
    bare = write(tmp_path / "bare.csv", "\n".join(f"{n % 2},{n / 99},{n % 2}" for n in range(20)))
    succeed("add", "t", bare, "--encoder", "raw", "--no-header", "--label-column", 3)
    succeed("run", "t", "--set=increments=1", "--learner", "ncm", "--save", "model")
    from_pandas = write(tmp_path / "pandas.csv", "0,1,2\n1,0.1,7\n0,0.1,7")
    assert "--header or --no-header" in command_error("predict", "model", from_pandas)
    assert "--drop-column" in command_error("predict", "model", from_pandas, "--header")
    assert predicted(from_pandas, "--header", "--drop-column", 2) == ["1", "0"]
    indexed = [write(tmp_path / "indexed.csv", ",0,1\n0,1,0.1"), "--header", "--drop-column", 1]
    assert "index column" in command_error("predict", "model", *indexed)


def test_arrays_and_whole_number_labels():
    x, y = blobs(80, spread=0.1)
    Classifier().fit(x[y < 3], y[y < 3]).save("model")
    np.savez("more.npz", x=x[y > 1], y=y[y > 1])
    np.savez("new.npz", x)
    succeed("update", "model", "more.npz")
    assert Classifier.load("model").classes_.tolist() == [0, 1, 2, 3]
    assert predicted("new.npz") == list(map(str, y))
    assert "whole numbers" in command_error("update", "model", "new.npz", "--label", "cat")


def test_images_in_a_folder_an_archive_or_one_file(tmp_path):
    def picture(path, level):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (9, 9), level).save(path)
        return path

    known = [picture("dark.png", 0), picture("light.png", 250)]
    Classifier("pixels", "ncm").fit(known, ["dark", "light"]).save("model")
    picture("more/grey/1.png", 120)
    succeed("update", "model", "more")
    assert "--label" in command_error("update", "model", "more/grey")
    with zipfile.ZipFile("new.zip", "w") as archive:
        for name, level in (("a/1.png", 240), ("b.png", 110), ("c.png", 9)):
            archive.write(picture(f"new/{name}", level), name)
    assert predicted("new") == predicted("new.zip") == ["light", "grey", "dark"]
    assert predicted("new.zip", column="source") == ["a/1.png", "b.png", "c.png"]
    assert predicted("new/b.png") == ["grey"]
    write(tmp_path / "new/broken.png", "not a picture")
    assert "broken.png" in command_error("predict", "model", "new")
    assert len(predicted("new", "--skip-unreadable")) == 3


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--learner", "ncm"], "permutes or rotates"),
        (["--learner", "ncm", "--set=increments=2", "--set=relabel=true"], "could not name it"),
        (["--learner", "ncm", "--set=increments=2", "--seeds", "0-1"], "one seed"),
        (["--learner", "routed", "--set=increments=2"], "cannot use routed"),
        (["--learner", "sklearn.naive_bayes:GaussianNB", "--set=increments=2"], "state_dict"),
    ],
)
def test_a_run_that_cannot_be_saved_is_refused_before_training(learnable, flags, message):
    assert message in command_error("run", "blobs", *flags, "--save", "model")
    assert not (learnable.root / "runs").exists()


def test_a_saved_run_that_ended_early_has_only_its_own_classes(learnable):
    flags = ["--set=increments=1", "--set=class_order=3,1,0,2", "--tasks", 2, "--learner", "er"]
    succeed("run", "blobs", *flags, "--save", "model")
    model, (x, y) = Classifier.load("model"), blobs(200, seed=2)
    assert model.classes_.tolist() == ["1", "3"]
    assert model.partial_fit(x, y.astype(str)).score(x, y.astype(str)) > 0.9
