"""One contract for every learner, then what is particular to the Stream paper's."""

import copy
import inspect
import re

import numpy as np
import pytest
import torch
from helpers import blobs, random_rows

from stream_store import StreamStoreError, detectors, learners
from stream_store._util import methods
from stream_store.detectors import Z, meta_statistics
from stream_store.learners import ER, SGD, MetaSampling
from stream_store.learners.memory import Reservoir

QUICK = {
    "cn-dpm": {"short_term": 100, "sleep_steps": 60},
    "klda": {"projections": 200},
    "ranpac": {"projections": 200},
}


def make_learner(name, shape=(16,), **options):
    context = {"shape": shape, "num_classes": 5, "seed": 3, "detector": Z(threshold=3)}
    method_class = learners.REGISTRY.load(name)
    return methods.build(method_class, QUICK.get(name, {}) | options, context)


def train(learner, steps=40, between=lambda learner: None):
    for step in range(steps):
        learner.learn(*blobs(32, seed=step, spread=0.5))
        between(learner)
    return learner


@pytest.mark.parametrize("name", learners.BUILT_IN)
class TestContract:
    def test_it_learns_and_repeats_whether_or_not_it_is_tested_on_the_way(self, name):
        x, y = blobs(200, seed=999, spread=0.5)
        state = torch.get_rng_state()
        scores = train(make_learner(name)).predict(x)
        assert torch.equal(state, torch.get_rng_state())
        assert scores.shape == (200, 5)
        assert (scores.argmax(1) == y).mean() > 0.95
        tested = train(make_learner(name), between=lambda learner: learner.predict(x[:3]))
        np.testing.assert_array_equal(tested.predict(x), scores)
        np.testing.assert_allclose(tested.predict(x[:1]), scores[:1], rtol=1e-3, atol=1e-3)

    def test_it_takes_single_constant_and_no_rows_and_changes_none(self, name):
        learner, (x, y) = make_learner(name), blobs(8)
        assert learner.predict(x).shape == (8, 5)
        for rows in (x[:1], x[:0], np.ones_like(x), x):
            inputs = rows.copy()
            learner.learn(inputs, y[: len(rows)])
            np.testing.assert_array_equal(inputs, rows)
            assert (learner.predict(x) < np.inf).all()

    def test_it_takes_maps(self, name):
        learner, (x, y) = make_learner(name, (64, 2, 2)), random_rows(4, (64, 2, 2))
        learner.learn(x, y)
        assert (learner.predict(x) < np.inf).all()

    def test_it_names_a_mistake(self, name):
        x, y = blobs(4)
        with pytest.raises(StreamStoreError, match=r"shape \(16,\)"):
            make_learner(name).learn(x[:, :5], y)
        with pytest.raises(StreamStoreError, match="0 to 4"):
            make_learner(name).learn(x, y + 5)
        with pytest.raises(StreamStoreError, match="unknown option 'nonsense'"):
            make_learner(name, nonsense=1)


@pytest.mark.parametrize("package", [learners, detectors])
def test_help_explains_each_argument_once(package):
    for name in package.BUILT_IN:
        method_class = package.REGISTRY.load(name)
        section = method_class.__doc__.split("\nArgs:\n")[1].split("\n\n")[0]
        explained = re.findall(r"^    (\w+): ", section, re.MULTILINE)
        assert sorted(explained) == sorted(inspect.signature(method_class).parameters), name


def test_a_users_docstring_is_left_alone():
    class Mine(ER):
        """My own."""

    assert Mine.__doc__ == "My own."


class SpyDetector:
    def __init__(self, *statistics, alarms=()):
        self.statistics, self.received, self._alarms = statistics, [], alarms

    def update(self, statistics):
        self.received.append(statistics)
        return len(self.received) - 1 in self._alarms


def test_resmlp_has_the_papers_layers():
    network = make_learner("sgd", (768,), network="resmlp").network
    linear = [m for m in network.modules() if isinstance(m, torch.nn.Linear)]
    assert (linear[0].in_features, linear[0].out_features) == (768, 32)
    assert (linear[-1].in_features, linear[-1].out_features) == (64, 5)
    assert len(linear) == 2 + 2 * 3


