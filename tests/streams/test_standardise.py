"""`standardise`, against scikit-learn and numpy, and to the last bit."""

import json
import pickle
import sys

import numpy as np
import pytest
from helpers import random_rows, run
from sklearn.preprocessing import StandardScaler

from stream_store import Store, StreamStoreError

PLAIN = {"permutations": 0, "rotations": 0}
KINDS = ("columns", "whiten")


def correlated(rows, width, seed=0):
    """From whole numbers, so that every machine makes the same rows."""
    draws = np.random.RandomState(seed).randint(-99, 100, (rows, width))
    x = (draws.cumsum(1) * np.arange(1, width + 1) + 1000).astype(np.float32) / 8
    x[:, 1] = 0.1
    return x, np.arange(rows) % 3


@pytest.fixture
def store(store):
    store.add("s", correlated(3000, 12), correlated(200, 12, seed=1))
    return store


def test_columns_is_scikit_learns_scaler_fitted_without_the_validation_rows(store):
    ours, raw = (
        store.stream("s", validation=0.3, standardise=s, **PLAIN)[0] for s in ("columns", None)
    )
    scaler = StandardScaler().fit(raw.train.arrays()[0].astype(float))
    for split in ("train", "validation", "test"):
        expected = scaler.transform(getattr(raw, split).arrays()[0].astype(float))
        np.testing.assert_allclose(getattr(ours, split).arrays()[0], expected, atol=1e-5)
    assert ours != raw


def test_a_large_offset_leaves_no_mean_behind(store):
    x, y = correlated(500, 3)
    store.add("far", (x.round() + 1e7, y), (x, y))
    standard = store.stream("far", standardise="columns", **PLAIN)[0].train.arrays()[0]
    np.testing.assert_allclose(standard.mean(0), 0, atol=1e-5)


def test_whiten_is_the_inverse_root_of_the_correlations(store):
    (task,) = store.stream("s", standardise="whiten", **PLAIN)
    train, test = (np.delete(getattr(store["s"], s).arrays()[0], 1, 1) for s in ("train", "test"))
    values, vectors = np.linalg.eigh(np.corrcoef(train.T))
    expected = (test - train.mean(0)) / train.std(0) @ (vectors / values**0.5) @ vectors.T
    x = task.test.arrays()[0]
    np.testing.assert_allclose(np.delete(x, 1, 1), expected, atol=0.005)
    assert not x[:, 1].any()


def test_whitening_few_rows_does_not_blow_up_test_rows(store):
    store.add("wide", correlated(60, 200), correlated(60, 200, seed=1))
    (task,) = store.stream("wide", standardise="whiten", **PLAIN)
    np.testing.assert_allclose(np.delete(task.train.arrays()[0], 1, 1).std(0), 1, atol=0.01)
    assert task.test.arrays()[0].std() < 2


@pytest.mark.parametrize("kind", KINDS)
def test_it_comes_before_padding_and_the_transform_on_every_path(store, kind):
    store.add("narrow", correlated(100, 5), correlated(20, 5))
    options = {"standardise": kind, "pad": True, "online": True, "shuffle": False}
    stream = store.stream("narrow,s", permutations=1, rotations=1, **options)
    (alone,) = store.stream("narrow", standardise=kind, **PLAIN)
    expected = stream[1].transform(np.pad(alone.train.arrays()[0], ((0, 0), (0, 7))))
    np.testing.assert_array_equal(stream[1].train.arrays()[0], expected)
    np.testing.assert_array_equal(stream[1].train[7][0], expected[7])
    whole = np.concatenate([x for x, _ in stream.batches(640)])
    for batches in (
        stream.batches(3),
        pickle.loads(pickle.dumps(stream.batches(64, device="cpu"))),
    ):
        assert np.concatenate([x for x, _ in batches]).tobytes() == whole.tobytes()


def test_maps_lose_each_cells_mean_and_their_channels_covariance(store):
    x, y = random_rows(2000, (3, 2, 2))
    store.add("maps", (x.cumsum(1) + np.arange(4).reshape(2, 2), y), (x[:9], y[:9]))
    white = store.stream("maps", standardise="whiten", **PLAIN)[0].train.arrays()[0]
    np.testing.assert_allclose(white.mean(0), 0, atol=1e-3)
    np.testing.assert_allclose(np.cov(white.swapaxes(0, 1).reshape(3, -1)), np.eye(3), atol=1e-2)


DIGEST = """
import hashlib
from stream_store import Store
for kind in ("columns", "whiten"):
    stream = Store("data").stream("wide", standardise=kind, tasks=2)
    rows = b"".join(x.tobytes() for x, _ in stream.batches(50))
    print(stream.describe()["standardisation"]["wide"][:12], hashlib.sha256(rows).hexdigest()[:12])
"""
PINNED = "c2b8afa1fcf6 5d776f0380dc 18f9406ecd81 1daa8996e493"


@pytest.mark.slow
@pytest.mark.parametrize("kernels", ["", "Nehalem"])  # OpenBLAS's own choice, and one with no FMA
def test_rows_are_pinned_to_the_last_bit(store, small_shards, tmp_path, kernels):
    store.add("wide", correlated(700, 150), correlated(20, 150))
    other = {"OPENBLAS_CORETYPE": kernels, "OPENBLAS_NUM_THREADS": "2"} if kernels else {}
    assert run(tmp_path, sys.executable, "-c", DIGEST, environment=other).split() == PINNED.split()


def test_a_lock_file_checks_what_was_fitted(store, tmp_path):
    stream, path = store.stream("s", standardise="whiten"), tmp_path / "lock.json"
    stream.save(path)
    assert list(Store(store.root).load(path)) == list(stream)
    assert stream.fingerprint != store.stream("s", standardise="columns").fingerprint
    assert "standardisation" not in store.stream("s").describe()
    path.write_text(json.dumps(json.loads(path.read_text()) | {"standardisation": {"s": "0"}}))
    with pytest.raises(StreamStoreError, match="other means and scales"):
        store.load(path)


def test_refusals(store):
    store.add("wide", random_rows(3, (2049,), classes=1), random_rows(1, (2049,), classes=1))
    with pytest.raises(StreamStoreError, match="up to 2,048 columns"):
        store.stream("wide", standardise="whiten")
    with pytest.raises(StreamStoreError, match="'columns' or 'whiten'"):
        store.stream("s", standardise=True)


@pytest.mark.parametrize(
    ("options", "warning"),
    [
        ({"ordered": True}, "future rows"),
        ({"domain_order": [2, 0]}, "leaves out: 1."),
        ({"domain_order": [2, 0, 1]}, None),
    ],
)
def test_fitting_on_rows_that_a_learner_has_not_seen_is_reported(store, options, warning):
    store.add("d", (*correlated(60, 4), np.arange(60) // 20), holdout=0)
    found = store.stream("d", standardise="columns", **options).warnings()
    assert [warning in each for each in found] == ([True] if warning else [])
    assert store.stream("d", **options).warnings() == []
