"""Labels given in Python, and labels across the sets of a stream."""

import gzip
import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from helpers import blobs, command, command_json, random_rows, write_tar

from stream_store import StreamStoreError, audit, evaluate, measure_gaps

X = random_rows(12)[0]
PLAIN = {"permutations": 0, "rotations": 0, "shuffle": False}


def names(features, split="train"):
    return [features.class_names[label] for label in getattr(features, split).labels()]


def test_identical_rows_stay_on_one_side(store):
    x, y = blobs(100)
    features = store.add("s", (np.tile(x, (4, 1)), np.tile(y, 4)))
    train, test = (set(each.row_ids() % 100) for each in (features.train, features.test))
    assert not train & test
    assert len(features.test) == 4 * len(test) == pytest.approx(80, abs=8)


@pytest.mark.parametrize("make", [list, np.array, pd.Series, lambda v: np.array(v, object)])
@pytest.mark.parametrize("missing", [np.nan, None, pd.NA])
def test_a_missing_label_among_texts_is_no_class(store, make, missing):
    with pytest.raises(StreamStoreError, match="row 2"):
        store.add("s", (X, make(["cat", "dog", missing] * 4)))


@pytest.mark.parametrize("given", [["dog", "cat"], {0: "dog", 1: "cat"}, {"cat": 1, "dog": 0}])
@pytest.mark.parametrize("labels", [[0, 1] * 6, ["0", "1"] * 6, ["dog", "cat"] * 6])
def test_class_names_in_each_form(store, given, labels):
    features = store.add("s", (X, labels), (X, labels), class_names=given)
    assert names(features) == ["dog", "cat"] * 6
    assert features.train.labels().tolist() == [0, 1] * 6


@pytest.mark.parametrize(
    ("train", "test", "options", "message"),
    [
        ([0, 1] * 6, [2, 3] * 6, {}, "no test class"),
        (["train", "test"] * 6, ["train"] * 12, {}, "look like splits"),
        ([0, 1] * 6, [-1] * 12, {}, "label -1"),
        ([0, 1, 2, -1] * 3, [0] * 12, {}, "label -1"),
        (["a", "b"] * 6, ["a"] * 12, {"class_names": ["a", "c"]}, "'b' is not among"),
        (["pos", "neg"] * 6, ["pos"] * 12, {"class_names": ["Pos.", "Neg."]}, "'neg' is not among"),
        ([0, 1] * 6, [0] * 12, {"class_names": {"a": "b"}}, "class_names must be"),
    ],
)
def test_labels_of_arrays_are_checked(store, train, test, options, message):
    with pytest.raises(StreamStoreError, match=message):
        store.add("s", (X, train), (X, test), **options)


@pytest.fixture
def pets(store):
    for name, classes in {"one": ["cat", "dog", "fox"], "two": ["dog", "emu"]}.items():
        x, y = random_rows(12, seed=len(classes))[0], np.resize(classes, 12)
        store.add(name, (x, y), (x + 1, y))
    return store


@pytest.mark.parametrize(
    ("labels", "second", "classes"),
    [(None, [0, 1], 3), ("by-name", [1, 3], 4), ("disjoint", [3, 4], 5)],
)
def test_labels_across_sets(pets, tmp_path, labels, second, classes):
    pets.stream("one,two", labels=labels, **PLAIN).save(tmp_path / "lock.json")
    stream = pets.load(tmp_path / "lock.json")
    assert stream[0].train.labels().tolist() == [0, 1, 2] * 4
    assert stream[1].test.arrays()[1].tolist() == second * 6
    assert stream.num_classes == classes
    grouped = pets.stream("one,two", labels=labels, group_by="class", shuffle=False)
    assert [task.train.labels()[0] for task in grouped] == [0, 1, 2, *second]


def test_a_lock_file_pins_the_names_that_labels_follow(pets, tmp_path):
    pets.stream("one,two", labels="by-name").save(tmp_path / "lock.json")
    two = pets["two"]
    pets.add("two", two.train.arrays(), two.test.arrays(), class_names=["cat", "emu"])
    with pytest.raises(StreamStoreError, match="renamed"):
        pets.load(tmp_path / "lock.json")


@pytest.mark.parametrize("arguments", ["emit", "audit", "run --learner ncm --whole-tasks"])
def test_class_names_that_disagree_are_warned_of(pets, arguments):
    def said(*flags):
        return command(*arguments.split(), "one,two", "--root", pets.root, *flags).output

    assert "label 0 is 'cat' in one, but 'dog' in two" in said()
    assert "names disagree" not in said("--set", "labels=by-name")


