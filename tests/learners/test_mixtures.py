"""CD-IMM and its baselines, against scikit-learn."""

import numpy as np
import pytest
import shapes
from helpers import blobs
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import BayesianGaussianMixture
from sklearn.neighbors import NearestCentroid

from stream_store import StreamStoreError, evaluate
from stream_store._util.footprint import bytes_held
from stream_store.learners import CDIMM, CNDPM, NCM, SLDA, RanPAC

COVARIANCES = ("tied", "diagonal", "full")


def train(learner, x, y, size=50):
    for start in range(0, len(y), size):
        learner.learn(x[start : start + size], y[start : start + size])
    return learner


def correlated(rows, seed=0):
    x, y = blobs(rows, 6, seed, spread=2)
    return x @ np.random.default_rng(5).normal(size=(6, 6)).astype(np.float32) + 30, y


@given(st.integers(0, 1000), st.integers(1, 300), st.booleans())
def test_slda_is_offline_lda_in_any_order(seed, size, by_class):
    (x, y), (test, _) = correlated(300), correlated(50, 1)
    order = np.argsort(y) if by_class else np.random.default_rng(seed).permutation(300)
    ours = train(SLDA(shape=(6,), num_classes=4, shrinkage=1e-4), x[order], y[order], size)
    offline = LinearDiscriminantAnalysis("lsqr", 1e-4).fit(x.astype(float), y)
    expected = offline.predict_proba(test.astype(float))
    np.testing.assert_allclose(softmax(ours.predict(test), 1), expected, atol=1e-8)


def test_ncm_is_the_nearest_centroid():
    (x, y), (test, _) = correlated(300), correlated(200, 1)
    ours = train(NCM(shape=(6,), num_classes=4), x, y).predict(test)
    np.testing.assert_array_equal(ours.argmax(1), NearestCentroid().fit(x, y).predict(test))


def test_ranpac_is_ridge_regression_on_its_projection():
    (x, y), (test, _) = blobs(300), blobs(50, seed=1)
    ours = train(RanPAC(shape=(16,), num_classes=4, projections=80, ridge=0.01), x, y)
    hidden = ours.project(x).astype(float)
    ridge = Ridge(0.01 * (hidden**2).sum(0).mean(), fit_intercept=False).fit(hidden, np.eye(4)[y])
    np.testing.assert_allclose(ours.predict(test), ridge.predict(ours.project(test)), atol=1e-4)


@pytest.mark.parametrize("covariance", COVARIANCES)
def test_one_batch_gives_scikit_learns_mixture(covariance):
    random = np.random.default_rng(0)
    domains = np.repeat([0, 1, 2], [1500, 900, 600])
    noise = random.normal(size=(3000, 3)) * [1, 0.5, 2]
    if covariance != "diagonal":
        noise = noise @ [[1, 0.4, 0], [0, 1, 0], [0.2, 0, 1]]
    if covariance != "tied":
        noise *= np.array([1, 0.6, 1.4])[domains, None]
    x = np.array([[0, 0, 0], [14, 2, 0], [0, 12, 15]])[domains] + noise
    options = {"covariance": covariance, "scale": 0.01, "mean_precision": 0.01, "passes": 50}
    ours = CDIMM(shape=(3,), num_classes=1, whole_tasks=True, **options)
    ours.learn(x, np.zeros(3000, int))
    theirs = BayesianGaussianMixture(
        n_components=3,
        covariance_type=covariance[:4],
        weight_concentration_prior=1,
        mean_precision_prior=0.01,
        covariance_prior=0.05 * (x.var(0) if covariance == "diagonal" else np.diag(x.var(0))),
        random_state=0,
    ).fit(x)

    mixture = ours.mixture(0)
    order, other = np.argsort(mixture.weights), np.argsort(theirs.weights_)
    np.testing.assert_allclose(mixture.weights[order], theirs.weights_[other], atol=0.002)
    np.testing.assert_allclose(mixture.means[order], theirs.means_[other], atol=0.01)
    expected = [theirs.covariances_] * 3 if covariance == "tied" else theirs.covariances_[other]
    np.testing.assert_allclose(mixture.covariances[order], expected, rtol=0.02, atol=0.01)
    assert adjusted_rand_score(ours.components(x), theirs.predict(x)) > 0.999


