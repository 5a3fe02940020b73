"""Learners that are solved from sums, against their equations and scikit-learn."""

import numpy as np
import pytest
from helpers import blobs
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.datasets import load_wine
from sklearn.linear_model import LogisticRegression, Ridge, RidgeCV
from sklearn.metrics.pairwise import cosine_similarity, rbf_kernel
from sklearn.preprocessing import normalize

from stream_store import StreamStoreError
from stream_store.learners import KLDA, NCM, SLDA, FeCAM, Joint, RanPAC
from stream_store.learners.heads import GCV_RIDGES
from stream_store.learners.projections import RandomFourier
from stream_store.learners.ranpac import RIDGES, validation_errors

X, Y = blobs(400, 8, spread=1.5)
TEST, _ = blobs(50, 8, seed=1, spread=1.5)
CLASSES = range(4)


def train(learner_class, x=X, y=Y, size=37, **options):
    learner = learner_class(shape=x.shape[1:], num_classes=4, **options)
    for start in range(0, len(y), size):
        learner.learn(x[start : start + size], y[start : start + size])
    return learner


def test_cosine_ncm_takes_the_means_of_raw_features():
    means = [X[c == Y].mean(0) for c in CLASSES]
    scores = train(NCM, distance="cosine").predict(TEST)
    np.testing.assert_allclose(scores, cosine_similarity(TEST, means), atol=1e-6)


@pytest.mark.parametrize(("diagonal", "off_diagonal", "power"), [(1, 0, 1), (1, 1, 0.5), (3, 1, 1)])
def test_fecam(diagonal, off_diagonal, power):
    x, test = (np.abs(each) if power < 1 else each for each in (X, TEST))
    learner = train(FeCAM, x, diagonal=diagonal, off_diagonal=off_diagonal, power=power)
    rows, tested, eye = normalize(x**power), normalize(test**power), np.eye(8)
    for label in CLASSES:
        covariance = np.cov(rows[label == Y].T)
        on, off = covariance.diagonal().mean(), covariance[eye == 0].mean()
        covariance += diagonal * on * eye + off_diagonal * off * (1 - eye)
        deviations = np.sqrt(covariance.diagonal())
        inverse = np.linalg.inv(covariance / np.outer(deviations, deviations))
        distances = cdist(tested, [rows[label == Y].mean(0)], "mahalanobis", VI=inverse)
        np.testing.assert_allclose(-learner.predict(test)[:, label], distances[:, 0] ** 2, 1e-4)


def test_fourier_features_approach_the_gaussian_kernel():
    features = RandomFourier(8, 40_000, 0.02, (0,))(TEST)
    np.testing.assert_allclose(features @ features.T, rbf_kernel(TEST, gamma=0.02), atol=0.03)


@pytest.mark.parametrize("members", [1, 3])
def test_klda_averages_softmaxes_of_distances_under_the_scatter(members):
    learner = train(KLDA, projections=30, sigma=0.05, members=members, shrinkage=1e-10, seed=2)
    softmaxes = []
    for member in range(members):
        project = RandomFourier(8, 30, 0.05, (2, "klda", member))
        rows = project(X).astype(np.float64)
        means = np.array([rows[c == Y].mean(0) for c in CLASSES])
        inverse = np.linalg.pinv((rows - means[Y]).T @ (rows - means[Y]))
        softmaxes.append(softmax(-(cdist(project(TEST), means, "mahalanobis", VI=inverse) ** 2), 1))
    np.testing.assert_allclose(np.exp(learner.predict(TEST)), np.mean(softmaxes, 0), rtol=1e-5)


def test_kldas_sigma_follows_the_features_scale_and_not_the_batch_size():
    assert train(KLDA, projections=30).chosen() == {"sigma": 0.001}  # the variance is about 24
    assert train(KLDA, X * 10, projections=30).chosen() == {"sigma": 0.00001}
    scores = [train(KLDA, size=size, projections=30).predict(TEST) for size in (1, 400)]
    np.testing.assert_allclose(*scores, atol=1e-5)
    early = KLDA(shape=(8,), num_classes=4, projections=30)
    early.predict(TEST)
    early.learn(X, Y)
    np.testing.assert_array_equal(early.predict(TEST), scores[1])


