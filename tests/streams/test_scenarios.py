import itertools
from collections import Counter

import numpy as np
import pytest
import torch
from helpers import random_rows

from stream_store import StreamStoreError
from stream_store._util import seeding

PLAIN = {"permutations": 0, "rotations": 0}


@pytest.fixture
def balanced(store):
    """Three classes of 400 rows. A row's first feature is its id."""
    ids = np.arange(1200)
    rows = np.column_stack([ids, -ids]), ids % 3, ids % 6
    store.add("s", rows, tuple(column[:30] for column in rows))
    return store


def truths(batches):
    return [batches.truth() for _ in batches]


def test_the_truth_explains_every_row_of_every_batch(three_sets):
    stream = three_sets.stream("a,c", tasks=5, blur=0.6, switch_probability=0.2)
    tasks = [task.train.arrays() for task in stream]
    batches = stream.batches(16, rank=1, world_size=2)
    for number, batch in enumerate(batches):
        assert type(batch) is tuple
        (x, y), truth = batch, batches.truth()
        assert truth.domains is None
        for place, (task, row) in enumerate(zip(truth.tasks, truth.row_ids, strict=True)):
            assert (x[place].tolist(), y[place]) == (
                tasks[task][0][row].tolist(),
                tasks[task][1][row],
            )
        batches.truth(number // 2)  # asking about the past disturbs nothing
    with pytest.raises(StreamStoreError, match="past the stream's"):
        batches.truth(len(batches))


def test_the_truth_has_domains(balanced):
    truth = balanced.stream("s").batches(64).truth(500)
    np.testing.assert_array_equal(truth.domains, truth.row_ids % 6)


def test_online_gives_each_row_of_each_task_once_in_full_batches(balanced):
    batches = balanced.stream("s", tasks=3, online=True, blur=0.4).batches(64)
    seen = truths(batches)
    assert [len(truth.tasks) for truth in seen] == [64] * 56 + [16]
    pairs = [pair for truth in seen for pair in zip(truth.tasks, truth.row_ids, strict=True)]
    assert sorted(pairs) == list(itertools.product(range(3), range(1200)))


@pytest.mark.parametrize("blur", [0, 0.2, 0.5])
def test_blur_is_the_share_of_a_task_that_overlaps_its_neighbours(balanced, blur):
    stream = balanced.stream("s", tasks=3, epochs=10, switch_probability=1, blur=blur)
    owners = np.concatenate([truth.tasks for truth in truths(stream.batches(100))])
    assert np.bincount(owners).tolist() == [12_000] * 3
    middle, reach = owners[12_000:24_000], int(blur * 6000)
    assert (middle[reach : 12_000 - reach] == 1).all()
    # The chance of a neighbour's row falls from 1/2 to 0, so it averages 1/4 over the overlap.
    assert (middle != 1).mean() == pytest.approx(blur / 4, rel=0.1)
    if blur:
        assert (middle[: reach // 2] == 0).mean() == pytest.approx(3 / 8, abs=0.05)
        assert (middle[reach // 2 : reach] == 0).mean() == pytest.approx(1 / 8, abs=0.05)


def test_the_blurs_draws_are_splitmix64s(monkeypatch):
    monkeypatch.setattr(seeding, "integer", lambda *_: 0)
    published = np.array([0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4], np.uint64)
    np.testing.assert_allclose(seeding.uniforms((), np.arange(2)), published / 2.0**64, rtol=1e-15)


@pytest.mark.parametrize("permutations", [2, 3, 5])
def test_tasks_recur_but_never_at_once(balanced, permutations):
    for seed in range(20):
        stream = balanced.stream("s", seed, permutations=permutations, rotations=0, repeats=3)
        names = [task.name for task in stream]
        assert list(Counter(names).values()) == [3] * permutations
        assert all(before != after for before, after in itertools.pairwise(names))
        assert [task.visit for task in stream] == [names[:i].count(n) for i, n in enumerate(names)]


def test_imbalance_is_a_long_tail_in_training_alone(balanced):
    rarest = set()
    for seed in range(8):
        (task,) = balanced.stream("s", seed, imbalance=100, **PLAIN)
        counts = np.bincount(task.train.arrays()[1])
        assert sorted(counts) == [4, 40, 400]
        assert np.bincount(task.test.labels()).tolist() == [10] * 3
        rarest.add(counts.argmin())
    assert len(rarest) > 1


def test_validation_rows_are_never_trained_on(balanced):
    assert balanced.stream("s")[0].validation is None
    stream = balanced.stream("s", validation=0.1, imbalance=4, tasks=12)
    held = set(stream[0].validation.row_ids())
    assert np.bincount(stream[0].validation.labels()).tolist() == [40] * 3
    assert all(set(task.validation.row_ids()) == held for task in stream)
    assert not held & {row for truth in truths(stream.batches(64)) for row in truth.row_ids}

    parts = balanced.stream("s", validation=0.1, group_by="domain")
    assert {row for task in parts for row in task.validation.row_ids()} == held
    for task in parts:
        assert set(task.validation.domains()) == set(task.train.domains())
        assert len(task.train) + len(task.validation) == 200


def test_spelling_out_a_default_keeps_the_fingerprint(balanced):
    defaults = {"blur": 0, "repeats": 1, "imbalance": 1, "validation": 0, "online": False}
    assert balanced.stream("s", **defaults).fingerprint == balanced.stream("s").fingerprint


@pytest.mark.parametrize(
    "options",
    [
        {"blur": 1.5},
        {"blur": True},
        {"imbalance": 0.1},
        {"imbalance": float("inf")},
        {"validation": 1},
        {"repeats": 0},
        {"tasks": 0},
        {"tasks": 5, "endless": True},
    ],
)
def test_a_bad_scenario_is_named(balanced, options):
    with pytest.raises(StreamStoreError, match=next(iter(options))):
        balanced.stream("s", **options)


@pytest.mark.parametrize("shape", [(768,), (4, 6, 6)])
@pytest.mark.parametrize("fits", [True, False])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_device_path_equals_numpys(store, monkeypatch, shape, fits, device):
    monkeypatch.setattr("stream_store.store.shards.available_bytes", lambda _: fits * 1e12)
    store.add("s", random_rows(50, shape), random_rows(9, shape))
    options = {"permutations": 1, "rotations": 2, "tasks": 6, "validation": 0.2, "blur": 0.2}
    stream = store.stream("s", switch_probability=0.5, **options)
    for source in (stream, stream[0].train, stream[5].test):
        for tensors, arrays in zip(
            source.batches(8, device=device), source.batches(8), strict=True
        ):
            for tensor, array in zip(tensors, arrays, strict=True):
                assert tensor.device.type == device
                assert torch.equal(tensor.cpu(), torch.from_numpy(array))
    assert bool(stream.feature_sets[0].train.columns["x"]._on_devices) == fits


@pytest.mark.parametrize(
    "options",
    [
        {"increments": 2},
        {"class_order": 1993},
        {"group_by": "class", "relabel": True},
        {"group_by": "domain", "experiences": 2},
        {"domain_order": [1, 0, 2]},
        {"si_blurry": [0.5, 0.2], "experiences": 2},
        {"ordered": True, "experiences": 3},
        PLAIN,
    ],
)
def test_every_scenario_takes_a_set_without_test_rows(store, options):
    store.add("s", (*random_rows(120, classes=4), np.arange(120) % 3), holdout=0)
    stream = store.stream("s", **options)
    assert sum(len(task.train) for task in stream) == 120
    assert all(len(task.test.arrays()[0]) == 0 for task in stream)