class Lengths:
    def encode(self, texts):
        return [[len(text)] * 12 for text in texts]


def test_ratings_share_labels_with_concepts_as_in_s_modal(pets, tmp_path):
    reviews = {f"aclImdb/{s}/pos/{n}_{n}.txt": b"x" * n for s in ("train", "test") for n in (7, 8)}
    write_tar(tmp_path / "imdb/aclImdb_v1.tar.gz", reviews)
    lines = (json.dumps({"reviewText": "x" * n, "overall": n % 5 + 1}) for n in range(1, 40))
    (tmp_path / "amazon").mkdir()
    (tmp_path / "amazon/Books_5.json.gz").write_bytes(gzip.compress("\n".join(lines).encode()))
    for name in ("imdb", "amazon"):
        pets.build(name, dataset=name, encoder=Lengths, mirror=tmp_path, unofficial=True, workers=0)
    random = ("--features", "one", "--method", "random", "-k", 2)
    command_json("concepts", "halves", *random, "--root", pets.root)

    assert pets.stream("one,imdb,amazon", concepts="halves", **PLAIN).warnings() == []
    assert "'7' in imdb, but '5' in amazon" in pets.stream("imdb,amazon").warnings()[0]
    forgotten = pets.stream("one,two", concepts="halves", **PLAIN)
    assert "'concept 0' in one, but 'dog' in two" in forgotten.warnings()[0]


def test_default_transforms_on_own_sets_are_pointed_out(pets):
    assert "default 5 permutations and 5 rotations" in pets.stream("one").warnings()[0]
    assert pets.stream("one", permutations=5, rotations=5).warnings() == []
    assert pets.stream("one", group_by="class").warnings() == []
    pets.build("moons-raw", limit=9)
    assert pets.stream("moons-raw").warnings() == []


@pytest.mark.parametrize("group_by", ["class", "domain"])
def test_test_rows_that_no_task_has_are_counted(store, group_by):
    x, y = blobs(200, spread=0.1)
    test, truth = blobs(100, seed=1, spread=0.1)
    truth[:20] = 4
    store.add("s", (x, y, y), (test, truth, truth))
    flags = ("--set", f"group_by={group_by}", "--root", store.root)
    result = command("run", "s", "--learner", "ncm", *flags)
    assert "20 test rows are not scored" in result.stderr
    assert command_json("run", "s", "--learner", "ncm", *flags)["runs"][0]["unscored_rows"] == 20
    kinds = {f["kind"]: f for f in audit(store.stream("s", group_by=group_by))["findings"]}
    assert kinds["unscored rows"]["rows"] == 20
    assert kinds["missing classes"]["split"] == "train"
    assert evaluate(store.stream("s", **PLAIN), "ncm")["mean"]["unscored_rows"] == 0


@pytest.mark.parametrize("learner", ["ncm", "slda", "ranpac", "cd-imm", "er"])
def test_one_huge_label_costs_nothing(store, learner):
    for name, last in (("dense", 3), ("sparse", 9_999_999)):
        splits = [blobs(rows, seed=rows) for rows in (200, 100)]
        store.add(name, *((x, np.where(y == 3, last, y)) for x, y in splits))
    dense, sparse = (store.stream(name, angles=[40]) for name in ("dense", "sparse"))
    expected = evaluate(dense, learner, whole_tasks=True)["runs"][0]["auc_matrix"]
    tracemalloc.start()
    (run,) = evaluate(sparse, learner, whole_tasks=True)["runs"]
    gaps = measure_gaps(sparse)["mean"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (run["auc_matrix"], run["fingerprint"]) == (expected, sparse.fingerprint)
    assert gaps == measure_gaps(dense)["mean"]
    assert peak < 400e6


def test_a_sets_leaks_do_not_depend_on_the_other_sets(store):
    (x, y), (test, _) = random_rows(200, (64,)), random_rows(200, (64,), 1)
    noise = np.linspace(0, 0.03, 200, dtype=np.float32)[:, None] * test  # around the tolerance
    store.add("near", (x, y), (x + noise, y))
    store.add("loud", (100 * test, y), (100 * x, y))

    def leaks(name):
        findings = audit(store.stream(name))["findings"]
        return [f["rows"] for f in findings if f["level"] == "leak" and f["features"] == "near"]

    assert 0 < leaks("near")[0] < 200
    assert leaks("near,loud") == leaks("near")
