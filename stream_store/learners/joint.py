"""The upper bound: a linear probe on every row so far."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy.special import log_softmax

from stream_store._util.errors import require_baselines
from stream_store._util.validation import Positive
from stream_store.learners.base import BuiltInLearner, Floats, Labels
from stream_store.learners.distinct_rows import DistinctRows
from stream_store.learners.state import State

PENALTIES = (1000.0, 100.0, 10.0, 1.0, 0.1)
VALIDATION_FRACTION = 0.1
MIN_VALIDATION_ROWS = 20
MAX_STEPS = 300


@dataclass(eq=False, kw_only=True)
class Joint(BuiltInLearner):
    """Logistic regression on all rows so far, which is the usual upper bound.

    It keeps all rows, and fits them again whenever it is tested, so nothing is forgotten. It is an
    upper bound only for linear classifiers. A learner with random features, such as `KLDA`, can
    score higher.

    Args:
        penalty: The L2 penalty against the summed loss (scikit-learn's 1 / C), on features scaled
            to a mean variance of 1. By default it starts at 1,000, and is divided by ten while that
            lowers the loss on a held-out tenth of the training rows. With fewer than 200 distinct
            rows it is 1.

    Example:
        >>> learner = Joint(shape=(1,), num_classes=2)
        >>> learner.learn([[0], [1]], [0, 0])
        >>> learner.learn([[8], [9]], [1, 1])
        >>> learner.predict([[2], [7]]).argmax(1).tolist()
        [0, 1]

    References:
        McDonnell et al., "RanPAC", 2023, where it is the joint linear probe.
    """

    upper_bound: ClassVar[bool] = True
    state_attributes: ClassVar[tuple[str, ...]] = ("_training_rows",)

    penalty: Positive | None = None

    def chosen(self) -> dict[str, Any]:
        """Returns the `penalty` of the last fit, unless it was given as an option."""
        return {"penalty": 1 / self._model.C} if self._model and not self.penalty else {}

    def state_dict(self) -> State:
        return super().state_dict() | {"classes": sorted(self._classes)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._start()
        super().load_state_dict(state)
        self._classes.update(state["classes"])

    def _add_classes(self, count: int) -> None:
        """Does nothing, because the state holds only the classes that have rows."""

    def _start(self) -> None:
        require_baselines("sklearn")
        self._training_rows = DistinctRows(self.seed)
        self._classes: set[int] = set()
        self._model: Any = None

    def _learn(self, x: Floats, y: Labels) -> None:
        self._training_rows.add(x, y)
        self._classes.update(y.tolist())
        self._model = None

    def _predict(self, x: Floats) -> Floats:
        scores = np.full((len(x), self.num_classes), -np.inf)
        if len(self._classes) < 2:
            scores[:, list(self._classes)] = 0
            return scores
        if self._model is None:
            self._fit()
        scaled = (x.reshape(len(x), -1) - self._mean) / self._deviation
        scores[:, self._model.classes_] = _logits(self._model, scaled)
        return scores

    def _fit(self) -> None:
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.linear_model import LogisticRegression

        x, y = self._training_rows.shuffled()
        weights = self._training_rows.weights()
        self._mean = np.average(x, 0, weights.astype(np.float64)).astype(np.float32)
        x -= self._mean
        # In float32, the squares of very large or very small features would be infinite or zero.
        squares = np.einsum("ij,ij->i", x, x, dtype=np.float64) / x.shape[1]
        self._deviation = float(np.sqrt(np.average(squares, weights=weights))) or 1.0
        x /= self._deviation
        model = LogisticRegression(C=1 / (self.penalty or 1), max_iter=MAX_STEPS, warm_start=True)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            if not self.penalty:
                _choose_penalty(model, x, y, weights)
            self._model = model.fit(x, y, weights)


def _choose_penalty(model: Any, x: Floats, y: Labels, weights: Floats) -> None:
    """Sets the penalty with the lowest validation loss, and keeps that fit as a warm start."""
    validation = np.arange(len(y)) < VALIDATION_FRACTION * len(y)
    validation[np.unique(y, return_index=True)[1]] = False  # Every class keeps a training row.
    if validation.sum() < MIN_VALIDATION_ROWS:
        return
    training = x[~validation], y[~validation], weights[~validation]
    lowest_loss = np.inf
    for penalty in PENALTIES:
        model.set_params(C=1 / penalty).fit(*training)
        columns = np.searchsorted(model.classes_, y[validation])
        log_p = log_softmax(_logits(model, x[validation]), axis=1)
        loss = -log_p[np.arange(len(columns)), columns] @ weights[validation]
        if loss >= lowest_loss:
            break
        lowest_loss = loss
        best = model.C, model.coef_.copy(), model.intercept_.copy()
    model.C, model.coef_, model.intercept_ = best


def _logits(model: Any, x: Floats) -> Floats:
    logits = model.decision_function(x)
    return logits if logits.ndim == 2 else np.stack([np.zeros_like(logits), logits], 1)
