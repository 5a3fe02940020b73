"""`Classifier` on arrays: new classes, novelty, and scikit-learn's conventions."""

import numpy as np
import pandas as pd
import pytest
from helpers import blobs
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.neighbors import NearestCentroid
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from stream_store import Classifier, StreamStoreError, learners

X, Y = blobs(240, spread=2.0)
NEW_X, NEW_Y = blobs(100, seed=1, spread=2.0)
NAMES = np.array(["dog", "bird", "emu", "cat"])
CLOSED_FORM = {
    "ncm": {},
    "slda": {},
    "ranpac": {"projections": 50},
    "klda": {"projections": 50, "sigma": 0.01},
    "fecam": {},
    "joint": {"penalty": 10},
}


@pytest.mark.parametrize("learner", CLOSED_FORM)
def test_classes_one_at_a_time_equal_all_classes_at_the_start(learner):
    options = CLOSED_FORM[learner]
    told_all = learners.REGISTRY.load(learner)(shape=(16,), num_classes=4, **options)
    told_all.learn(X, Y)
    model = Classifier(learner=learner, learner_options=options)
    for label in (2, 0, 3, 1):
        model.partial_fit(X[label == Y], NAMES[Y[label == Y]])
        model.predict(NEW_X)  # This caches a solution, which the next class must replace.
    assert model.classes_.tolist() == ["bird", "cat", "dog", "emu"]
    assert model.predict(NEW_X).tolist() == NAMES[told_all.predict(NEW_X).argmax(1)].tolist()


def test_probabilities_equal_those_of_scikit_learns_lda():
    truth = LinearDiscriminantAnalysis(solver="lsqr").fit(X.astype(float), NAMES[Y])
    model = Classifier(learner_options={"shrinkage": 1e-10})
    for rows in np.array_split(np.argsort(Y), 7):
        model.partial_fit(X[rows], NAMES[Y[rows]])
    np.testing.assert_allclose(model.predict_proba(NEW_X), truth.predict_proba(NEW_X), atol=1e-5)


@given(st.lists(st.integers(-5, 10**12), min_size=2, max_size=30), st.integers(1, 8))
def test_any_labels_in_any_batches_give_the_nearest_centroid(labels, batch_size):
    labels = np.array([*labels, 77, 78])
    model, x = Classifier(learner="ncm"), X[: len(labels)]
    for start in range(0, len(x), batch_size):
        model.partial_fit(x[start : start + batch_size], labels[start : start + batch_size])
    classes = np.unique(labels)
    means = np.array([x[labels == each].mean(0) for each in classes])
    nearest = ((NEW_X[:, None] - means) ** 2).sum(2).argmin(1)
    assert model.predict(NEW_X).tolist() == classes[nearest].tolist()


@pytest.mark.parametrize("learner", ["er", "er-ace", "der++", "cls-er", "cd-imm"])
def test_a_later_class_is_learnt_beside_the_earlier_ones(learner):
    (x, y), (test_x, test_y) = blobs(240, width=32), blobs(200, width=32, seed=1)
    model = Classifier(learner=learner).partial_fit(x[y < 3], y[y < 3])
    model.partial_fit(x[y == 3], y[y == 3])
    correct = model.predict(test_x) == test_y
    assert min(correct[test_y == 3].mean(), correct[test_y < 3].mean()) > 0.8


@pytest.mark.parametrize(
    ("learner", "reason"),
    [
        ("meta-sampling", "needs a detector"),
        ("isolated", "told the task"),
        ("isolated-head", "told the task"),
        ("routed", "order of a stream"),
        ("cn-dpm", "fixed number of classes"),
    ],
)
def test_a_learner_that_needs_a_stream_is_refused_with_the_reason(learner, reason):
    with pytest.raises(StreamStoreError, match=reason):
        Classifier(learner=learner).fit(X, Y)


def test_scikit_learn_accepts_it():
    model = Classifier(learner="ncm")
    np.testing.assert_allclose(
        cross_val_score(make_pipeline(StandardScaler(), model), X, NAMES[Y]),
        cross_val_score(make_pipeline(StandardScaler(), NearestCentroid()), X, NAMES[Y]),
    )
    search = GridSearchCV(model, {"learner": ["ncm", "slda"]}, scoring="neg_log_loss").fit(X, Y)
    assert search.best_params_ == {"learner": "slda"}
    copy = clone(model.fit(X, Y))
    assert copy.get_params() == model.get_params()
    assert not hasattr(copy, "classes_")
    with pytest.raises(NotFittedError):
        copy.predict(X)


