"""Variational inference for one class's Dirichlet-process mixture, on one batch of its rows."""

import math

import numpy as np
from scipy.special import digamma, gammaln

from stream_store.learners.gaussians import Gaussians, Sums
from stream_store.learners.moments import Doubles

MAX_BIRTHS = 20
NEIGHBOURS = 3  # that a component is tried against, for merging
MAX_PAIRS = 40  # whose evidence is worked out at a time
MIN_ROWS = 0.5  # a component with less is merged, whatever the evidence


def log_weights(counts: Doubles, concentration: float, expected_log: bool = False) -> Doubles:
    """Stick-breaking, largest first. The last stick takes the rest."""
    order = np.argsort(-counts, kind="stable")
    taken = 1 + counts[order]
    left = concentration + np.cumsum(counts[order][::-1])[::-1] - counts[order]
    log = digamma if expected_log else np.log
    whole = log(taken + left)
    own, passed = log(taken) - whole, log(left) - whole
    own[-1] = 0
    weights = np.empty(len(counts))
    weights[order] = own + np.cumsum(passed) - passed
    return weights


class Fit:
    """The earlier rows' posterior is this batch's prior. `shares` are the responsibilities."""

    def __init__(
        self, family: Gaussians, old: Sums, z: Doubles, random: np.random.Generator
    ) -> None:
        """Starts new components by k-means++, which goes on from the old means."""
        self.z = z
        points = z * family.metric
        columns = list(distances(points, centres(old) * family.metric).T)
        nearest = np.min(columns, 0) if columns else np.ones(len(z))
        for _ in range(min(math.isqrt(2 * len(z)), MAX_BIRTHS)):
            if not nearest.any():
                break
            row = nearest.cumsum().searchsorted(random.random() * nearest.sum())
            squares = ((points - points[min(row, len(z) - 1)]) ** 2).sum(1)
            nearest = np.minimum(nearest, squares) if columns else squares
            columns.append(squares)
        self.shares = np.eye(len(columns))[np.argmin(columns, 0)]
        born = family.sums(z[:0], np.zeros((0, len(columns) - len(old.counts))))
        self.old = Sums(*(np.concatenate(field) for field in zip(old, born, strict=True)))

    def sums(self, family: Gaussians) -> Sums:
        """The sums of the earlier rows and of this batch together."""
        return self.old.plus(family.sums(self.z, self.shares))

    def step(self, family: Gaussians, concentration: float, size: float) -> float:
        """A natural-gradient step: the posterior's parameters are linear in the shares.

        Returns the share of the rows that moved.
        """
        sums = self.sums(family)
        scores = family.log_density(sums, self.z) - family.uncertainty(sums)
        scores += log_weights(sums.counts, concentration, expected_log=True)
        # A floor keeps denormal numbers, which are very slow, out of the products.
        best = np.exp(np.maximum(scores - scores.max(1, keepdims=True), -100))
        change = size * (best / best.sum(1, keepdims=True) - self.shares)
        self.shares += change
        return float(np.abs(change).sum() / 2 / len(self.z))

    def merge(self, family: Gaussians, concentration: float, most: int) -> bool:
        """Joins components while that raises the evidence, then while there are over `most`."""
        before, sums = len(self.old.counts), self.sums(family)
        forced = False
        while len(sums.counts) > (most if forced else 1):
            active = (self.shares.sum(0) > 0.01) | (sums.counts < MIN_ROWS) | forced
            pairs, gains = _candidates(family, sums, np.flatnonzero(active), concentration)
            absorbed: list[int] = []
            merged: set[int] = set()
            for index in np.argsort(-gains, kind="stable"):
                first, second = pairs[index].tolist()
                few_enough = len(sums.counts) - len(absorbed) <= most
                if (forced and few_enough) or (not forced and gains[index] <= 0):
                    break
                if first not in merged and second not in merged:
                    for values in (*sums, *self.old, self.shares.T):
                        values[second] += values[first]
                    absorbed.append(first)
                    merged.update([first, second])
            if not absorbed:
                forced = True
                continue
            kept = np.delete(np.arange(len(sums.counts)), absorbed)
            sums, self.old, self.shares = sums.take(kept), self.old.take(kept), self.shares[:, kept]
        return len(sums.counts) < before


def _candidates(
    family: Gaussians, sums: Sums, active: np.ndarray, concentration: float
) -> tuple[np.ndarray, Doubles]:
    """Pairs that are near by Ward's measure, and the log odds that each is one component."""
    points, counts = centres(sums) * family.metric, np.maximum(sums.counts, MIN_ROWS)
    costs = distances(points[active], points) / (1 / counts[active, None] + 1 / counts)
    costs[np.arange(len(active)), active] = np.inf
    near = np.argsort(costs, 1, kind="stable")[:, : min(NEIGHBOURS, len(counts) - 1)]
    cheapest = np.argsort(np.take_along_axis(costs, near, 1), None, kind="stable")[:MAX_PAIRS]
    first, second = active[cheapest // near.shape[1]], near.ravel()[cheapest]

    def evidence(part: Sums) -> Doubles:
        """The log marginal likelihood, with the Dirichlet process's prior on sizes."""
        sizes = gammaln(np.maximum(part.counts, MIN_ROWS))
        return family.evidence(part) + sizes + math.log(concentration)

    one, other = sums.take(first), sums.take(second)
    gains = evidence(one.plus(other)) - evidence(one) - evidence(other)
    gains[sums.counts[first] < MIN_ROWS] = np.inf
    return np.stack([first, second], 1), gains


def centres(sums: Sums) -> Doubles:
    """The mean of each component's rows."""
    return sums.totals / np.maximum(sums.counts, 1e-300)[:, None]


def distances(a: Doubles, b: Doubles) -> Doubles:
    """Squared Euclidean distances between the rows of two matrices."""
    return np.maximum(np.vecdot(a, a)[:, None] + np.vecdot(b, b) - 2 * (a @ b.T), 0)
