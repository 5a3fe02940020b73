"""The stream options `layers` and `concat`, against numpy's slicing and concatenation."""

import functools
import pickle
import re
import tempfile
from http.server import SimpleHTTPRequestHandler

import numpy as np
import pytest
from helpers import random_rows
from hypothesis import given, settings
from hypothesis import strategies as st
from layered_sets import SOURCE, joined, sliced, write_set
from loopback import serving

from stream_store import CorruptStoreError, Store, StreamStoreError
from stream_store.store import memory_budget, row_buffer, table

STORED = [0, 3, 10, 11]
RECIPES = [
    {"permutations": 2, "rotations": 1, "blur": 0.3, "switch_probability": 0.5},
    {"increments": 2, "validation": 0.2, "standardise": "columns", "labels": "disjoint"},
    {"group_by": "domain", "imbalance": 2, "standardise": "whiten", "online": True},
    {"ordered": True, "experiences": 2},
    {"angles": [30, 60], "drift": 0.5, "online": True},
    {"si_blurry": [0.5, 0.2], "experiences": 2},
    {"permutations": 0, "rotations": 0, "labels": "disjoint", "online": True},
]


def readings(stream):
    """The arrays that each way of reading a stream gives."""
    for batch in stream.batches(16):
        yield from batch
    for task in stream:
        for split in filter(None, (task.train, task.validation, task.test)):
            yield from (*split.arrays(), split.row_ids(), *split[-1], *split.sample(5))
        for batch in task.train.batches(16, epoch=1, rank=1, world_size=2):
            yield from batch