@pytest.mark.parametrize("whole_tasks", [False, True])
def test_one_tied_component_a_class_is_slda(whole_tasks):
    (x, y), (test, _) = correlated(400), correlated(100, 1)
    metadata, flat = {"shape": (6,), "num_classes": 4}, {"scale": 1e-9, "mean_precision": 1e-9}
    ours = train(CDIMM(**metadata, **flat, truncation=1, whole_tasks=whole_tasks), x, y)
    slda = train(SLDA(**metadata, shrinkage=1e-10), x, y)
    # The prior's 8 degrees of freedom count as rows, which scales all distances alike.
    log_prior = np.log(np.bincount(y))
    rescaled = (ours.predict(test) - log_prior) * 400 / 408 + log_prior
    np.testing.assert_allclose(softmax(rescaled, 1), softmax(slda.predict(test), 1), atol=1e-5)


@pytest.mark.parametrize("covariance", COVARIANCES)
def test_it_is_stable_with_far_fewer_rows_than_columns(covariance):
    (x, y), (test, truth) = blobs(12, 768, classes=2), blobs(40, 768, 1, 2)
    for rows in (x, test):
        rows[:, 0], rows[:, 1] = 200 + 50 * rows[:, 0], 7
    learner = CDIMM(shape=(768,), num_classes=2, covariance=covariance)
    scores = train(learner, x, y, 6).predict(test)
    assert np.isfinite(scores).all()
    assert (scores.argmax(1) == truth).mean() > 0.9


def test_its_size_does_not_grow_with_the_rows():
    learner = CDIMM(shape=(16,), num_classes=4, truncation=20)
    early = bytes_held(train(learner, *blobs(500)))
    assert bytes_held(train(learner, *blobs(10_000, seed=1))) < 1.5 * early < 500 * 16 * 4


@pytest.mark.parametrize("covariance", COVARIANCES)
@pytest.mark.parametrize(
    ("shape", "min_accuracy"), [(shapes.rings, 99), (shapes.spirals, 99), (shapes.checkerboard, 94)]
)
def test_online_defaults_do_not_collapse(shape, min_accuracy, covariance):
    assert shapes.accuracy(shape, 5000, 7, covariance=covariance) >= min_accuracy


def test_online_a_gaussian_class_stays_one_component_and_a_late_domain_splits_off():
    learner, (x, y) = CDIMM(shape=(2,), num_classes=2), blobs(4000, 2, classes=2)
    assert len(train(learner, x, y).mixture(0).weights) == 1
    means = train(learner, x[:500] + 12, y[:500]).mixture(0).means
    np.testing.assert_allclose(np.sort(means, 0), x[y == 0].mean(0) + np.c_[[0, 12]], atol=0.3)


def test_full_covariances_past_the_limit_are_refused():
    with pytest.raises(StreamStoreError, match="truncation"):
        CDIMM(shape=(4096,), num_classes=50, covariance="full")


@pytest.mark.parametrize("covariance", COVARIANCES)
@pytest.mark.parametrize("whole_tasks", [False, True])
def test_it_finds_the_domains_that_defeat_slda(store, covariance, whole_tasks):
    def rows(seed):
        x, domains = blobs(900, 2, seed, 6, spread=0)
        noise = np.random.default_rng(seed).normal(size=x.shape)
        return 12 * domains[:, None] * [1, 0.5] + noise, domains % 2, domains

    store.add("stripes", rows(0), rows(1))
    stream = store.stream("stripes", group_by="domain", experiences=3, online=True)
    options = {"learner_options": {"covariance": covariance}, "whole_tasks": whole_tasks}
    ours = evaluate(stream, "cd-imm", **options)["mean"]
    assert min(ours["accuracy"], ours["domain_accuracy"]) > 0.98
    assert evaluate(stream, "slda")["mean"]["accuracy"] < 0.75


def test_cn_dpm_adds_an_expert_for_a_new_task_and_keeps_the_old_one():
    learner = CNDPM(shape=(16,), num_classes=4, short_term=200, sleep_steps=150)
    x, y = blobs(1500, spread=0.3)
    assert len(train(learner, x, y).experts) == 1
    assert len(train(learner, -x, y).experts) == 2
    test, truth = blobs(100, seed=1, spread=0.3)
    for sign in (1, -1):
        assert (learner.predict(sign * test).argmax(1) == truth).mean() > 0.95
