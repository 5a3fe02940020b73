"""The field's streams: class orders, increments, domain orders and Si-Blurry."""

import numpy as np
import pytest
from helpers import blobs, command, command_error, command_json, edit_params
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from stream_store import Store, StreamStoreError
from stream_store.streams.recipe import Recipe

ANIMALS = ["ant", "bee", "cat", "dog", "eel", "fox", "gnu", "hen", "ibis", "jay"]
STYLES = ["art", "cartoon", "photo", "sketch"]
PROTOCOLS = [
    {"class_order": 1993, "increments": [4, 3]},
    {"class_order": ANIMALS[::-1], "experiences": 2},
    {"increments": 5, "shuffle": True, "epochs": 2},
    {"increments": 5, "online": False},
    {"domain_order": ["photo", "art"]},
    {"si_blurry": [0.5, 0.2], "experiences": 3},
]


def numbered(rows, classes):
    """A row's one feature is its number."""
    return np.arange(rows)[:, None], np.arange(rows) % classes


@pytest.fixture(scope="module")
def zoo(tmp_path_factory):
    store = Store(tmp_path_factory.mktemp("zoo") / "data")
    splits = [(*numbered(n, 10), np.array(STYLES)[np.arange(n) // 10 % 4]) for n in (400, 80)]
    store.add("zoo", *splits, class_names=ANIMALS)
    store.add("hundred", numbered(5000, 100), numbered(200, 100))
    store.add("wide", blobs(200, classes=10))
    store.add("stars", numbered(30, 3), numbered(6, 3), class_names=["1", "2", "3"])
    return store


def classes(stream):
    return [task.classes for task in stream]


def given_rows(batches):
    return [int(value) for x, _ in batches for value in x[:, 0]]


def test_a_number_gives_pycils_order(zoo):
    """The two orders that PyCIL and PILOT print in their logs."""
    order = [c for (c,) in classes(zoo.stream("hundred", class_order=1993))]
    assert order[:10] == [68, 56, 78, 8, 23, 84, 90, 65, 74, 76]
    for seed in (0, 7):
        stream = zoo.stream("zoo", seed, class_order=1993, increments=1)
        assert classes(stream) == [[4], [2], [7], [6], [0], [3], [5], [8], [9], [1]]
    assert classes(zoo.stream("zoo", class_order=0))[:3] == [[2], [8], [4]]


@pytest.mark.parametrize(
    ("increments", "sizes"),
    [
        (10, [10] * 10),
        ("0, 20", [20] * 5),
        ([50, 10], [50, 10, 10, 10, 10, 10]),
        ("[40, 5, 25]", [40, 5, 25, 25, 5]),
        (np.int64(50), [50, 50]),
        (30, [30, 30, 30, 10]),
        (100, [100]),
    ],
)
def test_increments(zoo, increments, sizes):
    stream = zoo.stream("hundred", increments=increments)
    assert list(map(len, classes(stream))) == sizes
    assert np.concatenate(classes(stream)).tolist() == list(range(100))
    for task in stream:
        assert np.unique(task.test.labels()).tolist() == task.classes
        assert (task.train.arrays()[0][:, 0] % 100 == task.train.labels()).all()


@pytest.mark.parametrize(
    "order",
    [ANIMALS[::-1], ", ".join(ANIMALS[::-1]), np.arange(10)[::-1], range(9, -1, -1)],
    ids=["names", "typed", "array", "range"],
)
def test_a_listed_order(zoo, order):
    stream = zoo.stream("zoo", class_order=order, increments=[2, 4])
    assert classes(stream) == [[8, 9], [4, 5, 6, 7], [0, 1, 2, 3]]


def test_numbers_that_can_only_be_names(zoo):
    assert classes(zoo.stream("stars", class_order=[3, 1, 2])) == [[2], [0], [1]]
    assert classes(zoo.stream("stars", class_order=[1, 2, 0])) == [[1], [2], [0]]


def test_shuffle_draws_the_class_order_and_keeps_the_base_task_first(zoo):
    drawn = [classes(zoo.stream("zoo", seed, increments=[6, 2], shuffle=True)) for seed in range(5)]
    assert {tuple(map(len, each)) for each in drawn} == {(6, 2, 2)}
    assert len({tuple(each[0]) for each in drawn}) > 1


@pytest.mark.parametrize("epochs", [None, 1, 2, 3])
def test_a_task_gives_each_row_once_an_epoch(zoo, epochs):
    stream = zoo.stream("zoo", class_order=1993, increments=[4, 3], epochs=epochs)
    rows, start = given_rows(stream.batches(64)), 0
    for task in stream:
        for _ in range(epochs or 1):
            own = rows[start : start + len(task.train)]
            assert sorted(own) == task.train.row_ids().tolist() != own
            start += len(own)
    assert start == len(rows)


def test_domain_order(zoo):
    stream = zoo.stream("zoo", domain_order=["photo", "art", "cartoon"])
    assert [task.name for task in stream] == ["zoo/photo", "zoo/art", "zoo/cartoon"]
    for task, domain in zip(stream, [2, 0, 1], strict=True):
        for split in (task.train, task.test):
            assert set(split.arrays()[0][:, 0] // 10 % 4) == {domain}
    assert stream.unused_rows["test"] == 20
    assert len(given_rows(stream.batches(64))) == 300


@given(st.integers(0, 1000), st.sampled_from([0, 0.29, 0.5, 1]), st.sampled_from([0, 0.1, 0.5]))
def test_si_blurry_moves_only_that_share_of_the_blurry_rows(zoo, seed, disjoint, moved):
    stream = zoo.stream("hundred", seed, si_blurry=[disjoint, moved])
    assert sorted(given_rows(stream.batches(512))) == list(range(5000))
    counts = np.array([np.bincount(task.train.labels(), minlength=100) for task in stream])
    tests = np.array([np.bincount(task.test.labels(), minlength=100) for task in stream])
    assert len(stream) == 5
    assert counts.sum(1).all()
    assert (tests.max(0) == 2).all()  # a class's test rows are all in its home task
    assert tests.sum() == 200
    away = np.where(tests, 0, counts).sum(0)
    assert (away == 0).sum() >= round(100 * disjoint)
    assert away.sum() <= 5000 * (1 - disjoint) * moved


def test_si_blurry_has_uneven_tasks_and_a_fifth_of_moved_rows_land_at_home(zoo):
    sizes, away = [], []
    for seed in range(60):
        stream = zoo.stream("hundred", seed, si_blurry=[0.5, 0.4])
        sizes.append([len(task.train) for task in stream])
        away.append(sum((~np.isin(t.train.labels(), t.test.labels())).sum() for t in stream))
    assert np.mean(away) == pytest.approx(2500 * 0.4 * 4 / 5, rel=0.03)
    np.testing.assert_allclose(np.mean(sizes, 0), 1000, rtol=0.2)
    # Uniform cuts give each task a Beta(1, 4) share, whose deviation is 0.163, of three pools.
    assert np.std(sizes) == pytest.approx(0.163 * np.linalg.norm([2500, 1500, 1000]), rel=0.2)


@pytest.mark.parametrize("options", PROTOCOLS, ids=str)
def test_locks_resuming_ranks_and_validation(zoo, tmp_path, options):
    stream = zoo.stream("zoo", 3, validation=0.25, **options)
    rows = given_rows(stream.batches(32))
    stream.save(tmp_path / "lock.json")
    loaded = zoo.load(tmp_path / "lock.json")
    assert given_rows(loaded.batches(32)) == rows
    assert loaded.with_seed(4).with_seed(3).fingerprint == stream.fingerprint

    ranks = [loaded.batches(32, rank=rank, world_size=2) for rank in range(2)]
    for batches in ranks:
        batches.load_state_dict(stream.batches(32).state_dict(2))
    assert given_rows(half for pair in zip(*ranks, strict=True) for half in pair) == rows[64:]

    held = [row for task in stream for row in task.validation.row_ids().tolist()]
    assert len(held) == len(set(held)) > 0
    assert not set(held) & set(rows)


def test_keywords_override_a_recipe(zoo):
    params = zoo.root.parent / "params.yaml"
    params.write_text("recipes: {}")
    recipes = {
        "pairs": {"features": ["zoo"], "class_order": 1993, "increments": 2},
        "halves": {"features": ["zoo"], "group_by": "class", "experiences": 2},
    }
    edit_params(zoo.root.parent, recipes=recipes)
    assert classes(zoo.stream("pairs", experiences=2))[0] == [0, 2, 4, 6, 7]
    assert classes(zoo.stream("halves", class_order=1993))[0] == [0, 2, 4, 6, 7]
    assert classes(zoo.stream("halves", increments=3))[0] == [0, 1, 2]
    assert len(given_rows(zoo.stream("pairs", epochs=2).batches(64))) == 800
    assert len(given_rows(zoo.stream("pairs", online=False).batches(64))) > 800


def test_the_pipeline_notices_epochs_that_equal_the_old_default():
    plain = {"features": ["zoo"], "increments": 2}
    planned = [
        Recipe.parse(each, "").planned()["epochs"] for each in (plain, plain | {"epochs": 2})
    ]
    assert planned == [1, 2]


def test_emit_names_the_domains_and_relabelled_classes_of_each_task(store):
    store.add("s", *[(*numbered(12, 2), ["s2", "s10", "s1"] * 4)] * 2, class_names=["no", "yes"])
    flags = ["s", "--root", store.root, "--set", "shuffle=false", "--set"]
    lines = command("emit", *flags, "group_by=domain").stdout.splitlines()[1:]
    domain_names = store["s"].domain_names
    in_order = [
        domain_names[t.train.domains()[0]]
        for t in store.stream("s", group_by="domain", shuffle=False)
    ]
    assert [line.split()[-1] for line in lines] == ["domains", *in_order]
    tasks = command_json("emit", *flags, "group_by=class", "--set", "relabel=true")["tasks"]
    assert [(t["classes"], t["class_names"]) for t in tasks] == [([0], ["no"]), ([0], ["yes"])]


def test_the_command(zoo):
    flags = ["--root", zoo.root, "--set", "class_order=1993", "--set", "increments=[4,3]"]
    described = command_json("emit", "zoo", *flags)
    assert described["fingerprint"] == zoo.stream("zoo", **PROTOCOLS[0]).fingerprint
    assert [task["classes"] for task in described["tasks"]] == [[2, 4, 6, 7], [0, 3, 5], [1, 8, 9]]
    names = [ANIMALS[label] for label in (2, 4, 6, 7)]
    assert described["tasks"][0]["class_names"] == names
    assert f"2, 4, 6, 7  {', '.join(names)}" in command("emit", "zoo", *flags).stdout
    assert "of its own" in command_error("emit", "zoo", *flags[:3], "class_order=1,increments=2")
    assert "zoo/art" in command("emit", "zoo", *flags[:3], "domain_order=photo, art").stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"class_order": ANIMALS[:8]}, "leaves out ibis, jay"),
        ({"class_order": [0, 1, 1]}, "1 twice"),
        ({"class_order": ["Cat"]}, "Did you mean 'cat'"),
        ({"class_order": list(range(1, 11))}, "unknown class 10"),
        ({"class_order": -1}, "as a seed"),
        ({"class_order": True}, "as a seed"),
        ({"class_order": 2**32}, "as a seed"),
        ({"class_order": [0.5]}, "neither a name nor a whole number"),
        ({"class_order": set(ANIMALS)}, "in order"),
        ({"class_order": []}, "empty"),
        ({"class_order": 1, "increments": [6, 2], "shuffle": True}, "move the first task"),
        ({"increments": 11}, "only 10 classes"),
        ({"increments": [10, 2]}, "only 10 classes"),
        ({"increments": 0}, "at least one class"),
        ({"increments": [2, 0]}, "at least one class"),
        ({"increments": 2, "experiences": 5}, "leave `experiences` out"),
        ({"increments": 2, "group_by": "domain"}, "cannot go with `group_by`"),
        ({"domain_order": ["photos"]}, "Did you mean 'photo'"),
        ({"domain_order": ["art", "art"]}, "twice"),
        ({"domain_order": ["art"], "class_order": 1}, "cannot go with"),
        ({"si_blurry": [50, 10]}, "less than or equal to 1"),
        ({"si_blurry": 0.5}, "two shares"),
        ({"si_blurry": [0.5, 0.1], "increments": 2}, "cannot go with"),
        ({"si_blurry": [0.5, 0.1], "relabel": True}, "relabel"),
        ({"si_blurry": [1, 0], "experiences": 11}, "fewer `experiences`"),
        ({"si_blurry": [0.5, 0.1], "experiences": 10**12}, "fewer `experiences`"),
    ],
)
def test_mistakes_are_named(zoo, options, message):
    with pytest.raises(StreamStoreError, match=message):
        zoo.stream("zoo", **options)