def assert_same_batches(stream, expected):
    facts = [(s.shape, s.num_classes, s.class_incremental, len(s)) for s in (stream, expected)]
    assert facts[0] == facts[1]
    for ours, theirs in zip(readings(stream), readings(expected), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.fixture
def sets(store):
    """The stored features of two sets with layers, from models of two depths, and one without."""
    return {
        "vit": write_set(store, "vit", 4, STORED),
        "deep": write_set(store, "deep", 6, [3, 22, 23], blocks=24, shard_rows=16),
        "flat": write_set(store, "flat", 5, shard_rows=60),
    }


@pytest.mark.slow
@settings(max_examples=20)
@given(st.data())
def test_a_stream_equals_that_of_a_set_cut_and_joined_by_numpy(data):
    blocks = st.sets(st.integers(0, 5), min_size=1, max_size=3).map(sorted)
    wanted = data.draw(blocks)
    spelt = [data.draw(st.sampled_from([b, b - 6])) for b in data.draw(st.permutations(wanted))]
    names = ["a", "b", "c"][: data.draw(st.integers(1, 3))]
    options = data.draw(st.sampled_from(RECIPES)) | {"seed": data.draw(st.integers(0, 99))}
    with tempfile.TemporaryDirectory() as root, pytest.MonkeyPatch.context() as patch:
        # These choose among mapped shards, one copy of all rows and a copy of each window.
        patch.setattr(
            memory_budget, "MEMORY_BUDGET_BYTES", data.draw(st.sampled_from([1 << 29, 3000, 300]))
        )
        patch.setattr(row_buffer, "MAX_IN_MEMORY_BYTES", data.draw(st.sampled_from([1 << 30, 100])))
        patch.setattr(table, "CAN_MAP", table.CAN_MAP and data.draw(st.integers(0, 3)) < 3)
        store, parts = Store(root), []
        for name in names:
            stored = sorted({*wanted, *data.draw(blocks)})
            width, shard_rows = data.draw(st.integers(2, 9)), data.draw(st.integers(7, 64))
            features = write_set(store, name, width, stored, blocks=6, shard_rows=shard_rows)
            parts.append(sliced(features, stored, wanted))
        write_set(store, "expected", x=joined(*parts))
        stream = store.stream(names, layers=spelt, concat=len(names) > 1, **options)
        assert_same_batches(stream, store.stream("expected", **options))


@pytest.mark.parametrize("options", RECIPES)
def test_the_rows_come_in_the_order_of_the_plain_stream(store, sets, options):
    def order(names, **columns):
        batches = store.stream(names, 3, **options, **columns).batches(16)
        return [batches.truth(n).row_ids.tolist() for n in range(len(batches))]

    assert order("vit") == order("vit", layers=[3]) == order(["vit", "flat"], concat=True)


def test_concat_keeps_the_order_given_and_needs_no_layers(store, sets):
    stream = store.stream(["flat", "vit"], concat=True, permutations=0, rotations=0)
    (task,) = stream
    assert (stream.shape, task.dataset) == ((21,), "flat+vit")
    assert [features.shape for features in stream.feature_sets] == [(5,), (16,)]
    np.testing.assert_array_equal(task.test.arrays()[0], joined(sets["flat"], sets["vit"])["test"])


def test_a_negative_block_counts_from_the_end_of_each_model(store, sets):
    parts = sliced(sets["vit"], STORED, [3, 11]), sliced(sets["deep"], [3, 22, 23], [3, 23])
    options = {"layers": [-1, 3], "permutations": 0, "rotations": 0, "shuffle": False}
    stream = store.stream(["vit", "deep"], concat=True, **options)
    assert stream.recipe.layers == (3, -1)
    np.testing.assert_array_equal(stream[0].train.arrays()[0], joined(*parts)["train"])
    narrow, wide = store.stream(["vit", "deep"], pad=True, **options)
    padded = np.pad(parts[0]["train"], [(0, 0), (0, 4)])
    np.testing.assert_array_equal(narrow.train.arrays()[0], padded)
    np.testing.assert_array_equal(wide.train.arrays()[0], parts[1]["train"])


def test_equal_choices_have_one_fingerprint_and_others_differ(store, sets):
    groups = [
        [None, "all", " ALL", STORED, [-1, -2, 3, 0]],
        [[11], [-1], -1, "-1", np.array([11]), range(11, 12)],
        [[10, 11], [-1, -2], "-2,-1", "[10, -1]"],
        [0, [-12]],
    ]
    found = [{store.stream("vit", layers=each).fingerprint for each in group} for group in groups]
    assert list(map(len, found)) == [1] * 4
    assert len(set.union(*found)) == 4
    assert found[0] == {store.stream("vit", concat=False).fingerprint}
    assert store.stream("vit", layers=0)[0].train != store.stream("vit", layers=3)[0].train


def test_the_fingerprint_covers_which_columns_a_block_has(store, sets):
    before = store.stream("vit", layers=3)
    write_set(store, "vit", layers=[3, 4, 10, 11], x=sets["vit"])
    assert store["vit"].fingerprint == before.feature_sets[0].fingerprint
    assert store.stream("vit", layers=3).fingerprint != before.fingerprint


@pytest.mark.parametrize(
    ("layers", "problem"),
    [
        ([5], "block 5 is not stored"),
        ([-3], "block 9 (given as -3) is not stored"),
        ([12], "the model has no block 12"),
        ([-13], "the model has no block -13"),
        ([3, 3], "block 3 is listed twice"),
        ([11, -1], "block 11 is listed twice, as 11 and -1"),
    ],
)
def test_a_wrong_block_is_refused_with_the_stored_ones(store, sets, layers, problem):
    with pytest.raises(
        StreamStoreError, match=re.escape(f"{problem}. vit stores the layers {STORED}")
    ):
        store.stream("vit", layers=layers)


def test_options_that_cannot_apply_are_refused(store, sets):
    write_set(store, "maps", (2, 3, 3))
    write_set(store, "uneven", layers=[0, 1], x=sets["flat"])
    for layers in ([], "", True, [1.0], "last", "3-0", {0: 1}, [[0]]):
        with pytest.raises(StreamStoreError, match="block numbers"):
            store.stream("vit", layers=layers)
    for names, options, message in [
        ("flat", {"layers": -1}, "flat stores no layers"),
        ("flat", {"layers": "all"}, "flat stores no layers"),
        (["vit", "flat"], {"layers": -1, "concat": True}, "flat stores no layers"),
        ("uneven", {"layers": 0}, "cannot be divided"),
        ("vit", {"concat": True}, "two or more feature sets"),
        (["vit", "maps"], {"concat": True}, "maps holds feature maps of shape 2x3x3"),
    ]:
        with pytest.raises(StreamStoreError, match=message):
            store.stream(names, **options)


def hashes(positions, changed=-1):
    return np.stack([positions, positions == changed], axis=1)


@pytest.mark.parametrize(
    ("change", "difference"),
    [
        ({"rows": {"train": 60, "test": 20}}, "numbers of test rows: 21 and 20"),
        (
            {"row_id": lambda n: 2 * n + (n > 57)},
            "row ids of 2 of their 60 train rows, first at row 58",
        ),
        ({"y": lambda n: np.where(n == 5, 0, n % 4)}, "labels of 1 of their 60 train rows"),
        ({"domain": lambda n: n % 2}, "the domains of"),
        ({"domain": None}, "domains: only a has any"),
        ({"time": lambda n: n}, "the times of"),
        ({"time": None}, "times: only a has any"),
        ({"class_names": {0: "cat", 1: "cow"}}, "class names: 1 is 'dog' in the first and 'cow'"),
        ({"domain_names": {0: "day"}}, "domain names: 1 is 'dusk' in the first and missing"),
        ({"input_hash": functools.partial(hashes, changed=7)}, "input hashes of 1 of their 60"),
        ({"source": SOURCE | {"dataset": "birds"}}, "sources: dataset is 'pets' in the first"),
        ({"source": SOURCE | {"origin": "elsewhere"}}, "sources: origin is"),
    ],
)
def test_concat_names_how_the_rows_differ(store, change, difference):
    write_set(store, "a", input_hash=hashes)
    write_set(store, "b", **change)
    with pytest.raises(StreamStoreError, match=f"a and b differ in .*{difference}"):
        store.stream(["a", "b"], concat=True)


def test_hashes_of_the_rows_count_for_more_than_their_origin(store):
    write_set(store, "plain")
    write_set(store, "a", input_hash=hashes)
    write_set(store, "moved", input_hash=hashes, source=SOURCE | {"origin": "elsewhere"})
    write_set(store, "other", input_hash=functools.partial(hashes, changed=0))
    for name, rows_hash in [("c", "1"), ("d", "1"), ("e", "2")]:
        write_set(store, name, source={"dataset": name, "origin": name, "rows_hash": rows_hash})
    for names in (["a", "moved"], ["plain", "other"], ["c", "d"]):
        assert store.stream(names, concat=True).shape == (8,)
    with pytest.raises(StreamStoreError, match="a and other differ in the input hashes"):
        store.stream(["plain", "a", "other"], concat=True)
    with pytest.raises(StreamStoreError, match="rows_hash is '1' in the first and '2'"):
        store.stream(["c", "e"], concat=True)


@pytest.mark.parametrize("holdout", [None, 0])
def test_sets_from_arrays_are_joined_with_their_rows_aligned(store, holdout):
    x, y = random_rows(80, (9,))
    store.add("left", (x[:, :4], y), holdout=holdout)
    store.add("right", (x[:, 4:], y), holdout=holdout)
    (task,) = store.stream(["left", "right"], concat=True, permutations=0, rotations=0)
    for split in (task.train, task.test):
        np.testing.assert_array_equal(split.arrays()[0], x[split.row_ids()])


def test_lock_files_pickles_and_other_seeds_keep_the_columns(store, sets, tmp_path):
    options = {"permutations": 2, "rotations": 0, "standardise": "columns", "online": True}
    stream = store.stream(["vit", "deep"], 1, layers=-1, concat=True, **options)
    write_set(
        store,
        "expected",
        x=joined(
            {k: x[:, -4:] for k, x in sets["vit"].items()},
            {k: x[:, -6:] for k, x in sets["deep"].items()},
        ),
    )
    expected = store.stream("expected", 1, **options)
    stream.save(tmp_path / "lock.json")
    for again in (store.load(tmp_path / "lock.json"), pickle.loads(pickle.dumps(stream))):
        assert again.fingerprint == stream.fingerprint
        assert_same_batches(again, expected)
    assert_same_batches(stream.with_seed(2), expected.with_seed(2))
    write_set(store, "deep", 7, [3, 22, 23], blocks=24)
    with pytest.raises(StreamStoreError, match="other features: deep has fingerprint"):
        store.load(tmp_path / "lock.json")


class QuietFiles(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.mark.parametrize("held_bytes", [1 << 29, 300])
def test_a_url_gives_what_the_folder_does(store, sets, tmp_path, monkeypatch, held_bytes):
    monkeypatch.setattr(memory_budget, "MEMORY_BUDGET_BYTES", held_bytes)
    options = {"layers": [3, -1], "concat": True, "increments": 2}
    with serving(functools.partial(QuietFiles, directory=store.root)) as server:
        server.socket.listen(64)  # shards are fetched by many threads at once
        remote = Store(server.url, cache=tmp_path / "cache").stream(["vit", "deep"], **options)
        assert_same_batches(remote, store.stream(["vit", "deep"], **options))


@pytest.mark.parametrize("can_map", [True, False])
def test_joined_sets_do_not_evict_each_other(store, sets, monkeypatch, can_map):
    evicted = []
    monkeypatch.setattr(
        memory_budget, "MEMORY_BUDGET_BYTES", 5000
    )  # each set fits by itself, and both do not
    monkeypatch.setattr(memory_budget, "_HOLDERS", type(memory_budget._HOLDERS)())
    monkeypatch.setattr(table, "CAN_MAP", can_map)
    for holder in ("table.MappedTable", "shards._RetainedBuffer"):
        monkeypatch.setattr(f"stream_store.store.{holder}.evict", lambda h: evicted.append(h))
    stream = store.stream(["vit", "deep"], concat=True)
    assert sum(len(y) for _, y in stream[0].train.batches(4)) == 60
    assert evicted == []


@pytest.mark.parametrize("layers", [None, [3]])
def test_damage_to_any_joined_set_is_found(store, sets, layers):
    stream = store.stream(["vit", "deep"], concat=True, layers=layers)
    stream[0].train.arrays()
    shard = store.root / "features/deep.zarr/train/x/c.1.0"
    shard.write_bytes(bytes(shard.stat().st_size))
    with pytest.raises(CorruptStoreError, match=r"deep\.zarr/train/x/c\.1\.0 fails its hash"):
        stream[0].train.arrays()


@pytest.mark.parametrize("fits", [True, False])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_batches_on_a_device_equal_numpys(store, sets, monkeypatch, fits, device):
    monkeypatch.setattr("stream_store.store.shards.available_bytes", lambda _: fits * 1e12)
    for names in (["vit"], ["vit", "deep"]):
        stream = store.stream(names, layers=[3, -1], concat=len(names) > 1, **RECIPES[0])
        pairs = zip(stream.batches(16, device=device), stream.batches(16), strict=True)
        for (tensor, _), (array, _) in pairs:
            assert tensor.device.type == device
            np.testing.assert_array_equal(tensor.cpu().numpy(), array)
