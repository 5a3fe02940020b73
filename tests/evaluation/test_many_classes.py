"""Scoring in blocks gives what scoring all at once would, and does no more than it must."""

import tracemalloc

import numpy as np
import pytest
from helpers import blobs
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.metrics import roc_auc_score

from stream_store import audit, evaluate, learners
from stream_store._util import auc
from stream_store.evaluation import predictions


@given(st.integers(0, 1000), st.integers(3, 9), st.integers(1, 5), st.booleans())
def test_blockwise_auc_is_scikit_learns(seed, classes, blocks, two_passes):
    random = np.random.default_rng(seed)
    y = np.concatenate([np.arange(classes), random.geometric(0.4, 40) % classes])
    scores = random.standard_normal((10, classes))[random.integers(10, size=len(y))]  # with ties
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(auc, "KEPT_VALUES", 1 if two_passes else 10**6)
        counter, parts = auc.BlockwiseAuc(y), np.array_split(scores, blocks)
        for part in parts:
            counter.add(part)
        found = counter.value(lambda: iter(parts))
    assert found == pytest.approx(roc_auc_score(y, softmax(scores, 1), multi_class="ovo"))


@pytest.mark.parametrize(
    "recipe", [{"increments": 1}, {"increments": 5}, {"si_blurry": [0.5, 0.2], "experiences": 3}]
)
def test_the_size_of_a_block_changes_no_score(store, monkeypatch, recipe):
    store.add("rows", *(blobs(300, seed=seed, classes=12, spread=2) for seed in (0, 1)))
    (whole,) = evaluate(store.stream("rows", **recipe), "ncm")["runs"]
    monkeypatch.setattr(predictions, "MAX_BLOCK_VALUES", 16 * 7)
    monkeypatch.setattr(auc, "KEPT_VALUES", 1)
    (cut,) = evaluate(store.stream("rows", **recipe), "ncm")["runs"]
    assert cut["auc"] == pytest.approx(whole["auc"])
    for key in ("seen_accuracy", "accuracy_matrix", "anytime", "task_aware_accuracy"):
        assert cut[key] == whole[key]


def many(store, classes):
    x, y = np.random.default_rng(0).random((2 * classes, 4)), np.arange(2 * classes) // 2
    store.add("many", (x, y), (x + 0.01, y))


def test_small_tasks_are_predicted_together(store):
    class Counted(learners.NCM):
        calls = 0

        def predict(self, x):
            Counted.calls += 1
            return super().predict(x)

    many(store, 150)
    evaluate(store.stream("many", increments=1), Counted, test_every=0)
    assert Counted.calls <= 3 * 150 + 1  # a call for each task so far would make 11,000


def peak_of(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_relabelling_takes_no_table_for_each_task(store):
    many(store, 3000)
    options = {"group_by": "class", "experiences": 1500, "relabel": True}
    assert peak_of(lambda: store.stream("many", **options)[0]) < 3000 * 1500 * 8 / 4


def test_the_audit_finds_the_one_pair_among_many_sets(store):
    for number in range(20):
        store.add(f"s{number}", blobs(30, seed=number), blobs(10, seed=100 + number))
    store.add("leaky", blobs(30, seed=50), blobs(30, seed=13))
    found = audit(store.stream(list(store), permutations=0, rotations=0))["findings"]
    (leak,) = [each for each in found if each["level"] == "leak"]
    assert leak["features"] == "leaky"
    assert "s13" in leak["message"]
