"""Tells, without labels, which context rows belong to."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_store._util.seeding import Indices
from stream_store.detectors.contexts import Context, Doubles, Moments, distance, floored

SETTLED_BATCHES = 4  # a context with fewer gives way to an older one that fits as well
MIN_ROWS = 4  # from which a part of a batch may open a context
TRUSTED_ROWS = 256  # a context with so many is no false alarm, however they came
FAR = 3  # times the usual squared distance from the mean, beyond which a row is a stranger
STRANGERS = 1 / 8  # the share of a batch at which they are looked at by themselves


class Router:
    """Keeps a diagonal Gaussian for each context. Rows are (rows, columns)."""

    def __init__(self, threshold: float) -> None:
        self.contexts: list[Context] = []
        self._threshold = threshold
        self._current = 0
        self._partner: int | None = None  # the context that shared the last batch
        self._before: int | None = None  # the one that was current before this one
        self._established = {0}

    def assign(self, x: NDArray[Any], may_open: Callable[[], bool]) -> Indices:
        """Each row's context, for a batch of the stream. The contexts learn from it."""
        batch = Moments.of(x)
        owners = self._shared(x)
        if owners is None and (usual := self._without_strangers(x)) is not None:
            owners = self._divided(x, usual, may_open)
        if owners is None and (fitting := self._fitting(batch)) is not None:
            self.contexts[fitting].add(batch)
            self._move_to(fitting, None)
            return np.full(len(x), fitting)
        if owners is None:
            owners = self._divided(x, self._still_current(x, batch), may_open)
        numbers, sizes = np.unique(owners, return_counts=True)
        for number in numbers.tolist():
            if number == len(self.contexts):
                self.contexts.append(Context(Moments.of(x[owners == number])))
            else:
                self.contexts[number].add(Moments.of(x[owners == number]), fitted=False)
        by_size = numbers[np.argsort(-sizes, kind="stable")].tolist()
        self._move_to(by_size[0], by_size[1] if len(by_size) > 1 else None)
        return owners

    def likeliest(self, x: NDArray[Any]) -> Indices:
        """Each row's context, for rows that come by themselves."""
        large = (n for n, each in enumerate(self.contexts) if each.moments.rows >= TRUSTED_ROWS)
        numbers = np.array(sorted({*self._established, self._current, *large}))
        moments = [self.contexts[number].moments for number in numbers]
        priors = np.log([each.rows for each in moments])
        return numbers[(_log_densities(moments, x) + priors).argmax(1)]

    def _move_to(self, current: int, partner: int | None) -> None:
        """A context that only ever interrupts another for one batch is a false alarm.

        Its head has hardly learnt anything, so it is given no test row until it has more.
        """
        if current != self._before:
            self._established.add(self._current)
        self._before = None if current == self._current else self._current
        self._current, self._partner = current, partner

    def _fitting(self, batch: Moments) -> int | None:
        """The context that the whole batch is from: the current one, or one that has returned."""
        if not self.contexts:
            return None
        current = self.contexts[self._current]
        if current.batches >= SETTLED_BATCHES and current.surprise(batch) <= self._threshold:
            return self._current
        surprises = np.array([each.surprise(batch) for each in self.contexts])
        settled = np.array([each.batches >= SETTLED_BATCHES for each in self.contexts])
        # With many candidates one may fit by chance, so a return has to fit better.
        fits = surprises <= self._threshold / 2
        fits[self._current] = surprises[self._current] <= self._threshold
        if (fits & settled).any():
            fits &= settled
        return int(np.where(fits, surprises, np.inf).argmin()) if fits.any() else None

    def _shared(self, x: NDArray[Any]) -> Indices | None:
        """The rows' contexts, if the two that shared the last batch share this one too."""
        if self._partner is None:
            return None
        pair = np.array([self._current, self._partner])
        moments = [self.contexts[number].moments for number in pair]
        sides = _log_densities(moments, x).argmax(1)
        if sides.all() or not sides.any():
            return None
        fits = (
            self.contexts[number].surprise(Moments.of(x[sides == side])) <= self._threshold
            for side, number in enumerate(pair)
        )
        return pair[sides] if all(fits) else None

    def _divided(self, x: NDArray[Any], staying: Indices, may_open: Callable[[], bool]) -> Indices:
        """Some rows stay in the current context. The rest have returned to another, or are new."""
        rest = Moments.of(np.delete(x, staying, 0))
        other = self._fitting(rest)
        if other is None and self.contexts and not may_open():
            other = int(np.argmin([distance(each.moments, rest) for each in self.contexts]))
        owners = np.full(len(x), len(self.contexts) if other is None else other)
        owners[staying] = self._current
        return owners

    def _without_strangers(self, x: NDArray[Any]) -> Indices | None:
        """The other rows, if a few lie far out. As a task fades in, those barely move the mean."""
        if not self.contexts:
            return None
        current = self.contexts[self._current]
        squares = (x - current.moments.mean) ** 2 @ (1 / floored(current.moments.variance))
        usual = np.flatnonzero(squares < FAR * (x.shape[1] + 4 * x.shape[1] ** 0.5))
        if not len(x) / 2 <= len(usual) <= len(x) * (1 - STRANGERS) or len(x) < 2 * MIN_ROWS:
            return None
        return usual if current.surprise(Moments.of(x[usual])) <= self._threshold else None

    def _still_current(self, x: NDArray[Any], batch: Moments) -> Indices:
        """The rows on the near side of the best cut across the shift, if those have not moved."""
        none = np.zeros(0, np.int64)
        if not self.contexts:
            return none
        current = self.contexts[self._current]
        own = current.moments
        along = (x - own.mean) @ ((batch.mean - own.mean) / floored(own.plus(batch).variance))
        order, sizes = np.argsort(along), np.arange(1, len(x))
        # Two-means in one dimension: the cut that leaves the most variance between its sides.
        between = np.cumsum(along[order] - along.mean())[:-1] ** 2 / (sizes * (len(x) - sizes))
        near = order[: int(between.argmax()) + 1] if len(between) else order
        if len(x) - len(near) < MIN_ROWS:
            return none
        unmoved = along[near].mean() < along[order[len(near) :]].mean() / 4
        fits = current.surprise(Moments.of(x[near])) <= self._threshold
        return near if unmoved and fits else none


def _log_densities(moments: list[Moments], x: NDArray[Any]) -> Doubles:
    """(rows, contexts), up to a constant."""
    origin = moments[0].mean  # so that a large offset costs no precision
    means = np.array([each.mean for each in moments]) - origin
    variances, centred = np.array([floored(each.variance) for each in moments]), x - origin
    constant = (means**2 / variances + np.log(variances)).sum(1)
    return centred @ (means / variances).T - (centred**2 @ (1 / variances).T + constant) / 2
