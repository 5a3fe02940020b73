"""A trained classifier: its feature extractor, its learner, its classes and its threshold."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from stream_store._util.errors import StreamStoreError
from stream_store.classifier.class_means import ClassMeans, Distance
from stream_store.classifier.extractor import FeatureExtractor
from stream_store.classifier.growing_learner import BLOCK_VALUES, GrowingLearner
from stream_store.classifier.inputs import Label
from stream_store.learners.moments import Doubles
from stream_store.store.reader import Features


@dataclass
class Model:
    """Everything that a saved classifier holds. Its methods take features from `extractor`.

    Attributes:
        extractor: Turns items into features.
        learner: The learner.
        distance: How novelty is measured.
        labels: The label of each of the learner's outputs, or None for an unused output.
        threshold: The novelty above which an input is unknown, if it has been set.
        columns: How each column of a table became features, if the inputs are a table's rows.
        reading: The options of `add` that also apply to new files, such as `text_column`.
        means: The mean of each output's rows.
    """

    extractor: FeatureExtractor
    learner: GrowingLearner
    distance: Distance
    labels: list[Label | None] = field(default_factory=list)
    threshold: float | None = None
    columns: list[dict[str, Any]] = field(default_factory=list)
    reading: dict[str, Any] = field(default_factory=dict)
    means: ClassMeans = field(init=False)

    def __post_init__(self) -> None:
        self.means = ClassMeans(math.prod(self.learner.shape))

    @property
    def classes(self) -> list[Any]:
        """The labels in sorted order, which is that of the columns of `probabilities`."""
        return [self.labels[output] for output in self._outputs_in_order()]

    def learn(self, x: Features, labels: Sequence[Label], declared: Sequence[Label] = ()) -> None:
        """Learns rows, and adds their classes and the `declared` ones if they are new."""
        if len(labels) != len(x):
            raise StreamStoreError(f"there are {len(x):,} inputs, but {len(labels):,} labels.")
        given = {*labels, *declared}
        texts = [isinstance(each, str) for each in (*given, *self.labels) if each is not None]
        if any(texts) and not all(texts):
            raise StreamStoreError(
                "the labels of one classifier must be all texts or all numbers, because '1' and 1 "
                "would otherwise be two classes."
            )
        all_labels = [*self.labels, *sorted(given.difference(self.labels))]
        outputs = {label: output for output, label in enumerate(all_labels)}
        y = np.fromiter(map(outputs.__getitem__, labels), np.int64, len(labels))
        self.learner.make_room(len(all_labels))
        self.learner.learn(x, y, int(self.means.sums.counts.sum()))
        self.means.make_room(len(all_labels))
        self.means.add(x, y)
        self.labels = all_labels

    def probabilities(self, x: Features) -> Doubles:
        """Returns the softmax of the learner's scores, with a column for each of `classes`."""
        return softmax(self._logits(x), axis=1)

    def best_classes(self, x: Features) -> NDArray[np.intp]:
        """Returns the position in `classes` of each row's best class."""
        return self._logits(x).argmax(1)

    def novelty(self, x: Features) -> Doubles:
        """Returns each row's distance from the nearest class mean."""
        step = max(BLOCK_VALUES // max(x[0].size, len(self.labels)), 1)
        blocks = (x[start : start + step] for start in range(0, len(x), step))
        return np.concatenate([self.means.nearest_distances(b, self.distance) for b in blocks])

    def set_threshold(self, x: Features, false_alarm_rate: float) -> None:
        """Sets the threshold that about that share of new rows like `x` will exceed."""
        if not 0 < false_alarm_rate < 1:
            raise StreamStoreError(
                f"the false alarm rate lies between 0 and 1, such as 0.05; got {false_alarm_rate}."
            )
        # A new row is equally likely to take each of the n + 1 ranks among n held-out rows.
        rank = math.ceil(round((len(x) + 1) * (1 - false_alarm_rate), 9))
        if rank > len(x):
            needed = math.ceil(round(1 / false_alarm_rate, 9)) - 1
            raise StreamStoreError(
                f"a false alarm rate of {false_alarm_rate} needs at least {needed:,} held-out "
                f"inputs; got {len(x):,}."
            )
        self.threshold = float(np.sort(self.novelty(x))[rank - 1])

    def check_unknown_label(self, unknown: Any) -> float:
        """Returns the threshold, or raises an error if `unknown` cannot be used as an answer."""
        if self.threshold is None:
            raise StreamStoreError(
                "this classifier has no threshold for unknown inputs. Set one on held-out inputs, "
                "with `set_threshold` or `stream-store update --set-threshold 0.05`."
            )
        if unknown in self.labels:
            raise StreamStoreError(f"{unknown!r} is a class, so it cannot mark unknown inputs.")
        return self.threshold

    def _outputs_in_order(self) -> list[int]:
        labels: list[Any] = self.labels
        used = (output for output, label in enumerate(labels) if label is not None)
        return sorted(used, key=labels.__getitem__)

    def _logits(self, x: Features) -> Doubles:
        outputs = self._outputs_in_order()
        logits = np.maximum(self.learner.logits(x)[:, outputs], -1e300)
        logits[:, self.means.sums.counts[outputs] == 0] = -np.inf
        return logits
