"""Lets scikit-learn's incremental estimators and river's classifiers act as learners."""

from typing import Any

import numpy as np

from stream_store._util import methods
from stream_store._util.errors import StreamStoreError
from stream_store.learners.base import Floats, Labels


def needs_adapter(learner: Any) -> bool:
    """Returns whether a class or an object has the interface of scikit-learn or river."""
    is_estimator = hasattr(learner, "partial_fit") or hasattr(learner, "learn_one")
    return is_estimator and not hasattr(learner, "learn")


def as_learner(made: Any, num_classes: int) -> Any:
    """Returns an object with `learn` and `predict`, by wrapping `made` if that is necessary."""
    if needs_adapter(made):
        adapter = RiverLearner if hasattr(made, "learn_one") else ScikitLearner
        return adapter(made, num_classes)
    if hasattr(made, "fit") and not hasattr(made, "learn"):
        raise StreamStoreError(
            f"{type(made).__name__} cannot learn incrementally: it has `fit`, but neither "
            "`partial_fit` nor `learn`."
        )
    methods.require_methods(made, "learner", "learn", "predict")
    return made


class ScikitLearner:
    """Calls a scikit-learn classifier's `partial_fit` once for each batch."""

    def __init__(self, estimator: Any, num_classes: int) -> None:
        if not methods.takes(estimator.partial_fit, "classes"):
            raise StreamStoreError(
                f"{type(estimator).__name__} is not a classifier: its `partial_fit` takes no "
                "`classes`."
            )
        self.estimator = estimator
        self._is_seen = np.zeros(num_classes, bool)

    def learn(self, x: Floats, y: Labels) -> None:
        """Trains on one batch."""
        self.estimator.partial_fit(x.reshape(len(x), -1), y, classes=np.arange(len(self._is_seen)))
        self._is_seen[y] = True

    def predict(self, x: Floats) -> Floats:
        """Returns decision values or log probabilities, with minus infinity for unseen classes."""
        if not self._is_seen.any():
            return np.zeros((len(x), len(self._is_seen)))
        with np.errstate(divide="ignore"):  # An unseen class has a probability of zero.
            scores = self._scores(x.reshape(len(x), -1))
        return np.where(self._is_seen, scores, -np.inf)

    def _scores(self, x: Floats) -> Floats:
        estimator = self.estimator
        if hasattr(estimator, "decision_function"):
            scores = estimator.decision_function(x)
            return scores if scores.ndim == 2 else np.stack([np.zeros(len(x)), scores], 1)
        if hasattr(estimator, "predict_log_proba"):
            return estimator.predict_log_proba(x)
        if hasattr(estimator, "predict_proba"):
            return np.log(estimator.predict_proba(x))
        return np.log(estimator.predict(x)[:, None] == np.arange(len(self._is_seen)), dtype=float)


class RiverLearner:
    """Passes rows to a river classifier one at a time, as dicts from column numbers to values."""

    def __init__(self, model: Any, num_classes: int) -> None:
        name = type(model).__name__
        if not hasattr(model, "predict_proba_one"):
            raise StreamStoreError(f"{name} is not a classifier: it has no `predict_proba_one`.")
        if num_classes > 2 and not getattr(model, "_multiclass", True):
            raise StreamStoreError(
                f"{name} tells only two classes apart, but there are {num_classes}. Wrap it in "
                "river's OneVsRestClassifier."
            )
        self.model, self._num_classes = model, num_classes

    def learn(self, x: Floats, y: Labels) -> None:
        """Trains on each row in turn."""
        for row, label in zip(_as_dicts(x), y.tolist(), strict=True):
            self.model.learn_one(row, label)

    def predict(self, x: Floats) -> Floats:
        """Returns log probabilities. A row that the model cannot answer yet gets equal scores."""
        scores = np.zeros((len(x), self._num_classes))
        for row_scores, row in zip(scores, _as_dicts(x), strict=True):
            if not (probabilities := self._probabilities(row)):
                continue
            row_scores[list(map(int, probabilities))] = list(probabilities.values())
            with np.errstate(divide="ignore"):
                np.log(row_scores, out=row_scores)
            best = int(max(probabilities, key=probabilities.__getitem__))
            row_scores[best] = np.nextafter(row_scores[best], np.inf)  # Ties go as in river.
        return scores

    def _probabilities(self, row: dict[int, float]) -> dict[Any, float]:
        try:
            return self.model.predict_proba_one(row)
        except NotImplementedError:  # Some of river's classifiers give only a label.
            label = self.model.predict_one(row)
            return {} if label is None else {label: 1.0}


def _as_dicts(x: Floats) -> list[dict[int, float]]:
    """Passes each number as its shortest decimal, which is what river would read from a file.

    Otherwise 0.1 would arrive as 0.10000000149, and a tree could choose other splits.
    """
    decimals = x.reshape(len(x), -1).astype(str).astype(np.float64)
    return [dict(enumerate(row)) for row in decimals.tolist()]
