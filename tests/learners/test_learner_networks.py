"""The networks of the gradient-based learners, and which of them a run uses."""

import copy

import numpy as np
import pytest
import torch
from helpers import blobs
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.preprocessing import StandardScaler
from torch.nn.functional import cross_entropy

from stream_store import StreamStoreError, compare, evaluate, learners
from stream_store.detectors import Z
from stream_store.learners import ER, ERACE, SGD
from stream_store.learners.networks import RunningScaler

# Commit a29e766 gave these scores with its default options. Training amplifies rounding, so its
# own scores differ by up to 0.013 between processors.
RELEASED_SCORES = {
    "sgd": [-2.2103, -1.4061, 3.7533],
    "er": [-0.1893, -0.3609, 0.5863],
    "der++": [0.1047, -0.5682, 0.4598],
    "cls-er": [1.3197, 1.0937, -1.3390],
}


@pytest.mark.parametrize("name", RELEASED_SCORES)
@pytest.mark.parametrize("options", [{"network": "resmlp"}, {"stream_protocol": True}])
def test_resmlp_trains_as_it_did_when_it_was_the_only_network(name, options):
    y = np.arange(480) // 160
    x = np.random.default_rng(0).normal(size=(480, 40)) + np.eye(3, 40)[y]
    learner = learners.REGISTRY.load(name)(shape=(40,), num_classes=3, seed=1, **options)
    for start in range(0, 480, 16):
        learner.learn(x[start : start + 16], y[start : start + 16])
    assert learner.predict(x[:1])[0] == pytest.approx(RELEASED_SCORES[name], abs=0.05)


@given(st.lists(st.integers(1, 30), min_size=2, max_size=6), st.sampled_from([1e-6, 1, 1e6]))
def test_running_moments_equal_scikit_learns(sizes, scale):
    random = np.random.default_rng(0)
    x = (scale * (random.normal(size=(sum(sizes), 3)) + np.array([0, 10, -3]))).astype(np.float32)
    scaler = RunningScaler(3)
    for batch in np.split(x, np.cumsum(sizes)[:-1]):
        scaler.update(batch)
    expected = StandardScaler().fit_transform(x.astype(np.float64))
    np.testing.assert_allclose(scaler(torch.from_numpy(x)), expected, atol=1e-3)


def test_a_constant_column_is_ignored_and_an_outlier_is_bounded():
    scaler = RunningScaler(2)
    for _ in range(5):
        scaler.update(np.float32([[0.1, -1], [0.1, 1], [0.1, 0]]))
    assert scaler(torch.tensor([[9.0, 1e9]])).tolist() == [[0, 5]]


@pytest.mark.parametrize("row", [3, 150])
@pytest.mark.parametrize("factor", [100, 1e6])
def test_one_far_row_does_not_spoil_the_moments(row, factor):
    (x, y), (test, truth) = blobs(320, 40), blobs(200, 40, seed=1)
    x[row] *= factor
    learner = ER(shape=(40,), num_classes=4)
    for start in range(0, 320, 32):
        learner.learn(x[start : start + 32], y[start : start + 32])
    assert (learner.predict(test).argmax(1) == truth).mean() > 0.98


def test_the_cosine_network_scores_by_the_cosine_of_standardised_rows():
    x, y = blobs(64, 40)
    learner = SGD(shape=(40,), num_classes=4)
    learner.learn(x, y)
    weights = learner.network[1].weight.detach().numpy()
    expected = 16 * cosine_similarity(StandardScaler().fit_transform(x), weights)
    np.testing.assert_allclose(learner.predict(x), expected, atol=1e-4)


@pytest.mark.parametrize("optimiser", ["sgd", "adam"])
@pytest.mark.parametrize("network", ["cosine", "linear", "mlp"])
def test_steps_equal_those_of_torchs_optimisers(network, optimiser):
    x, y = blobs(64, 40)
    learner = SGD(shape=(40,), num_classes=4, network=network, optimiser=optimiser)
    plain = copy.deepcopy(learner.network)
    plain[0][0].update(x)
    steps = torch.optim.SGD(plain.parameters(), 0.1, 0.5)
    if optimiser == "adam":
        steps = torch.optim.Adam(plain.parameters(), 0.001)
    for _ in range(3):
        learner.learn(x, y)
        steps.zero_grad()
        cross_entropy(plain(torch.from_numpy(x)), torch.from_numpy(y)).backward()
        steps.step()
    np.testing.assert_allclose(learner.predict(x), plain(torch.from_numpy(x)).detach(), atol=1e-3)


@given(st.integers(0, 99), st.floats(0, 3), st.lists(st.integers(1, 40), min_size=1, max_size=8))
def test_ers_written_out_gradient_equals_autograds(seed, replay_weight, sizes):
    class ByAutograd(ER):
        pass

    options = {"shape": (40,), "num_classes": 4, "seed": seed, "replay_weight": replay_weight}
    ours, theirs = ER(memory=30, **options), ByAutograd(memory=30, **options)
    for step, size in enumerate(sizes):
        for learner in (ours, theirs):
            learner.learn(*blobs(size, 40, seed=step))
        torch.testing.assert_close(
            ours.network[1].weight, theirs.network[1].weight, rtol=1e-3, atol=1e-4
        )


