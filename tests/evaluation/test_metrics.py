"""Cases worked out on paper, and scikit-learn."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.metrics import roc_auc_score

from stream_store._util.auc import auc
from stream_store._util.footprint import bytes_held
from stream_store.detectors.recording import Recording, best_threshold
from stream_store.evaluation import metrics
from stream_store.evaluation.detection import detection_scores
from stream_store.evaluation.domains import domain_accuracy
from stream_store.experiments.heuristics import f1


@given(st.integers(0, 1000), st.integers(3, 7))
def test_auc_is_scikit_learns_one_against_one(seed, classes):
    random = np.random.default_rng(seed)
    y = np.concatenate([np.arange(classes), random.integers(classes, size=40)])
    scores = random.normal(size=(len(y), classes)) + np.eye(classes)[y]
    scores[5:10] = scores[:5]  # ties
    assert auc(scores, y) == pytest.approx(roc_auc_score(y, softmax(scores, 1), multi_class="ovo"))


def test_auc_leaves_out_the_classes_that_a_task_lacks():
    # Class 0's share ranks 3 of 4 pairs rightly, and class 2's all 4.
    shares = np.array([[0.7, 0.2, 0.1], [0.3, 0.5, 0.2], [0.4, 0.1, 0.5], [0.1, 0.3, 0.6]])
    assert auc(np.log(shares), np.array([0, 0, 2, 2])) == pytest.approx((3 / 4 + 1) / 2)
    assert auc(np.log(shares), np.array([1, 1, 1, 1])) is None


def test_auc_ranks_scores_that_a_softmax_would_round_together():
    scores = np.array([[900.0, 0], [800, 0], [700, 0], [600, 0]])
    assert auc(scores, np.array([0, 0, 1, 1])) == 1
    unseen = np.array([[0, -np.inf, -np.inf]] * 4)
    assert auc(unseen, np.array([1, 2, 1, 2])) == 0.5


def test_backward_transfer_and_forgetting():
    matrix = [[0.8, 0.5, 0.5], [0.9, 0.7, 0.4], [0.6, 0.75, 0.95]]
    learned = [0.8, 0.7, 0.95]
    assert metrics.backward_transfer(learned, matrix[-1]) == pytest.approx((-0.2 + 0.05) / 2)
    assert metrics.forgetting(learned, [0, 1, 2], matrix) == pytest.approx((0.3 - 0.05) / 2)
    assert metrics.backward_transfer([0.8], [0.8]) is None


def test_interval_dispersion_and_relative_time():
    assert metrics.interval([1, 2, 3]) == pytest.approx(4.3027 / 3**0.5, abs=1e-4)
    assert metrics.interval([1]) is None
    assert metrics.dispersion([2, 4, 6]) == 1
    timed = [{"fingerprint": f, "seconds": {"learning": s}} for f, s in zip("abab", (3, 6, 1, 2))]  # noqa: B905
    assert metrics.relative_time(timed[:2], timed[2:]) == 3
    assert metrics.relative_time(timed[:1], timed[3:]) is None


def test_detection_scores():
    # 10 is found at once and again; 30 in the window's last batch; 50 one batch too late.
    gaps = ["in-modal", "distribution", "distribution"]
    scores = detection_scores([3, 10, 12, 34, 55], [10, 30, 50], gaps, 100)
    assert scores["precision"] == 2 / 4
    assert scores["recall"] == 2 / 3
    assert scores["f1"] == pytest.approx(4 / 7)
    assert (scores["delay"], scores["false_alarms"], scores["false_alarm_rate"]) == (2, 2, 2 / 85)
    assert {gap: own["f1"] for gap, own in scores["by_gap"].items()} == {
        "in-modal": 1,
        "distribution": 0.5,
    }


def test_one_alarm_finds_one_boundary():
    assert detection_scores([12], [10, 12], ["distribution"] * 2, 20)["recall"] == 0.5


@given(st.integers(0, 1000))
def test_no_threshold_has_a_higher_f1_than_the_tuned_one(seed):
    scores = np.random.default_rng(seed).normal(size=80).round(1)
    scores[[20, 42, 61]] += 1.5
    recording = Recording({"loss": scores}, [20, 40, 60], ["distribution"] * 3)

    def at(threshold):
        return f1(np.flatnonzero(scores > threshold).tolist(), recording)

    assert at(best_threshold([scores], [recording])) == max(map(at, [-9, *scores]))


def test_a_component_is_named_by_its_training_rows():
    trained = Counter({("s", 0, 0, 7): 5, ("s", 0, 1, 7): 2, ("s", 0, 1, 8): 4})
    tested = Counter({("s", 0, 0, 7): 1, ("s", 0, 1, 7): 6, ("s", 0, 1, 8): 2, ("s", 0, 1, 9): 1})
    assert domain_accuracy(trained, tested) == 3 / 10


def test_bytes_count_each_array_once():
    import torch

    table = np.zeros(100)
    assert bytes_held({"a": [table, table[:10]], "b": torch.nn.Linear(4, 2)}) == 800 + 4 * 10
