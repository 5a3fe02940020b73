"""The base class of the built-in learners, which checks their inputs."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stream_store._util.devices import to_host
from stream_store._util.errors import StreamStoreError, check_integer
from stream_store._util.methods import Method, checked_options
from stream_store._util.validation import Count, PositiveCount
from stream_store.learners.state import State, Stateful

Floats = NDArray[np.floating[Any]]
Labels = NDArray[np.int64]


@dataclass(eq=False, kw_only=True)
class BuiltInLearner(Method, Stateful):
    """The base class of the built-in learners.

    It checks the inputs of `learn` and `predict`. A subclass declares its options as dataclass
    fields, creates its state in `_start`, and implements `_learn` and `_predict`.

    Args:
        shape: The shape of one row: (columns,) for vectors, (channels, height, width) for maps.
        num_classes: The number of classes in the whole stream.
        seed: The seed of all random draws that the learner makes.
    """

    order_independent: ClassVar[bool] = False  # Whether the seed and row order have no effect.
    solving_options: ClassVar[tuple[str, ...]] = ()  # The options that `set_options` can change.
    inner_learners: ClassVar[tuple[str, ...]] = ()  # The options that name other learners.
    why_not_savable: ClassVar[str] = ""  # If set, it can be neither saved nor given new classes.

    shape: tuple[PositiveCount, ...]
    num_classes: PositiveCount
    seed: Count = 0

    def learn(self, x: ArrayLike, y: ArrayLike) -> None:
        """Trains on one batch. An empty batch is ignored.

        Args:
            x: Rows, as an array of (rows, *shape), or as a tensor on any device.
            y: Each row's label, an integer from 0 to `num_classes` - 1.

        Raises:
            StreamStoreError: If the rows have another shape, or the labels are not valid.
        """
        rows = self._check_rows(x)
        labels = np.asarray(to_host(y))
        if labels.shape != (len(rows),):
            raise StreamStoreError(f"got {len(rows)} rows, but labels of shape {labels.shape}.")
        if not len(rows):
            return
        if labels.dtype.kind not in "iu" or labels.min() < 0 or labels.max() >= self.num_classes:
            raise StreamStoreError(f"labels must be integers from 0 to {self.num_classes - 1}.")
        self._learn(rows, labels.astype(np.int64))

    def predict(self, x: ArrayLike) -> Floats:
        """Scores rows without learning from them.

        Args:
            x: Rows, as an array of (rows, *shape), or as a tensor on any device.

        Returns:
            A numpy array of (rows, num_classes). Higher is more likely. Some learners give minus
            infinity to a class that they have not seen.
        """
        rows = self._check_rows(x)
        return self._predict(rows) if len(rows) else np.zeros((0, self.num_classes))

    def chosen(self) -> dict[str, Any]:
        """Returns the settings that the learner chose from the data. A run records them."""
        return {}

    def set_options(self, **options: Any) -> None:
        """Changes options without training again.

        That is possible for options that only affect how the classifier is computed from the
        statistics that the learner has collected.

        Args:
            options: New values for some of its `solving_options`, such as `shrinkage` or `ridge`.

        Raises:
            StreamStoreError: If changing an option would require training again.
        """
        if fixed := [name for name in options if name not in self.solving_options]:
            raise StreamStoreError(f"an existing {type(self).__name__} cannot change {fixed[0]}.")
        changed = {
            name: value
            for name, value in checked_options(type(self), options).items()
            if value != getattr(self, name)
        }
        if changed:
            self._apply_options(changed)
            vars(self).update(changed)

    def add_classes(self, count: int) -> None:
        """Raises `num_classes`, and keeps everything that has been learnt.

        Args:
            count: The number of new classes. Their labels follow the existing ones.
        """
        self._require_savable()
        self._add_classes(check_integer("count", count))
        self.num_classes += count

    def state_dict(self) -> State:
        """Returns everything that has been learnt, as a nested dict of numpy arrays and numbers.

        The arrays are not copied, so further learning may change them.
        """
        self._require_savable()
        return super().state_dict()

    def _require_savable(self) -> None:
        if self.why_not_savable:
            raise StreamStoreError(
                f"{type(self).__name__} cannot be saved or extended: {self.why_not_savable}."
            )

    def _add_classes(self, count: int) -> None:
        """Makes room in the state for more classes. It is called before `num_classes` changes."""
        raise NotImplementedError

    def _apply_options(self, options: dict[str, Any]) -> None:
        """Discards the cached solution, so that the next one uses these checked options."""
        raise NotImplementedError

    @property
    def _width(self) -> int:
        return math.prod(self.shape)

    def _check_rows(self, x: ArrayLike) -> Floats:
        rows = np.require(to_host(x), np.float32, ["C", "W"])
        if rows.shape[1:] != self.shape:
            raise StreamStoreError(f"expected rows of shape {self.shape}; got {rows.shape[1:]}.")
        return rows

    def _learn(self, x: Floats, y: Labels) -> None:
        """Trains on a checked batch of one or more rows."""
        raise NotImplementedError

    def _predict(self, x: Floats) -> Floats:
        """Scores a checked batch of one or more rows."""
        raise NotImplementedError
