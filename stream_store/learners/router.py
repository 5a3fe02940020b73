"""Assigns rows to contexts without using labels. A context is a task as found from the inputs."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_store._util.seeding import Indices
from stream_store.detectors.contexts import (
    Context,
    Moments,
    add_variance_floor,
    diagonal_log_density,
    mean_squared_t,
)

MIN_STABLE_BATCHES = 4  # A context with fewer batches loses to an older context that also fits.
MIN_SPLIT_ROWS = 4  # A part of a batch needs this many rows to start a context.
MIN_TRUSTED_ROWS = 256  # A context with this many rows is never treated as a false alarm.
OUTLIER_FACTOR = 3  # An outlier has at least this multiple of the usual squared distance.
MIN_OUTLIER_FRACTION = 1 / 8  # Outliers are routed separately if they are this much of a batch.


class Router:
    """Keeps a diagonal Gaussian for each context. Inputs are arrays of (rows, columns)."""

    def __init__(self, threshold: float) -> None:
        self.contexts: list[Context] = []
        self._threshold = threshold
        self._current = 0
        self._secondary: int | None = None  # The other context in the last batch, if it was split.
        self._previous: int | None = None  # The context that the last batch switched away from.
        self._confirmed = {0}  # The contexts that are known not to be false alarms.

    def assign(self, x: NDArray[Any], can_add_context: Callable[[], bool]) -> Indices:
        """Returns the context of each row of a training batch, and updates those contexts."""
        batch = Moments.of(x)
        if not self.contexts:
            self.contexts.append(Context(batch))
            return np.zeros(len(x), int)
        assignments = self._split_as_before(x)
        if assignments is None and (inliers := self._find_inliers(x)) is not None:
            assignments = self._split(x, inliers, can_add_context)
        if assignments is None and (match := self._find_match(batch)) is not None:
            self.contexts[match].add(batch)
            self._switch_to(match, None)
            return np.full(len(x), match)
        if assignments is None:
            assignments = self._split(x, self._find_unshifted_rows(x, batch), can_add_context)
        indices, sizes = np.unique(assignments, return_counts=True)
        for index in indices.tolist():
            moments = Moments.of(x[assignments == index])
            if index == len(self.contexts):
                self.contexts.append(Context(moments))
            else:
                self.contexts[index].add(moments, calibrate=False)
        by_size = indices[np.argsort(-sizes, kind="stable")].tolist()
        self._switch_to(by_size[0], by_size[1] if len(by_size) > 1 else None)
        return assignments

    def predict(self, x: NDArray[Any]) -> Indices:
        """Returns the most likely context of each row, judging every row separately."""
        rows = np.array([context.moments.rows for context in self.contexts])
        trusted = np.flatnonzero(rows >= MIN_TRUSTED_ROWS).tolist()
        indices = np.array(sorted({*self._confirmed, self._current, *trusted}))
        return indices[(self._log_densities(indices, x) + np.log(rows[indices])).argmax(1)]

    def _switch_to(self, current: int, secondary: int | None) -> None:
        """Sets the current context, and confirms the last one unless it was an interruption.

        A context that only ever interrupts another for one batch is a false alarm. Its head has
        learnt very little, so it gets no test rows until it has more training rows.
        """
        if current != self._previous:
            self._confirmed.add(self._current)
        self._previous = None if current == self._current else self._current
        self._current, self._secondary = current, secondary

    def _fits(self, index: int, x: NDArray[Any]) -> bool:
        """Returns whether the rows pass the z-test of a context."""
        return self.contexts[index].z_score(Moments.of(x)) <= self._threshold

    def _find_match(self, batch: Moments) -> int | None:
        """Returns the current or an earlier context that fits the whole batch, if there is one."""
        current = self.contexts[self._current]
        if current.batches >= MIN_STABLE_BATCHES and current.z_score(batch) <= self._threshold:
            return self._current
        z_scores = np.array([context.z_score(batch) for context in self.contexts])
        stable = np.array([context.batches >= MIN_STABLE_BATCHES for context in self.contexts])
        # One of many contexts may fit by chance, so an earlier context must pass a stricter test.
        fits = z_scores <= self._threshold / 2
        fits[self._current] = z_scores[self._current] <= self._threshold
        if (fits & stable).any():
            fits &= stable
        return int(np.where(fits, z_scores, np.inf).argmin()) if fits.any() else None

    def _split_as_before(self, x: NDArray[Any]) -> Indices | None:
        """Returns each row's context, if the last batch's two contexts also share this batch."""
        if self._secondary is None:
            return None
        pair = np.array([self._current, self._secondary])
        sides = self._log_densities(pair, x).argmax(1)
        if sides.all() or not sides.any():
            return None
        both_fit = all(self._fits(index, x[sides == side]) for side, index in enumerate(pair))
        return pair[sides] if both_fit else None

    def _split(self, x: NDArray[Any], kept: Indices, can_add: Callable[[], bool]) -> Indices:
        """Assigns the rows `kept` to the current context, and the rest to an old or a new one."""
        rest = Moments.of(np.delete(x, kept, 0))
        other = self._find_match(rest)
        if other is None and not can_add():
            other = int(
                np.argmin([mean_squared_t(context.moments, rest) for context in self.contexts])
            )
        assignments = np.full(len(x), len(self.contexts) if other is None else other)
        assignments[kept] = self._current
        return assignments

    def _find_inliers(self, x: NDArray[Any]) -> Indices | None:
        """Returns the rows that fit the current context, if a minority of the rows are outliers.

        While a new task fades in, its few rows hardly move the mean of the batch.
        """
        rows, width = x.shape
        moments = self.contexts[self._current].moments
        squared_distances = (x - moments.mean) ** 2 @ (1 / add_variance_floor(moments.variance))
        inliers = np.flatnonzero(squared_distances < OUTLIER_FACTOR * (width + 4 * width**0.5))
        has_outliers = rows / 2 <= len(inliers) <= rows * (1 - MIN_OUTLIER_FRACTION)
        if has_outliers and rows >= 2 * MIN_SPLIT_ROWS and self._fits(self._current, x[inliers]):
            return inliers
        return None

    def _find_unshifted_rows(self, x: NDArray[Any], batch: Moments) -> Indices:
        """Returns the rows of a shifted batch that still belong to the current context, if any.

        The rows are projected on the direction of the shift, and cut into a near and a far group.
        """
        no_rows = np.zeros(0, np.int64)
        moments = self.contexts[self._current].moments
        direction = (batch.mean - moments.mean) / add_variance_floor(moments.plus(batch).variance)
        shifts = (x - moments.mean) @ direction
        order = np.argsort(shifts)
        # This is 2-means in one dimension: choose the cut with the most between-group variance.
        sizes = np.arange(1, len(x))
        between = np.cumsum(shifts[order] - shifts.mean())[:-1] ** 2 / (sizes * (len(x) - sizes))
        cut = int(between.argmax()) + 1 if len(between) else len(x)
        near, far = order[:cut], order[cut:]
        if len(far) < MIN_SPLIT_ROWS:
            return no_rows
        is_unshifted = shifts[near].mean() < shifts[far].mean() / 4
        return near if is_unshifted and self._fits(self._current, x[near]) else no_rows

    def _log_densities(self, indices: Indices, x: NDArray[Any]) -> NDArray[Any]:
        """Returns log densities under the given contexts as (rows, contexts), up to a constant."""
        contexts = [self.contexts[index] for index in indices]
        means = np.array([context.moments.mean for context in contexts])
        variances = np.array([add_variance_floor(context.moments.variance) for context in contexts])
        origin = means[0]  # It is subtracted so that a large offset loses no precision.
        return diagonal_log_density(x - origin, means - origin, variances)
