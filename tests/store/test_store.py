import json
import pickle
import resource
import tempfile

import numpy as np
import pytest
import zarr
from filelock import FileLock
from helpers import random_rows
from hypothesis import given
from hypothesis import strategies as st

from stream_store import CorruptStoreError, Store, StreamStoreError


@given(
    rows=st.integers(1, 300),
    shape=st.sampled_from([(1,), (7,), (768,), (3, 5, 2)]),
    shard_bytes=st.sampled_from([64, 1000, 1 << 22]),
    mapped=st.booleans(),
)
def test_rows_come_back_exactly_and_plain_zarr_agrees(rows, shape, shard_bytes, mapped):
    train, test = random_rows(rows, shape), random_rows(3, shape, seed=1)
    with tempfile.TemporaryDirectory() as root, pytest.MonkeyPatch.context() as patch:
        patch.setattr("stream_store.store.writer.SHARD_BYTES", shard_bytes)
        if not mapped:
            patch.setattr("stream_store.store.table.CAN_MAP", False)
        features = Store(root).add("s", train=train, test=test, modality="vision")
        group = zarr.open_group(f"{root}/features/s.zarr", mode="r")
        for name, (x, y) in (("train", train), ("test", test)):
            actual_x, actual_y = getattr(features, name).arrays()
            np.testing.assert_array_equal(actual_x, x, strict=True)
            np.testing.assert_array_equal(actual_y, y, strict=True)
            np.testing.assert_array_equal(group[f"{name}/x"][:], x, strict=True)
            np.testing.assert_array_equal(group[f"{name}/y"][:], y)
            np.testing.assert_array_equal(group[f"{name}/row_id"][:], np.arange(len(y)))
        assert features.verify() == []


@pytest.mark.filterwarnings("error")
def test_zarr_finds_no_stray_files(store):
    x, y = random_rows(9)
    path = store.add("s", (x, y, y), (x, y, y)).path
    members = dict(zarr.open_group(path, mode="r")["train"].members())
    assert members.keys() == {"x", "y", "row_id", "domain"}


def truncate(path):
    path.write_bytes(path.read_bytes()[:-1])


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[5] ^= 1
    path.write_bytes(content)


READERS = {
    "set": lambda store, _: store["s"].train.arrays(),
    "task": lambda store, _: store.stream(["s"])[0].train.arrays(),
    "batches": lambda store, _: list(store.stream(["s"])[0].train.batches(7)),
    "task-free": lambda store, _: list(store.stream(["s"]).batches(7)),
    "map-style": lambda store, _: list(store.stream(["s"])[0].train),
    "already read": lambda _, task: list(task.train.batches(7)),
}


@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
@pytest.mark.parametrize("shard", ["x/c.3.0", "y/c.1"])
@pytest.mark.parametrize("damage", [lambda path: path.unlink(), truncate, flip_a_bit])
def test_a_damaged_shard_is_named(store, small_shards, read, shard, damage):
    path = store.add("s", random_rows(200), random_rows(5)).path / "train" / shard
    task = store.stream(["s"])[0]
    task.train.arrays()
    damage(path)
    with pytest.raises(CorruptStoreError, match=f"train/{shard}"):
        read(store, task)
    (problem,) = store["s"].verify()
    assert str(path) in problem


def test_swapped_shards_are_caught(store, small_shards):
    folder = store.add("s", random_rows(200), random_rows(5)).path / "train/x"
    first, second = (folder / "c.0.0").read_bytes(), (folder / "c.1.0").read_bytes()
    (folder / "c.0.0").write_bytes(second)
    (folder / "c.1.0").write_bytes(first)
    assert len(store["s"].verify()) == 2


def test_damaged_metadata_is_caught(store):
    path = store.add("s", random_rows(20), random_rows(5)).path
    (path / "test/x/zarr.json").write_text("{}")
    assert "test/x/zarr.json has been altered" in store["s"].verify()[0]

    manifest = json.loads((path / "zarr.json").read_text())
    manifest["attributes"]["stream_store"]["splits"]["train"]["y"]["shape"] = [19]
    for text in (json.dumps(manifest), "", "[]"):
        (path / "zarr.json").write_text(text)
        with pytest.raises(CorruptStoreError, match="damaged or altered"):
            store["s"]

    manifest["attributes"]["stream_store"]["format"] = 99
    (path / "zarr.json").write_text(json.dumps(manifest))
    with pytest.raises(StreamStoreError, match="Upgrade"):
        store["s"]