def test_fit_forgets_and_declared_classes_have_no_probability():
    model = Classifier().fit(X, NAMES[Y]).fit(X[Y < 2], Y[Y < 2])
    assert model.classes_.tolist() == [0, 1]
    model.partial_fit(X[Y == 3], Y[Y == 3], classes=[0, 1, 2, 3])
    assert model.predict_proba(NEW_X).any(0).tolist() == [True, True, False, True]
    assert model.predict_proba(X[:0]).shape == (0, 4)


def test_novelty_is_the_distance_from_the_nearest_class_mean():
    x, y = [[1, 0], [3, 0], [0, 3], [0, 5]], [0, 0, 1, 1]
    cosine = Classifier(novelty_distance="cosine").fit(x, y)
    np.testing.assert_allclose(cosine.novelty([[9, 0], [3, 4], [-1, 0]]), [0, 0.2, 1], atol=1e-9)
    # Each column's variance within the classes is 0.5, whatever its offset.
    offset = np.array([1e6, 0])
    euclidean = Classifier().fit(x + offset, y)
    found = euclidean.novelty(offset + np.array([[2, 0], [5, 0], [3, 8]]))
    np.testing.assert_allclose(found, [0, 3, 5], rtol=5e-3, atol=1e-6)


def test_the_threshold_gives_the_false_alarm_rate_and_finds_another_class():
    (x, y), (test_x, test_y) = blobs(2000), blobs(4000, seed=1)
    model = Classifier().fit(x[:400][y[:400] < 3], y[:400][y[:400] < 3])
    with pytest.raises(StreamStoreError, match="no threshold"):
        model.predict(test_x, unknown=-1)
    with pytest.raises(StreamStoreError, match="at least 19 held-out"):
        model.set_threshold(x[:18])
    model.set_threshold(x[400:][y[400:] < 3], false_alarm_rate=0.1)
    is_unknown = model.predict(test_x, unknown=-1) == -1
    assert is_unknown[test_y < 3].mean() == pytest.approx(0.1, abs=0.02)
    assert is_unknown[test_y == 3].mean() > 0.6
    assert set(model.predict(test_x, unknown="unknown")) == {0, 1, 2, "unknown"}
    assert set(model.predict(test_x)) == {0, 1, 2}
    with pytest.raises(StreamStoreError, match="2 is a class"):
        model.predict(test_x, unknown=2)


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (X[:2], ["a", "b"], "all texts or all numbers"),
        (X[:2], [7, 0.5], "label 1 .* is 0.5"),
        (X[:2], [7, None], "label 1 .* is None"),
        (X[:2], [7], "2 inputs, but 1 labels"),
        (X[:2], np.eye(2), "one label for each input"),
        (X[:2, :5], [7, 8], r"shape \(16,\); got \(5,\)"),
        (X[0], [7], "even for one row"),
        (X[:2] * [[1], [np.nan]], [7, 8], "row 1 .* NaN"),
        (["a text"], [7], "need an encoder"),
        ("a text", [7], "list of inputs"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(x, y, message):
    model = Classifier().fit(X, Y)
    before = model.predict_proba(NEW_X)
    with pytest.raises(StreamStoreError, match=message):
        model.partial_fit(x, y)
    np.testing.assert_array_equal(model.predict_proba(NEW_X), before)


def test_a_data_frame_with_its_columns_in_another_order_is_refused():
    frame = pd.DataFrame(X[:, :3], columns=["a", "b", "c"])
    model = Classifier(standardise="columns").fit(frame, pd.Series(NAMES[Y]))
    assert model.predict(frame).tolist() == model.predict(X[:, :3]).tolist()
    with pytest.raises(StreamStoreError, match="was trained on"):
        model.predict(frame[["b", "a", "c"]])


def test_standardising_on_one_class_gives_a_warning(warned):
    Classifier(standardise="columns").partial_fit(X, Y)
    assert warned == []
    Classifier(standardise="columns").partial_fit(X[Y == 0], Y[Y == 0])
    assert warned == ["standardised-on-few-rows"]