@pytest.mark.parametrize("columns", [20, 300])
def test_validation_errors_match_scikit_learn(columns):
    features = RanPAC(shape=(8,), num_classes=4, projections=columns).project(X[:150])
    features, targets = features.astype(np.float64), np.eye(4)[Y[:150]]
    for ridge, error in zip(RIDGES, validation_errors(features, targets, 120), strict=True):
        model = Ridge(ridge, fit_intercept=False).fit(features[:120], targets[:120])
        expected = ((model.predict(features[120:]) - targets[120:]) ** 2).mean()
        assert error == pytest.approx(expected, rel=1e-4)


def test_ranpac_solves_all_tasks_with_the_last_tasks_ridge():
    learner = RanPAC(shape=(8,), num_classes=4, projections=200, ridge="per-task", bias=False)
    for task in (Y < 2, Y >= 2):
        for _ in range(2):  # a second pass must not put held-out rows among the fitted ones
            learner.learn(X[task], Y[task])
        learner.end_task()
    ridges = learner.chosen()["ridge"]
    assert len(ridges) == 2
    assert min(ridges) >= 10  # with 200 columns for 160 noisy rows, a small one overfits
    model = Ridge(ridges[-1] / 2, fit_intercept=False)
    model.fit(learner.project(X).astype(np.float64), np.eye(4)[Y])
    np.testing.assert_allclose(
        learner.predict(TEST), model.predict(learner.project(TEST)), atol=1e-4
    )
    assert not learner.project(np.zeros((1, 8), np.float32)).any()


def test_joint_is_a_probe_on_everything_in_any_order():
    centre, scale = X.mean(0), (X - X.mean(0)).std()
    probe = LogisticRegression(C=0.1).fit((X - centre) / scale, Y)
    by_class = np.argsort(Y)
    scores = train(Joint, X[by_class], Y[by_class], penalty=10).predict(TEST)
    expected = probe.predict_proba((TEST - centre) / scale)
    np.testing.assert_allclose(softmax(scores, 1), expected, atol=2e-3)
    twice = train(Joint, np.tile(X, (2, 1)), np.tile(Y, 2), penalty=10)
    np.testing.assert_array_equal(twice.predict(TEST), scores)


def test_joint_counts_a_row_as_often_as_it_comes():
    """Every row comes with every label, so only the counts say which is right."""
    random = np.random.default_rng(0)
    truth = random.integers(4, size=2000)
    y = np.where(random.random(2000) < 0.3, random.integers(4, size=2000), truth)
    corners = np.eye(4, dtype=np.float32)
    assert train(Joint, corners[truth], y).predict(corners).argmax(1).tolist() == [0, 1, 2, 3]


def test_joint_chooses_a_stronger_penalty_for_noise():
    chosen = []
    for labels in (Y, np.random.default_rng(0).permutation(Y)):
        learner = train(Joint, y=labels)
        learner.predict(TEST)
        chosen.append(learner.chosen()["penalty"])
    assert chosen[0] <= 10 < chosen[1]


@pytest.mark.parametrize(
    ("learner_class", "options", "message"),
    [
        (FeCAM, {"power": 0.5}, "negative values"),
        (FeCAM, {"off_diagonal": 2}, "cannot exceed"),
        (KLDA, {"projections": 10**9}, "past the limit"),
        (KLDA, {"members": 500}, "past the limit"),
        (RanPAC, {"ridge": "auto"}, "per-task"),
        (NCM, {"distance": "manhattan"}, "cosine"),
    ],
)
def test_mistakes_are_named(learner_class, options, message):
    with pytest.raises(StreamStoreError, match=message):
        train(learner_class, **options)


def test_ranpac_without_projections_is_plain_ridge():
    ridge = Ridge(alpha=0.1 * (X**2).sum(0).mean(), fit_intercept=False).fit(X, np.eye(4)[Y])
    scores = train(RanPAC, projections=0, ridge=0.1).predict(TEST)
    np.testing.assert_allclose(scores, ridge.predict(TEST), atol=1e-4)


