"""A class's rows as many small pieces, which all the evidence so far then groups into components.

One batch is too little to tell two components from one, and sums that were merged cannot be split.
So pieces are merged only to stay within a number, and their grouping is worked out afresh.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import gammaln

from stream_store._util.seeding import Indices
from stream_store.learners.dirichlet_mixture import Fit, centres, distances
from stream_store.learners.gaussians import Gaussians, Sums, Tied
from stream_store.learners.moments import Doubles

# Pieces are tighter than components, so a tied covariance is tried at these multiples of theirs.
WIDENINGS = (1, 1.3, 1.7, 2.5, 4, 6, 10, 16, 30, 100, 1000, math.inf)
REFINEMENTS = 3


def with_rows(
    family: Gaussians, pieces: Sums, z: Doubles, most: int, random: np.random.Generator
) -> Sums:
    """Each row joins the nearest piece or starts one. Then the nearest pieces merge, to `most`."""
    pieces = Fit(family, pieces, z, random).sums(family)
    pieces = pieces.take(pieces.counts > 0)
    while (excess := len(pieces.counts) - most) > 0:
        first, second = _nearest_pairs(centres(pieces) * family.metric, pieces.counts)[:, :excess]
        for values in pieces:
            values[second] += values[first]
        pieces = pieces.take(np.delete(np.arange(len(pieces.counts)), first))
    return pieces


def grouped(
    family: Gaussians, classes: Sequence[Sums], concentration: float
) -> tuple[Gaussians, list[Sums]]:
    """Each class's likeliest components, still in the coordinates of `family`, and their family."""
    widenings = WIDENINGS if isinstance(family, Tied) else (1,)
    cuts = [_Tree(family, pieces).cuts(widenings, concentration) for pieces in classes]
    best, sizes = (-math.inf, family, list(classes)), None
    for groups in zip(*cuts, strict=True):
        if sizes == (sizes := [len(np.unique(each)) for each in groups]):
            continue
        mixtures = [_refined(family, *each) for each in zip(classes, groups, strict=True)]
        if not isinstance(family, Tied):
            return family, mixtures
        refitted = family.refitted(mixtures)
        counts = np.concatenate([each.counts for each in mixtures])
        evidence = refitted.joint_evidence(counts) + _size_prior(counts, concentration).sum()
        if evidence > best[0]:
            best = evidence, refitted, mixtures
    return best[1:]


class _Tree:
    """Ward's hierarchy over one class's pieces. They are its first nodes, and the root its last."""

    def __init__(self, family: Gaussians, pieces: Sums) -> None:
        self._family, self._leaves = family, len(pieces.counts)
        self._nodes = Sums(*(np.concatenate([each, each[1:]]) for each in pieces))
        self._merges: list[tuple[Indices, Indices, Indices]] = []  # two children, and their parent
        roots, made = np.arange(self._leaves), self._leaves
        while len(roots) > 1:
            counts = self._nodes.counts[roots]
            points = self._nodes.totals[roots] / counts[:, None] * family.metric
            pairs = _nearest_pairs(points, counts)
            (first, second), parents = roots[pairs], made + np.arange(pairs.shape[1])
            for values in self._nodes:
                values[parents] = values[first] + values[second]
            self._merges.append((first, second, parents))
            roots, made = np.concatenate([np.delete(roots, pairs), parents]), made + len(parents)

    def cuts(self, widenings: Sequence[float], concentration: float) -> Indices:
        """For each widening, each piece's node in the cut of highest evidence."""
        penalty = self._family.occam_penalty(self._nodes.counts)
        fit = self._family.evidence(self._nodes) + penalty
        whole = fit / np.array(widenings)[:, None] - penalty
        whole += _size_prior(self._nodes.counts, concentration)
        best = whole.copy()
        for first, second, parents in self._merges:
            best[:, parents] = np.maximum(whole[:, parents], best[:, first] + best[:, second])
        own = np.where(whole >= best, np.arange(whole.shape[1]), -1)
        for first, second, parents in reversed(self._merges):
            for children in (first, second):
                own[:, children] = np.where(own[:, parents] < 0, own[:, children], own[:, parents])
        return own[:, : self._leaves]


def _refined(family: Gaussians, pieces: Sums, groups: Indices) -> Sums:
    """The groups' sums, after a few steps of k-means undo the tree's early mistakes."""
    points = centres(pieces) * family.metric
    for _ in range(REFINEMENTS if isinstance(family, Tied) else 0):
        nearest = distances(points, centres(_summed(pieces, groups))).argmin(1)
        if np.array_equal(nearest, np.unique(groups, return_inverse=True)[1]):
            break
        groups = nearest
    return _summed(pieces, groups)


def _summed(pieces: Sums, groups: Indices) -> Sums:
    members = (np.unique(groups)[:, None] == groups).astype(np.float64)
    return Sums(*(np.tensordot(members, each, 1) for each in pieces))


def _nearest_pairs(points: Doubles, counts: Doubles) -> Indices:
    """(2, pairs) that are each other's nearest by Ward's measure, the nearest of all first."""
    costs = distances(points, points) / (1 / counts[:, None] + 1 / counts)
    costs = np.minimum(costs, costs.T)  # or rounding could leave no pair at all
    np.fill_diagonal(costs, np.inf)
    nearest, own = costs.argmin(1), np.arange(len(counts))
    first = np.flatnonzero((nearest[nearest] == own) & (own < nearest))
    first = first[np.argsort(costs[first, nearest[first]], kind="stable")]
    return np.stack([first, nearest[first]])


def _size_prior(counts: Doubles, concentration: float) -> Doubles:
    """The Dirichlet process's log prior on a component of each size."""
    return gammaln(counts) + math.log(concentration)
