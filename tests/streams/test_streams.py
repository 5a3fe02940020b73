import itertools
import json
import random
import shutil
from collections import Counter

import numpy as np
import pytest
import torch
from helpers import random_rows
from torch.utils.data import DataLoader

from stream_store import Store, StreamStoreError


def joined(batches):
    x, y = zip(*batches, strict=True)
    return np.concatenate(x), np.concatenate(y)


def test_every_set_gets_the_same_ten_transforms(three_sets):
    stream = three_sets.stream(["a", "b", "c"], seed=3)
    assert len(stream) == len({task.name for task in stream}) == 30
    uses = Counter(task.transform for task in stream)
    assert set(uses.values()) == {3}
    assert Counter(each.kind for each in uses) == {"permutation": 5, "rotation": 5}
    assert stream[-1] == stream[29] == list(stream)[29] == stream[28:][1]
    with pytest.raises(IndexError):
        stream[30]


def test_gaps(three_sets):
    stream = three_sets.stream("a,b,c")
    expected = {"ab": "in-modal", "ac": "cross-modal", "bc": "cross-modal"}
    assert stream[0].gap is None
    for before, task in itertools.pairwise(stream):
        pair = "".join(sorted(before.dataset + task.dataset))
        assert task.gap == expected.get(pair, "distribution")
    assert len({task.gap for task in stream[1:]}) == 3


def test_with_no_transforms_each_set_is_one_plain_task(three_sets):
    (task,) = three_sets.stream("a", permutations=0, rotations=0)
    np.testing.assert_array_equal(task.train.arrays()[0], three_sets["a"].train.arrays()[0])


def test_every_way_of_reading_gives_its_own_splits_rows(three_sets):
    """Labels identify rows, so this also shows that train and test never mix."""
    stream = three_sets.stream("a,b,c", permutations=1, rotations=1)
    for task, name in itertools.product(stream, ("train", "test")):
        stored_x, stored_y = getattr(three_sets[task.dataset], name).arrays()
        split = getattr(task, name)
        loader = ((x.numpy(), y.numpy()) for x, y in DataLoader(split, 16, shuffle=True))
        one_by_one = ((x[None], [y]) for x, y in split)
        for batches in (split.batches(16), [split.arrays()], loader, one_by_one):
            x, y = joined(batches)
            np.testing.assert_array_equal(np.sort(y), stored_y, strict=True)
            np.testing.assert_array_equal(x[y.argsort()], task.transform(stored_x), strict=True)
    trained = {label for name in "abc" for label in three_sets[name].train.labels()}
    tested = {label for task in stream for _, y in task.test.batches(16) for label in y}
    assert set(joined(stream.batches(16))[1]) == trained
    assert not trained & tested


def test_training_order_depends_on_task_and_epoch_but_not_batch_size(three_sets):
    first, second = three_sets.stream("a")[:2]

    def order(batches):
        return joined(batches)[1].tolist()

    batches = first.train.batches(16)
    assert [len(y) for _, y in batches] == [16, 16, 16, 16, 6]
    assert len(batches) == 5
    assert order(batches) == order(batches) == order(first.train.batches(9)) != list(range(70))
    assert next(batches)[1].tolist() == order(batches)[:16]
    assert order(batches) != order(first.train.batches(16, epoch=1))
    assert order(batches) != order(second.train.batches(16))
    assert order(first.test.batches(16)) == list(range(70, 100))


def test_task_free_batches_are_each_tasks_epochs_in_turn(three_sets):
    stream = three_sets.stream("a,c", permutations=2, rotations=0, epochs=3, switch_probability=1)
    expected = []
    for task in stream:
        x, y = joined(b for epoch in range(4) for b in task.train.batches(16, epoch=epoch))
        rows = {70: 14, 90: 17}[len(task.train)] * 16  # three epochs, rounded up to whole batches
        expected.append((x[:rows], y[:rows]))
    batches = stream.batches(16)
    assert len(batches) == 2 * (14 + 17)
    for found, wanted in zip(joined(batches), joined(expected), strict=True):
        np.testing.assert_array_equal(found, wanted)