@pytest.mark.parametrize(
    ("options", "shapes"),
    [
        ({"network": "linear"}, [(4, 40), (4,)]),
        ({"network": "mlp"}, [(512, 40), (512,), (4, 512), (4,)]),
        ({"network": "mlp", "width": 7}, [(7, 40), (7,), (4, 7), (4,)]),
        ({}, [(4, 40)]),
        ({"width": 7}, [(7, 40), (7,), (4, 7)]),
    ],
)
def test_each_network_has_its_layers(options, shapes):
    learner = SGD(shape=(40,), num_classes=4, **options)
    assert [weight.shape for weight in learner.network.parameters()] == shapes


def test_width_changes_resmlp():
    learner = SGD(shape=(40,), num_classes=4, network="resmlp", width=100)
    assert learner.network[1].in_features == 200


@pytest.mark.parametrize(
    ("shape", "options", "cause"),
    [
        ((40,), {"network": "linear", "width": 8}, "width does not apply"),
        ((3, 4, 4), {"width": 8}, "width does not apply to ResNet-18"),
        ((40,), {"network": "cnn"}, "Valid choices: resmlp, mlp, linear, cosine"),
        ((40,), {"optimiser": "lion"}, "'sgd' or 'adam'"),
    ],
)
def test_a_wrong_option_is_refused(shape, options, cause):
    with pytest.raises(StreamStoreError, match=cause):
        SGD(shape=shape, num_classes=4, **options)


def test_er_ace_leaves_classes_outside_the_batch_alone_until_it_replays():
    x, y = blobs(64, 40, classes=2)

    def change_of_absent_classes(learner_class):
        learner = learner_class(shape=(40,), num_classes=4)
        before = learner.network[1].weight.detach().clone()
        changes = []
        for _ in range(2):
            learner.learn(x, y)
            changes.append(bool((learner.network[1].weight != before)[2:].any()))
        return changes

    assert change_of_absent_classes(ERACE) == [False, True]
    assert change_of_absent_classes(ER) == [True, True]


def test_er_ace_has_the_loss_of_the_batchs_own_classes():
    scores, y = torch.tensor([[np.log(3), 9.0, 0], [0, 9.0, 0]]), torch.tensor([0, 2])
    loss = ERACE(shape=(2,), num_classes=3)._new_loss(scores, y)
    assert loss.item() == pytest.approx((np.log(4 / 3) + np.log(2)) / 2)


@pytest.fixture
def wide(store):
    store.add("wide", blobs(200, 40), blobs(80, 40, seed=1))
    return store


@pytest.mark.parametrize(
    ("learner", "options", "detector"),
    [
        ("er", {}, None),
        ("meta-sampling", {}, Z(threshold=3)),
        ("routed", {"head": "sgd"}, None),
        ("isolated-head", {"head": "er"}, None),
    ],
)
def test_transformed_tasks_keep_the_papers_network(wide, learner, options, detector):
    streams = {"cosine": wide.stream("wide", increments=2), "resmlp": wide.stream("wide", tasks=2)}
    for network, stream in streams.items():
        run = evaluate(stream, learner, detector, learner_options=options)["runs"][0]
        assert run["chosen"]["network"] == network


def test_a_detector_that_reads_layers_gets_the_network_that_it_was_tuned_on(wide):
    detector = Z(statistic="gradient-norm", threshold=3)
    run = evaluate(wide.stream("wide", increments=2), "er", detector)["runs"][0]
    assert run["chosen"] == {"network": "resmlp"}


@pytest.mark.parametrize(
    ("shape", "options", "network"),
    [
        ((31,), {}, "mlp"),
        ((32,), {}, "cosine"),
        ((32,), {"squash": False}, "resmlp"),
        ((3, 4, 4), {}, "resnet18"),
        ((3, 4, 4), {"network": "cosine"}, "cosine"),
        ((32,), {"network": "linear", "stream_protocol": True}, "linear"),
    ],
)
def test_the_default_network(shape, options, network):
    assert SGD(shape=shape, num_classes=2, **options).chosen() == {"network": network}


@pytest.mark.parametrize(
    ("columns", "classes", "network"), [(20, 10, "mlp"), (10, 11, "cosine"), (9, 40, "mlp")]
)
def test_many_classes_get_the_cosine_network_on_narrower_rows(columns, classes, network):
    assert SGD(shape=(columns,), num_classes=classes).chosen() == {"network": network}


def test_a_table_names_the_streams_if_their_networks_differ(wide):
    wide.add("narrow", blobs(200, 8), blobs(80, 8, seed=1))
    streams = [wide.stream(name, increments=2) for name in ("wide", "narrow")]
    table = compare(streams, ["er", "ncm"], seeds=[0]).table()
    assert "er on wide used the cosine network." in table
    assert "er on narrow used the mlp network." in table


def test_a_learner_object_is_described_by_the_name_of_its_network(wide):
    learner = ER(shape=(40,), num_classes=4, network="mlp", width=8)
    results = evaluate(wide.stream("wide", increments=2), learner)
    assert results["learner"]["changed"] == {"network": "mlp", "width": 8}


def test_a_table_says_which_network_ran(wide):
    table = compare(wide.stream("wide", increments=2), ["er", "ncm"], seeds=[0]).table()
    assert "er used the cosine network." in table