@pytest.mark.parametrize(("names", "warned"), [(["1", "2", "10"], True), (["01", "02"], False)])
def test_folders_that_torchvision_numbers_otherwise(store, tmp_path, names, warned):
    random = np.random.default_rng(0)
    for name in names:
        (folder := tmp_path / "set" / name).mkdir(parents=True)
        for number in range(3):
            Image.fromarray(random.integers(255, size=(4, 4), dtype="u1")).save(
                folder / f"{number}.png"
            )
    store.build("set", tmp_path / "set", encoder="pixels")
    assert (
        any("ImageFolder" in each for each in store.stream("set", class_order=1993).warnings())
        == warned
    )


@pytest.mark.parametrize(
    ("name", "options", "warning"),
    [
        ("zoo", {"class_order": 1993, "tasks": 5}, "ends the stream early"),
        ("wide", {"si_blurry": [0.5, 0.1], "tasks": 10}, "set experiences=10"),
        ("zoo", {"class_order": 1993, "shuffle": True}, "only reorders"),
        ("zoo,stars", {"increments": 2, "labels": "disjoint"}, "each feature set separately"),
    ],
)
def test_a_likely_misreading_is_pointed_out(zoo, name, options, warning):
    assert warning in " ".join(zoo.stream(name, **options).warnings())
    assert zoo.stream("zoo", class_order=1993, tasks=10).warnings() == []


def test_a_set_without_domains(zoo):
    with pytest.raises(StreamStoreError, match="no domains"):
        zoo.stream("stars", domain_order=["a"])