def test_resnet_is_torchvisions_without_its_first_convolution():
    from torchvision.models import resnet18

    sizes = [p.shape for p in make_learner("sgd", (64, 16, 16)).network.parameters()]
    assert sizes == [p.shape for p in resnet18(num_classes=5).parameters()][1:]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["er", "er-ace", "der++", "cls-er"])
def test_rehearsal_keeps_a_task_that_sgd_forgets(name):
    def first_task(learner):
        for classes in ((0, 1), (2, 3)):
            for step in range(80):
                x, y = blobs(64, seed=step, spread=0.5)
                learner.learn(x[np.isin(y, classes)], y[np.isin(y, classes)])
        x, y = blobs(200, seed=999, spread=0.5)
        return (learner.predict(x).argmax(1) == y)[y < 2].mean()

    replaying, plain = (make_learner(each, network="resmlp") for each in (name, "sgd"))
    assert first_task(replaying) > 0.9 > 0.5 > first_task(plain)


@pytest.mark.parametrize("name", ["sgd", "er", "der++", "cls-er"])
@pytest.mark.parametrize("network", ["resmlp", "cosine", "mlp"])
def test_a_few_huge_columns_do_not_spoil_a_network(name, network):
    def like_gpt2(rows, seed):
        x, y = blobs(rows, 64, seed)
        return x * np.repeat([5, 0.2], [3, 61]) + np.repeat([200, 0], [3, 61]), y

    learner, (x, y) = make_learner(name, (64,), network=network), like_gpt2(200, 999)
    for step in range(100):
        learner.learn(*like_gpt2(64, step))
    assert (learner.predict(x).argmax(1) == y).mean() > 0.9


@pytest.mark.parametrize("size", [1, 2, 5])
@pytest.mark.parametrize("network", ["resmlp", "cosine", "mlp"])
def test_tiny_batches_do_not_diverge(size, network):
    (x, y), (test, truth) = blobs(400, 256, spread=2), blobs(200, 256, seed=1, spread=2)
    learner = SGD(shape=(256,), num_classes=4, network=network)
    for start in range(0, len(y), size):
        learner.learn(x[start : start + size] + 1, y[start : start + size])
    assert (learner.predict(test + 1).argmax(1) == truth).mean() > 0.9


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("network", ["resmlp", "mlp"])
def test_cls_er_does_not_diverge_on_rows_that_hardly_vary(seed, network):
    learner = learners.CLSER(shape=(2,), num_classes=2, seed=seed, network=network)
    for _ in range(100):
        learner.learn([[1, 0], [0, 1]] * 8, [0, 1] * 8)
    assert learner.predict([[1, 0], [0, 1]]).argmax(1).tolist() == [0, 1]


@pytest.mark.parametrize("name", ["sgd", "er", "cls-er"])
@pytest.mark.parametrize("network", ["resmlp", "mlp"])
def test_small_features_test_well_after_a_few_steps(name, network):
    learner, (test, truth) = make_learner(name, network=network), blobs(200, seed=999, spread=0.5)
    for step in range(15):
        x, y = blobs(32, seed=step, spread=0.5)
        learner.learn(x / 50 + 0.05, y)
    assert (learner.predict(test / 50 + 0.05).argmax(1) == truth).mean() > 0.8


def test_squashing_is_asinh():
    x = torch.tensor([-1e6, -200, -0.5, 0, 1e-3, 7], requires_grad=True)
    ours, theirs = make_learner("sgd", network="resmlp").network[0][0](x), torch.asinh(x)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(each.sum(), x) for each in (ours, theirs)))


def test_a_reservoir_holds_every_row_equally_often():
    frequencies = np.zeros(40)
    for seed in range(600):
        memory = Reservoir(10, torch.Generator().manual_seed(seed))
        for rows in torch.arange(40).split(16):
            memory.add(rows)
        (rows,) = memory.sample(99)
        assert len(set(rows.tolist())) == 10
        frequencies[rows] += 1 / 600
    np.testing.assert_allclose(frequencies, 10 / 40, atol=0.07)