def test_many_shards_need_no_open_files(store, small_shards):
    x, y = random_rows(400, (256,))
    store.add("s", (x, y), (x[:1], y[:1]))
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (128, limits[1]))
    try:
        np.testing.assert_array_equal(store["s"].train.arrays()[0], x)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_a_pickled_split_carries_no_rows(store):
    x, y = random_rows(2000, (256,))
    split = store.add("s", (x, y), (x, y)).train
    split.arrays()
    packed = pickle.dumps(split)
    assert len(packed) < 5000
    np.testing.assert_array_equal(pickle.loads(packed).arrays()[0], x)


X, Y = random_rows(10)


@pytest.mark.parametrize(
    ("train", "message"),
    [
        ((X, Y[:9]), "10 rows but labels"),
        ((X, np.eye(10)), "labels of shape"),
        ((X[:0], Y[:0]), "at least one row"),
        ((X[:, 0], Y), "rows, width"),
        ((X[:, :5], Y), "different row shapes"),
        ((X.astype(str), Y), "real numbers"),
        ((X.astype(complex), Y), "real numbers"),
        ((np.where(np.arange(10)[:, None] == 6, np.nan, X), Y), "train split: row 6 .* NaN"),
        ((X.astype(float) * 1e300, Y), "too large for float32"),
        ((X, Y + 0.5), "must be classes"),
        ((X, Y * np.nan), "must be classes"),
        ((X, Y.astype(str)), "all text or all whole numbers"),
        ((X, [None, *Y[1:]]), "none missing"),
        (([[1], [1, 2]], [0, 1]), "cannot be read"),
        (X, r"must be \(x, y\)"),
    ],
)
def test_bad_arrays_are_refused_and_the_old_set_stays(store, train, message):
    before = store.add("s", (X, Y), (X, Y)).fingerprint
    with pytest.raises(StreamStoreError, match=message):
        store.add("s", train, (X, Y))
    assert store["s"].fingerprint == before
    assert store["s"].verify() == []
    assert list(store) == ["s"]


@pytest.mark.parametrize("name", ["", "../up", "a/b", "a,b", ".hidden", "x" * 101, 3])
def test_unsafe_names_are_refused(store, name):
    with pytest.raises(StreamStoreError, match="cannot name"):
        store.add(name, (X, Y), (X, Y))


@pytest.mark.parametrize(
    ("given", "stored", "names"),
    [
        ([7, 1, 7], [7, 1, 7], {1: "1", 7: "7"}),
        ([2.0, 0.0, 2.0], [2, 0, 2], {0: "0", 2: "2"}),
        ([[1], [0], [1]], [1, 0, 1], {0: "0", 1: "1"}),
        ([1, -1, 1], [1, 0, 1], {0: "-1", 1: "1"}),
        (["wren", "owl", "wren"], [1, 0, 1], {0: "owl", 1: "wren"}),
        (np.array(["b", "a", "b"], object), [1, 0, 1], {0: "a", 1: "b"}),
    ],
)
def test_labels(store, given, stored, names):
    features = store.add("s", (X[:3], given), (X[:1], given[:1]))
    assert features.train.labels().tolist() == stored
    assert features.test.labels().tolist() == stored[:1]
    assert features.class_names == names


def test_without_a_test_split_a_fifth_of_each_class_is_held_out(store):
    y = np.repeat([0, 1, 2], [50, 10, 1])
    x = np.arange(61.0)[:, None]
    features = store.add("s", (x, y))
    assert np.bincount(features.test.labels()).tolist() == [10, 2]
    ids = [features.train.row_ids(), features.test.row_ids()]
    assert sorted(np.concatenate(ids)) == list(range(61))
    np.testing.assert_array_equal(features.test.arrays()[0][:, 0], ids[1])


def test_a_second_builder_is_refused(store):
    store.add("s", (X, Y), (X, Y))
    with (
        FileLock(store.root / "features/.staging/s.lock"),
        pytest.raises(StreamStoreError, match="another process"),
    ):
        store.add("s", (X, Y), (X, Y))


def test_an_unknown_set_lists_the_stored_ones(three_sets):
    with pytest.raises(StreamStoreError, match=r"unknown feature set 'A'.*a, b, c"):
        three_sets["A"]