def test_by_default_a_task_runs_99_batches_past_its_two_epochs_on_average(three_sets):
    stream = three_sets.stream("a", permutations=5000, rotations=0)
    assert len(stream.batches(10)) / 5000 - 14 == pytest.approx(99, rel=0.05)


def test_batches_belong_to_the_caller(three_sets):
    for rotations in (0, 1):
        (task,) = three_sets.stream("a", permutations=0, rotations=rotations)
        before = joined(task.train.batches(16))
        for x, y in task.train.batches(16):
            assert x.flags.c_contiguous
            x[:], y[:] = 0, 0
        for found, wanted in zip(joined(task.train.batches(16)), before, strict=True):
            np.testing.assert_array_equal(found, wanted)


def test_a_device_gives_tensors(three_sets):
    task = three_sets.stream("a")[0]
    x, y = next(task.train.batches(8, device="cpu"))
    assert (x.dtype, y.dtype) == (torch.float32, torch.int64)
    np.testing.assert_array_equal(x.numpy(), next(task.train.batches(8))[0])
    with pytest.raises(StreamStoreError, match="cannot use device 'gpu'"):
        task.train.batches(8, device="gpu")


def test_no_global_generator_is_touched(three_sets):
    def states():
        legacy = np.random.get_state()  # noqa: NPY002
        return random.getstate(), legacy[1].tolist(), legacy[2], torch.get_rng_state().tolist()

    before = states()
    list(three_sets.stream("a,c").batches(64))
    assert states() == before


def test_ranks_get_adjacent_slices_and_resume_anywhere(three_sets):
    stream = three_sets.stream("a,c", permutations=1, rotations=1)
    whole = [y.tolist() for _, y in stream.batches(12)]
    batches = stream.batches(12)
    list(itertools.islice(batches, 40))
    state = json.loads(json.dumps(batches.state_dict()))
    ranks = [stream.batches(12, rank=rank, world_size=3) for rank in range(3)]
    for rank in ranks:
        rank.load_state_dict(state)
    assert [joined(step)[1].tolist() for step in zip(*ranks, strict=True)] == whole[40:]
    with pytest.raises(StreamStoreError, match="another stream"):
        three_sets.stream("a,c", seed=1).batches(12).load_state_dict(state)
    with pytest.raises(StreamStoreError, match="another batch_size"):
        stream.batches(24).load_state_dict(state)


def test_a_lock_file_pins_features_and_order(three_sets, tmp_path):
    path = tmp_path / "paper.json"
    stream = three_sets.stream("a,c", seed=5, epochs=1)
    stream.save(path)
    copy = Store(shutil.copytree(three_sets.root, tmp_path / "elsewhere"))
    assert copy.load(path).fingerprint == stream.fingerprint
    assert list(copy.load(path)) == list(stream)

    copy.add("c", random_rows(5, (24,)), random_rows(5, (24,)))
    with pytest.raises(StreamStoreError, match="other features: c has"):
        copy.load(path)
    path.write_text(path.read_text().replace('"seed": 5', '"seed": 6'))
    with pytest.raises(StreamStoreError, match="edited"):
        three_sets.load(path)
    for text in ("", "[]", '{"format": 1}'):
        path.write_text(text)
        with pytest.raises(StreamStoreError, match="not a lock file"):
            three_sets.load(path)


def test_recipes_come_from_params_and_travel_with_the_data(three_sets, tmp_path):
    params = tmp_path / "params.yaml"
    params.write_text("recipes:\n  mine: {features: [a, c], permutations: 1, rotations: 2}")
    stream = three_sets.stream("mine")
    assert len(stream) == 6
    assert len(three_sets.stream("mine", rotations=0)) == 2
    stream.save(three_sets.root / "streams/mine/seed-0.json")
    params.unlink()
    assert three_sets.stream("mine").fingerprint == stream.fingerprint