def test_meta_sampling_stores_only_what_came_just_before_an_alarm():
    detector = SpyDetector("loss", alarms={15, 17, 40})  # 17 falls in the warm-up after 15
    learner = MetaSampling(shape=(2,), num_classes=2, detector=detector, short_term=8, sample=6)
    for batch in range(45):
        learner.learn(np.full((4, 2), batch), [0, 1, 0, 1])
    batches = learner.learner.buffer.sample(999)[0][:, 0].tolist()
    assert len(batches) == 12
    assert set(batches) == {13, 14, 38, 39}


def test_statistics_equal_plain_torch():
    learner, (x, y) = (
        train(SGD(shape=(16,), num_classes=4, network="resmlp"), 3),
        blobs(12, seed=50),
    )
    network = copy.deepcopy(learner.network)  # its dropout will draw the same masks
    learner.watch(spy := SpyDetector(*meta_statistics.NAMES))
    learner.learn(x, y)

    layers, outputs = [m for m in network.modules() if isinstance(m, torch.nn.Linear)], []
    for layer in layers:
        layer.register_forward_hook(lambda _, __, output: outputs.append(output))
    inputs = torch.tensor(x, requires_grad=True)
    scores = network[1](hidden := network[0](inputs))
    loss, weights = torch.nn.CrossEntropyLoss(), [layer.weight for layer in layers]
    fisher = torch.autograd.grad(loss(scores, scores.argmax(1)), weights, retain_graph=True)
    true_loss = loss(scores, torch.tensor(y))
    by_input, by_hidden, *gradients = torch.autograd.grad(true_loss, [inputs, hidden, *weights])
    expected = {
        "loss": true_loss,
        "energy": -scores.logsumexp(1).mean(),
        "uncertainty": torch.special.entr(scores.softmax(1)).mean(0),
        "input-gradient-mean": by_input.mean(0),
        "penultimate-gradient-mean": by_hidden.mean(0),
        "penultimate-gradient": by_hidden[:8].flatten(),
        "penultimate-feature-mean": hidden.mean(0),
        "penultimate-feature": hidden[:8].flatten(),
        "feature-mean-norm": torch.stack([each.mean(0).norm() for each in outputs]),
    }
    by_layer = {"gradient": gradients, "fisher": [g**2 for g in fisher], "feature": outputs}
    for prefix, values in by_layer.items():
        expected[f"{prefix}-mean"] = torch.stack([each.mean() for each in values])
        expected[f"{prefix}-norm"] = torch.stack([each.norm() for each in values])
    assert expected.keys() == spy.received[0].keys()
    for name, value in expected.items():
        np.testing.assert_allclose(spy.received[0][name], value.detach(), 1e-4, 1e-8, True, name)


@pytest.mark.parametrize("learner_class", [SGD, ER])
def test_watching_does_not_change_training(learner_class):
    plain, watched = (learner_class(shape=(16,), num_classes=4) for _ in range(2))
    watched.watch(SpyDetector(*meta_statistics.NAMES))
    x = blobs(20)[0]
    np.testing.assert_allclose(*(train(each, 5).predict(x) for each in (plain, watched)), atol=1e-4)


def test_only_the_statistics_asked_for_are_computed():
    learner = SGD(shape=(16,), num_classes=4)
    learner.watch(spy := SpyDetector("gradient-norm"))
    train(learner, 1)
    assert list(spy.received[0]) == ["gradient-norm"]
    with pytest.raises(StreamStoreError, match="'loss' was not computed"):
        spy.received[0]["loss"]


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["er", "der++", "cls-er", "meta-sampling", "class-vae", "cn-dpm"])
def test_it_learns_on_a_gpu(name):
    x, y = blobs(200, seed=999, spread=0.5)
    assert (train(make_learner(name, device="cuda")).predict(x).argmax(1) == y).mean() > 0.95


def test_help_opens_with_the_options_and_their_defaults():
    assert str(inspect.signature(learners.NCM)) == (
        "(*, shape, num_classes, seed=0, distance='euclidean')"
    )
