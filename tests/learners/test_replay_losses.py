"""DER++'s and CLS-ER's own terms, against arithmetic that can be followed on paper.

The network is one 2 x 2 matrix that starts at zero, so the rows A and B each have their own logits.
A step of size 1 takes the gradient from them. That of cross-entropy is softmax less one-hot.
"""

import numpy as np
import pytest
import torch
from torch import nn, tensor

from stream_store.learners import CLSER, DERPlusPlus

A, B = [1.0, 0.0], [0.0, 1.0]
LN_3 = 1.0986123  # the logits (ln 3, 0) are the probabilities (3/4, 1/4)


@pytest.fixture
def linear(monkeypatch):
    """Makes learners whose network is the matrix."""

    def make_network(*_):
        layer = nn.Linear(2, 2, bias=False)
        nn.init.zeros_(layer.weight)
        return nn.Sequential(layer)

    def make(learner_class, **options):
        options |= {"network": "resmlp", "learning_rate": 1, "momentum": 0}
        return learner_class(shape=(2,), num_classes=2, **options)

    monkeypatch.setattr("stream_store.learners.sgd.make_network", make_network)
    return make


@pytest.fixture(autouse=True)
def full_steps(monkeypatch):
    """The losses are worked out for single rows, whose steps would otherwise be shortened."""
    monkeypatch.setattr("stream_store.learners.sgd.MIN_ROWS", 1)
    monkeypatch.setattr("stream_store.learners.cls_er.WARM_UP_STEPS", 0)  # Use the full loss.
    monkeypatch.setattr("stream_store.learners.cls_er.RAMP_STEPS", 1)


def set_logits(network, of_a, of_b):
    network.load_state_dict({"0.weight": tensor([of_a, of_b]).T})


def logits(network, row):
    return network(tensor(row)).tolist()


@pytest.mark.parametrize(
    ("replay_weight", "distillation_weight", "expected"),
    [(1, 0, 0.836988), (0, 1, 3.5), (2, 0.5, 3.423976)],  # 2 * 0.836988 + 0.5 * 3.5
)
def test_der_weighs_its_two_terms(linear, replay_weight, distillation_weight, expected):
    der = linear(DERPlusPlus, replay_weight=replay_weight, distillation_weight=distillation_weight)
    now = tensor([[LN_3, 0], [LN_3, 0]])
    stored = tensor([[LN_3 - 1, 2], [LN_3, -3]])
    # Cross-entropy: (ln 4/3 + ln 4) / 2 = 0.836988. Squared error: (1 + 4 + 0 + 9) / 4 = 3.5.
    loss = der._replay_loss(now, (tensor([A, B]), tensor([0, 1]), stored))
    assert loss.item() == pytest.approx(expected, abs=1e-5)


def test_der_stores_the_logits_from_before_the_step(linear):
    der = linear(DERPlusPlus)
    set_logits(der.network, [LN_3, 0], [0, 0])
    der.learn([A], [0])
    # The gradient is (3/4 - 1, 1/4), so the network has moved on.
    assert logits(der.network, A) == pytest.approx([LN_3 + 0.25, -0.25])
    rows, labels, stored = der.buffer.sample(9)
    assert (rows.tolist(), labels.tolist()) == ([A], [0])
    assert stored[0].tolist() == pytest.approx([LN_3, 0])


def test_der_pulls_a_replayed_row_back_to_its_stored_logits(linear):
    der = linear(DERPlusPlus, replay_weight=2, distillation_weight=0.4)
    der.learn([A], [0])  # stores (0, 0), and moves A to (0.5, -0.5)
    der.learn([B], [1])  # moves B to (-0.5, 0.5), and replays A
    # For A's first logit, cross-entropy's gradient is 1 / (1 + 1/e) - 1 = -0.268941, and the
    # squared error's is 2 * (0.5 - 0) / 2. So 0.5 + 2 * 0.268941 - 0.4 * 0.5 = 0.837883.
    np.testing.assert_allclose(der.predict([A, B]), [[0.837883, -0.837883], [-0.5, 0.5]], atol=1e-5)