def test_built_in_recipes_need_no_project(store):
    store.add("mnist-pixels", random_rows(5), random_rows(5))
    assert len(store.stream("pmnist")) == 10


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda s: s.stream("pmnsit"), "Did you mean 'pmnist'"),
        (lambda s: s.stream([]), "at least one"),
        (lambda s: s.stream(["a", "a"]), "listed twice"),
        (lambda s: s.stream(["a", "wide"]), "a is 24, wide is 30"),
        (lambda s: s.stream("grey"), "one channel"),
        (lambda s: s.stream("narrow"), "one column.*permutations=0"),
        (lambda s: s.stream("a", seed=-1), "seed must be"),
        (lambda s: s.stream("a", seed=1.5), "seed must be"),
        (lambda s: s.stream("a", permutations=-1), "permutations"),
        (lambda s: s.stream("a", permutations=10**9), "100000"),
        (lambda s: s.stream("a", rotations=True), "must be a number"),
        (lambda s: s.stream("a", switch_probability=0), "switch_probability"),
        (lambda s: s.stream("a").batches(0), "batch_size"),
        (lambda s: s.stream("a").batches(10, world_size=3), "must divide"),
        (lambda s: s.stream("a").batches(10, rank=2, world_size=2), "rank 2"),
        (lambda s: s.stream("a")[0].train.batches(4, epoch=-1), "epoch"),
    ],
)
def test_mistakes_are_named(three_sets, make, message):
    three_sets.add("wide", random_rows(4, (30,)), random_rows(4, (30,)))
    three_sets.add("narrow", random_rows(4, (1,)), random_rows(4, (1,)))
    three_sets.add("grey", random_rows(4, (1, 3, 3)), random_rows(4, (1, 3, 3)))
    with pytest.raises(StreamStoreError, match=message):
        make(three_sets)


def test_tasks_are_equal_only_with_the_same_rows(three_sets, tmp_path):
    def first(store, seed, **options):
        return store.stream("a", seed, group_by="class", experiences=1, **options)[0]

    halves = [three_sets.stream("a", seed, group_by="class", experiences=2) for seed in (0, 1)]
    same_name = [next(task for task in each if task.name == "a/part-0") for each in halves]
    assert same_name[0].train != same_name[1].train
    unshuffled = three_sets.stream("a", group_by="class", experiences=2, shuffle=False)
    assert (
        unshuffled[0] != three_sets.stream("a", group_by="class", experiences=3, shuffle=False)[0]
    )

    copy = Store(shutil.copytree(three_sets.root, tmp_path / "elsewhere"))
    assert {first(three_sets, 0)} == {first(copy, 0)}
    copy.add("a", random_rows(9, (24,)), random_rows(9, (24,)))
    assert first(three_sets, 0) != first(copy, 0)


@pytest.mark.parametrize(
    "foreign",
    ["- a list", "lr: !!python/tuple [1]", "{{ template }}", "streams: 4", "recipes: {a: soup}"],
)
def test_other_files_block_no_stream(three_sets, tmp_path, foreign):
    (tmp_path / "params.yaml").write_text(foreign)
    for seed in (0, 1):
        three_sets.stream("c", seed, tasks=3).save(three_sets.root / f"streams/ok/seed-{seed}.json")
    (three_sets.root / "streams/broken").mkdir()
    for name in ("broken", "ok"):
        (three_sets.root / f"streams/{name}/seed-0.json").write_text("{")
    assert [len(three_sets.stream(name)) for name in ("a", "a,b", "ok")] == [10, 20, 3]
    assert len(three_sets.build("moons-raw", limit=4).train) == 4
    with pytest.raises(StreamStoreError, match="not a lock file"):
        three_sets.stream("broken")


def test_a_syntax_error_in_the_projects_params_is_reported(three_sets, tmp_path):
    (tmp_path / "params.yaml").write_text("recipes:\n  a: {features: [a], epochs: 9\n")
    with pytest.raises(StreamStoreError, match="not valid YAML"):
        three_sets.stream("a")
