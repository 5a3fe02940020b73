"""scikit-learn's and river's classifiers as learners, and tuning on an ordered stream."""

import numpy as np
import pytest
from helpers import blobs, command_error, command_json
from river import evaluate as river_evaluate
from river import linear_model, metrics, tree
from sklearn.cluster import MiniBatchKMeans
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.naive_bayes import GaussianNB

from stream_store import StreamStoreError, compare, evaluate


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("estimator", [GaussianNB, lambda: SGDClassifier(random_state=0)])
def test_a_scikit_learn_estimator_scores_as_in_a_plain_loop(store, estimator, classes):
    test = blobs(200, seed=1, classes=classes, spread=3)
    store.add("hard", blobs(300, classes=classes, spread=3), test)
    stream, plain = store.stream("hard", permutations=0, rotations=0, online=True), estimator()
    for x, y in stream.batches(64):
        plain.partial_fit(x, y, classes=range(classes))
    assert evaluate(stream, estimator())["mean"]["accuracy"] == plain.score(*test) < 1


def test_the_command_takes_an_estimator_by_its_public_name(learnable):
    flags = ["--set=increments=2", "--root", learnable.root, "-L", "var_smoothing=1e-6"]
    results = command_json("run", "blobs", "--learner", "sklearn.naive_bayes:GaussianNB", *flags)
    assert results["learner"]["name"] == "sklearn.naive_bayes:GaussianNB"
    assert results["mean"]["accuracy"] > 0.95


@pytest.mark.parametrize(
    ("learner", "message"),
    [
        (LogisticRegression(), "cannot learn incrementally"),
        (MiniBatchKMeans(), "not a classifier"),
        (linear_model.LinearRegression(), "not a classifier"),
        (linear_model.LogisticRegression(), "only two classes"),
    ],
)
def test_an_unsuitable_estimator_is_refused(learnable, learner, message):
    with pytest.raises(StreamStoreError, match=message):
        evaluate(learnable.stream("blobs", increments=2), learner)


def test_a_river_tree_scores_as_in_rivers_own_evaluation(store):
    x, y = blobs(400, width=4, classes=3, spread=1.5)
    x = x.astype(float).round(1)
    store.add("rows", (x, y), holdout=0)
    rows = zip((dict(enumerate(row)) for row in x.tolist()), y.tolist(), strict=True)
    plain, learner = (tree.HoeffdingTreeClassifier(grace_period=50) for _ in range(2))
    own = river_evaluate.progressive_val_score(rows, plain, metrics.Accuracy())
    ours = evaluate(store.stream("rows", ordered=True), learner, batch_size=1)
    assert ours["mean"]["online_accuracy"] == pytest.approx(own.get(), abs=1e-12)
    assert learner.predict_proba_one({0: 0.1}) == plain.predict_proba_one({0: 0.1})


class Constant:
    """Always answers with one label."""

    def __init__(self, label):
        self.label = label

    def learn(self, x, y):
        pass

    def predict(self, x):
        return np.eye(2)[[self.label] * len(x)]


def test_a_grid_is_chosen_on_the_first_part_and_scored_on_the_rest(store):
    y = np.array([1] * 22 + [0] * 3 + [0] * 60 + [1] * 15)
    store.add("drift", (np.arange(100.0)[:, None], y), holdout=0)
    stream = store.stream("drift", ordered=True, experiences=2)
    methods = {"tuned": {"learner": Constant, "grid": {"label": [0, 1]}}}
    with pytest.raises(StreamStoreError, match="--tune-on"):
        compare(stream, methods)
    comparison = compare(stream, methods, tune_on=0.25, batch_size=10, jobs=None)
    # Label 1 wins the first quarter, although label 0 would have scored 60 of the last 75 rows.
    (result,) = comparison["results"]
    assert result["learner"]["options"] == {"label": 1}
    assert result["mean"]["online_accuracy"] == 15 / 75
    assert "first 25% of the rows" in comparison.table()
    too_short = compare(stream, methods, tune_on=0.1, batch_size=10, jobs=None)
    assert "only 10 rows" in too_short["failures"][0]["error"]


def test_tune_on_needs_an_ordered_stream(learnable):
    flags = ["--learner", "ncm", "--tune-on", 0.2, "--root", learnable.root]
    assert "for ordered streams" in command_error("run", "blobs", *flags)