def make_disagreeing_learner(linear, **options):
    """The plastic average is surer that A is class 0 and B class 1, though its logits are lower."""
    learner = linear(CLSER, **options)
    set_logits(learner.plastic, [2, 0], [0, 1])
    set_logits(learner.stable, [3, 3], [5, 2])
    return learner


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ([0, 1], 1.25),  # plastic, plastic: (4 + 0 + 0 + 1) / 4
        ([1, 0], 11.75),  # stable, stable: (9 + 9 + 25 + 4) / 4
        ([0, 0], 8.25),  # plastic, stable: (4 + 0 + 25 + 4) / 4
        ([1, 1], 4.75),  # stable, plastic: (9 + 9 + 0 + 1) / 4
    ],
)
def test_cls_er_holds_each_row_to_the_average_that_is_surer_of_its_label(linear, labels, expected):
    learner = make_disagreeing_learner(linear, replay_weight=0)
    loss = learner._replay_loss(torch.zeros(2, 2), (tensor([A, B]), tensor(labels)))
    assert loss.item() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("replay_weight", "consistency_weight", "expected"),
    [(1, 0, 0.693147), (0, 1, 1.25), (2, 0.4, 1.886294)],  # 2 * 0.693147 + 0.4 * 1.25
)
def test_cls_er_weighs_its_two_terms(linear, replay_weight, consistency_weight, expected):
    learner = make_disagreeing_learner(
        linear, replay_weight=replay_weight, consistency_weight=consistency_weight
    )
    # Cross-entropy of equal logits: ln 2 = 0.693147. Squared error: (4 + 0 + 0 + 1) / 4 = 1.25.
    loss = learner._replay_loss(torch.zeros(2, 2), (tensor([A, B]), tensor([0, 1])))
    assert loss.item() == pytest.approx(expected, abs=1e-5)


def test_cls_er_pulls_a_replayed_row_towards_the_average(linear):
    frozen = {"plastic_frequency": 0, "stable_frequency": 0}
    learner = make_disagreeing_learner(linear, replay_weight=0, consistency_weight=0.5, **frozen)
    learner.learn([A], [0])  # moves A to (0.5, -0.5)
    learner.learn([B], [1])
    # The gradient towards the plastic (2, 0) is 0.5 * 2 * (-1.5, -0.5) / 2 = (-0.75, -0.25).
    assert logits(learner.network, A) == pytest.approx([1.25, -0.25])


def averages(learner, values):
    """The plastic and the stable average of a weight that takes these values, step by step."""
    plastic, stable = [], []
    for value in values:
        set_logits(learner.network, [value, 0], [0, 0])
        learner.learn([[0, 0]], [0])  # a row of zeros has no gradient
        plastic.append(logits(learner.plastic, A)[0])
        stable.append(logits(learner.stable, A)[0])
    return plastic, stable


def test_cls_ers_averages_start_as_plain_means_then_decay(linear):
    learner = linear(CLSER, plastic_decay=0.6, stable_decay=0.75, stable_frequency=1)
    plastic, stable = averages(learner, [8, 16, 22, 36, 4])
    # The newest value weighs 1, 1/2, then 0.4: 0.6 * 12 + 0.4 * 22 = 16, and so on.
    assert plastic == pytest.approx([8, 12, 16, 24, 16])
    # It weighs 1, 1/2, 1/3, then 1/4: 46 / 3, 82 / 4, and 0.75 * 20.5 + 0.25 * 4.
    assert stable == pytest.approx([8, 12, 15.333333, 20.5, 16.375])


def test_an_average_with_frequency_zero_never_moves(linear):
    only_stable = linear(CLSER, plastic_frequency=0, stable_frequency=1)
    assert averages(only_stable, [8, 16]) == ([0, 0], [8, 12])
    only_plastic = linear(CLSER, plastic_frequency=1, stable_frequency=0)
    assert averages(only_plastic, [8, 16]) == ([8, 12], [0, 0])


def test_the_averages_follow_batch_norms_running_moments():
    learner = CLSER(shape=(2,), num_classes=2, stable_frequency=1)
    learner.learn([A, B], [0, 1])  # the first update is a copy
    for name, values in learner.network.state_dict().items():
        if "running" in name:
            torch.testing.assert_close(learner.plastic.state_dict()[name], values)
            torch.testing.assert_close(learner.stable.state_dict()[name], values)


def test_the_stable_average_predicts(linear):
    assert make_disagreeing_learner(linear).predict([A, B]).tolist() == [[3, 3], [5, 2]]
