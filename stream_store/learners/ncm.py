"""Nearest class mean."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from stream_store.learners.base import BuiltInLearner, Floats, Labels
from stream_store.learners.moments import ClassSums, unit_length


@dataclass(eq=False, kw_only=True)
class NCM(BuiltInLearner):
    """Nearest class mean.

    It keeps each class's running mean, and ranks the classes by a row's distance from them. The
    order of the rows does not matter, so nothing is forgotten.

    Args:
        distance: "euclidean", or "cosine", which makes it SimpleCIL.

    Example:
        >>> learner = NCM(shape=(1,), num_classes=2)
        >>> learner.learn([[0], [2], [7]], [0, 0, 1])
        >>> learner.predict([[3.9], [4.1]]).argmax(1).tolist()
        [0, 1]

    References:
        Mensink et al., "Distance-Based Image Classification", 2013.
        Zhou et al., "Revisiting Class-Incremental Learning with Pre-Trained Models", 2023.
    """

    order_independent: ClassVar[bool] = True
    state_attributes: ClassVar[tuple[str, ...]] = ("_sums",)

    distance: Literal["euclidean", "cosine"] = "euclidean"

    def _start(self) -> None:
        self._sums = ClassSums(self.num_classes, self._width)

    def _add_classes(self, count: int) -> None:
        self._sums.add_classes(count)

    def _learn(self, x: Floats, y: Labels) -> None:
        self._sums.add(x.reshape(len(x), -1), y)

    def _predict(self, x: Floats) -> Floats:
        seen = np.flatnonzero(self._sums.counts)
        x = x.reshape(len(x), -1).astype(np.float64)
        means = self._sums.means()[seen]
        scores = np.full((len(x), self.num_classes), -np.inf)
        if self.distance == "cosine":
            scores[:, seen] = unit_length(x) @ unit_length(means).T
        elif len(seen):
            centre = means.mean(0)  # Without this, a large constant column would hide the others.
            x, means = x - centre, means - centre
            scores[:, seen] = x @ means.T - (means**2).sum(1) / 2
        return scores
