"""Variational inference for one class's Dirichlet-process mixture, on one batch of its rows."""

import math

import numpy as np
from scipy.special import digamma, gammaln

from stream_store.learners.gaussians import Gaussians, Sums
from stream_store.learners.moments import Doubles

MAX_NEW_COMPONENTS = 20
MERGE_NEIGHBOURS = 3  # A component is tested for merging with this many of its nearest neighbours.
MAX_PAIRS = 40  # The evidence is computed for at most this many pairs at a time.
MIN_ROWS = 0.5  # A component with fewer rows is merged, whatever the evidence.


def log_weights(counts: Doubles, concentration: float, expected_log: bool = False) -> Doubles:
    """Returns log E[weight] for each component, or E[log weight] if `expected_log` is set.

    The stick is broken for the largest component first, and the last component takes the rest.
    """
    order = np.argsort(-counts, kind="stable")
    # The fraction that each component takes has the posterior Beta(alpha, beta).
    alpha = 1 + counts[order]
    beta = concentration + np.cumsum(counts[order][::-1])[::-1] - counts[order]
    log = digamma if expected_log else np.log
    log_total = log(alpha + beta)
    log_taken, log_left = log(alpha) - log_total, log(beta) - log_total
    log_taken[-1] = 0
    weights = np.empty(len(counts))
    weights[order] = log_taken + np.cumsum(log_left) - log_left
    return weights


class VariationalFit:
    """Fits one class's mixture to the rows `z`. The posterior of the earlier rows is the prior."""

    def __init__(
        self, family: Gaussians, old_sums: Sums, z: Doubles, random: np.random.Generator
    ) -> None:
        """Starts new components by k-means++, continuing from the means of the old components."""
        self.z = z
        points = z * family.column_scale
        distances = list(squared_distances(points, centres(old_sums) * family.column_scale).T)
        nearest = np.min(distances, 0) if distances else np.ones(len(z))
        for _ in range(min(math.isqrt(2 * len(z)), MAX_NEW_COMPONENTS)):
            if not nearest.any():
                break
            row = nearest.cumsum().searchsorted(random.random() * nearest.sum())
            squares = ((points - points[min(row, len(z) - 1)]) ** 2).sum(1)
            nearest = np.minimum(nearest, squares) if distances else squares
            distances.append(squares)
        self.responsibilities = np.eye(len(distances))[np.argmin(distances, 0)]
        new_sums = family.sums(z[:0], np.zeros((0, len(distances) - len(old_sums.counts))))
        self.old_sums = Sums.concatenate([old_sums, new_sums])

    def sums(self, family: Gaussians) -> Sums:
        """Returns the sums of the earlier rows and of this batch together."""
        return self.old_sums.plus(family.sums(self.z, self.responsibilities))

    def step(self, family: Gaussians, concentration: float, size: float) -> float:
        """Takes a natural-gradient step, and returns the fraction of the rows that moved.

        It updates the responsibilities, because the posterior's parameters are linear in them.
        """
        sums = self.sums(family)
        scores = family.log_density(sums, self.z) - family.uncertainty(sums)
        scores += log_weights(sums.counts, concentration, expected_log=True)
        # A floor keeps denormal numbers, which are very slow, out of the products.
        odds = np.exp(np.maximum(scores - scores.max(1, keepdims=True), -100))
        change = size * (odds / odds.sum(1, keepdims=True) - self.responsibilities)
        self.responsibilities += change
        return float(np.abs(change).sum() / 2 / len(self.z))

    def merge(self, family: Gaussians, concentration: float, limit: int) -> bool:
        """Merges components, and returns whether any were merged.

        It merges while that raises the evidence, and then until at most `limit` components remain.
        """
        count_before = len(self.old_sums.counts)
        sums = self.sums(family)
        forced = False
        while len(sums.counts) > (limit if forced else 1):
            active = (self.responsibilities.sum(0) > 0.01) | (sums.counts < MIN_ROWS) | forced
            pairs, gains = _merge_candidates(family, sums, np.flatnonzero(active), concentration)
            absorbed: list[int] = []
            merged: set[int] = set()
            for index in np.argsort(-gains, kind="stable"):
                first, second = pairs[index].tolist()
                few_enough = len(sums.counts) - len(absorbed) <= limit
                if (forced and few_enough) or (not forced and gains[index] <= 0):
                    break
                if first not in merged and second not in merged:
                    for values in (*sums, *self.old_sums, self.responsibilities.T):
                        values[second] += values[first]
                    absorbed.append(first)
                    merged.update([first, second])
            if not absorbed:
                forced = True
                continue
            kept = np.delete(np.arange(len(sums.counts)), absorbed)
            sums, self.old_sums = sums.take(kept), self.old_sums.take(kept)
            self.responsibilities = self.responsibilities[:, kept]
        return len(sums.counts) < count_before


def _merge_candidates(
    family: Gaussians, sums: Sums, active: np.ndarray, concentration: float
) -> tuple[np.ndarray, Doubles]:
    """Returns pairs that are close by Ward's criterion, and the log odds of merging each pair."""
    points = centres(sums) * family.column_scale
    counts = np.maximum(sums.counts, MIN_ROWS)
    costs = squared_distances(points[active], points) / (1 / counts[active, None] + 1 / counts)
    costs[np.arange(len(active)), active] = np.inf
    neighbours = np.argsort(costs, 1, kind="stable")[:, : min(MERGE_NEIGHBOURS, len(counts) - 1)]
    cheapest = np.argsort(np.take_along_axis(costs, neighbours, 1), None, kind="stable")[:MAX_PAIRS]
    first, second = active[cheapest // neighbours.shape[1]], neighbours.ravel()[cheapest]

    def evidence(part: Sums) -> Doubles:
        """Returns the log marginal likelihood plus the Dirichlet process's log prior on sizes."""
        sizes = gammaln(np.maximum(part.counts, MIN_ROWS))
        return family.evidence(part) + sizes + math.log(concentration)

    one, other = sums.take(first), sums.take(second)
    gains = evidence(one.plus(other)) - evidence(one) - evidence(other)
    gains[sums.counts[first] < MIN_ROWS] = np.inf
    return np.stack([first, second], 1), gains


def centres(sums: Sums) -> Doubles:
    """Returns the mean of each component's rows."""
    return sums.totals / np.maximum(sums.counts, 1e-300)[:, None]


def squared_distances(a: Doubles, b: Doubles) -> Doubles:
    """Returns the squared Euclidean distances between the rows of two matrices."""
    return np.maximum(np.vecdot(a, a)[:, None] + np.vecdot(b, b) - 2 * (a @ b.T), 0)