def test_top_k_keeps_the_largest_outputs_of_a_sparse_map():
    learner = train(RanPAC, projections=50, top_k=0.3, connections=3)
    weights = learner._head.projection.weights
    assert (np.count_nonzero(weights, axis=0) == 3).all()
    expected = X @ weights
    np.put_along_axis(expected, expected.argsort(1)[:, :35], 0, axis=1)
    np.testing.assert_allclose(learner.project(X), expected, atol=1e-5)
    with pytest.raises(StreamStoreError, match="top_k needs random features"):
        train(RanPAC, projections=0, top_k=0.3)


@pytest.mark.parametrize("rows", [40, 400])
def test_gcv_equals_its_definition_by_the_hat_matrix(rows):
    learner = train(RanPAC, X[:rows], Y[:rows], projections=60, ridge="gcv")
    h, targets = learner.project(X[:rows]).astype(np.float64), np.eye(4)[Y[:rows]]
    gram, errors = h.T @ h, []
    for ridge in GCV_RIDGES * gram.diagonal().mean():
        hat = h @ np.linalg.solve(gram + ridge * np.eye(60), h.T)
        error = ((targets - hat @ targets) ** 2).mean() / (1 - hat.trace() / rows) ** 2
        errors.append(error if hat.trace() <= 0.9 * rows else np.inf)
    best = GCV_RIDGES[np.argmin(errors)]
    fixed = train(RanPAC, X[:rows], Y[:rows], projections=60, ridge=best)
    np.testing.assert_allclose(learner.predict(TEST), fixed.predict(TEST), atol=1e-5)
    assert learner.chosen() == {"ridge": best}
    assert GCV_RIDGES[0] < best < GCV_RIDGES[-1]


def test_default_slda_shrinks_correlations_by_the_share_of_columns():
    x, y = X[:28].astype(np.float64), Y[:28]
    means = np.array([x[y == c].mean(0) for c in CLASSES])
    covariance = (x - means[y]).T @ (x - means[y]) / 28
    share = (8 / (8 + 28 - 4)) ** 2
    covariance = (1 - share) * covariance + share * np.diag(covariance.diagonal())
    distances = cdist(TEST, means, "mahalanobis", VI=np.linalg.inv(covariance))
    expected = softmax(np.log(np.bincount(y)) - distances**2 / 2, axis=1)
    scores = train(SLDA, X[:28], y).predict(TEST)
    np.testing.assert_allclose(softmax(scores, axis=1), expected, atol=1e-3)


def test_default_slda_works_with_as_many_rows_as_columns():
    (x, y), (test, truth) = blobs(204, 200, spread=4), blobs(500, 200, seed=1, spread=4)

    def accuracy(learner_class, **options):
        return (train(learner_class, x, y, **options).predict(test).argmax(1) == truth).mean()

    assert accuracy(SLDA) > accuracy(NCM) - 0.1 > accuracy(SLDA, shrinkage=1e-4)


def test_gcv_agrees_with_scikit_learn_on_columns_in_mixed_units():
    x, y = load_wine(return_X_y=True)
    reference = RidgeCV(10.0 ** np.arange(-6, 6), fit_intercept=False).fit(x, np.eye(3)[y])
    learner = train(RanPAC, x, y, projections=0, ridge="gcv")
    # `RidgeCV` computes the leave-one-out error that GCV estimates, so the ridges can differ.
    np.testing.assert_allclose(learner.predict(x)[:, :3], reference.predict(x), atol=0.1)


def test_gcv_is_not_misled_by_repeated_rows():
    x, y = blobs(60, 200, spread=4)

    def ridge(x, y):
        learner = train(RanPAC, x, y, projections=0, ridge="gcv")
        learner.predict(x)
        return learner.chosen()["ridge"]

    assert ridge(np.r_[x, x], np.r_[y, y]) == ridge(x, y) > 0.01
    assert ridge(np.r_[x, x[:1] + np.float32(1e-5)], np.r_[y, y[:1]]) > 0.01


def test_default_slda_takes_a_column_in_other_units():
    units = np.float32([1e5] + [1] * 7)
    scores = softmax(train(SLDA, X * units).predict(TEST * units), axis=1)
    np.testing.assert_allclose(scores, softmax(train(SLDA).predict(TEST), axis=1), atol=0.01)
