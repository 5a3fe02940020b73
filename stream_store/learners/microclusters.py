"""Summarises a class's rows as micro-clusters, and groups those into mixture components.

One batch is too little evidence to tell two components from one, and merged sums cannot be split.
So micro-clusters are merged only to limit their number, and their grouping is computed again from
all the evidence so far.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import gammaln

from stream_store._util.seeding import Indices
from stream_store.learners.dirichlet_mixture import centres, squared_distances
from stream_store.learners.gaussians import Gaussians, Sums, Tied
from stream_store.learners.moments import Doubles

# Micro-clusters are tighter than components, so these multiples of their tied covariance are tried.
COVARIANCE_SCALES = (1, 1.3, 1.7, 2.5, 4, 6, 10, 16, 30, 100, 1000, math.inf)
MAX_KMEANS_STEPS = 3


def limit_clusters(family: Gaussians, clusters: Sums, limit: int) -> Sums:
    """Drops empty micro-clusters, and merges the nearest pairs until at most `limit` remain."""
    clusters = clusters.take(clusters.counts > 0)
    while (excess := len(clusters.counts) - limit) > 0:
        pairs = _nearest_pairs(centres(clusters) * family.column_scale, clusters.counts)
        first, second = pairs[:, :excess]
        for values in clusters:
            values[second] += values[first]
        clusters = clusters.take(np.delete(np.arange(len(clusters.counts)), first))
    return clusters


def group_clusters(
    family: Gaussians, classes: Sequence[Sums], concentration: float
) -> tuple[Gaussians, list[Sums]]:
    """Groups each class's micro-clusters into the most likely components.

    Returns the family that fits the components, and their sums in the coordinates of `family`.
    """
    scales = COVARIANCE_SCALES if isinstance(family, Tied) else (1,)
    best_cuts = [
        _WardTree(family, clusters).best_cuts(scales, concentration) for clusters in classes
    ]
    best_evidence = -math.inf
    best = family, list(classes)
    previous_sizes = None
    for groupings in zip(*best_cuts, strict=True):
        sizes = [len(np.unique(groups)) for groups in groupings]
        if sizes == previous_sizes:
            continue
        previous_sizes = sizes
        mixtures = [_refine_groups(family, *pair) for pair in zip(classes, groupings, strict=True)]
        if not isinstance(family, Tied):
            return family, mixtures
        refitted = family.refitted(mixtures)
        counts = np.concatenate([sums.counts for sums in mixtures])
        evidence = refitted.joint_evidence(counts) + _size_prior(counts, concentration).sum()
        if evidence > best_evidence:
            best_evidence = evidence
            best = refitted, mixtures
    return best


class _WardTree:
    """Ward's hierarchy of one class's micro-clusters. The leaves come first, and the root last."""

    def __init__(self, family: Gaussians, clusters: Sums) -> None:
        self._family = family
        self._leaf_count = len(clusters.counts)
        # A tree with n leaves has n - 1 inner nodes, whose sums are overwritten below.
        self._nodes = Sums(*(np.concatenate([field, field[1:]]) for field in clusters))
        self._merges: list[tuple[Indices, Indices, Indices]] = []  # Two children and their parent.
        roots = np.arange(self._leaf_count)
        while len(roots) > 1:
            counts = self._nodes.counts[roots]
            points = self._nodes.totals[roots] / counts[:, None] * family.column_scale
            pairs = _nearest_pairs(points, counts)
            first, second = roots[pairs]
            parents = roots[-1] + 1 + np.arange(len(first))  # The last root is the newest node.
            for values in self._nodes:
                values[parents] = values[first] + values[second]
            self._merges.append((first, second, parents))
            roots = np.concatenate([np.delete(roots, pairs), parents])

    def best_cuts(self, scales: Sequence[float], concentration: float) -> Indices:
        """Returns, for each covariance scale, each leaf's node in the cut of highest evidence."""
        penalty = self._family.occam_penalty(self._nodes.counts)
        fit = self._family.evidence(self._nodes) + penalty
        unsplit = fit / np.array(scales)[:, None] - penalty
        unsplit += _size_prior(self._nodes.counts, concentration)
        best = unsplit.copy()
        for first, second, parents in self._merges:
            best[:, parents] = np.maximum(unsplit[:, parents], best[:, first] + best[:, second])
        # A node that is better split gets -1. Every leaf joins its highest unsplit ancestor.
        cut = np.where(unsplit >= best, np.arange(unsplit.shape[1]), -1)
        for first, second, parents in reversed(self._merges):
            for children in (first, second):
                cut[:, children] = np.where(cut[:, parents] < 0, cut[:, children], cut[:, parents])
        return cut[:, : self._leaf_count]


def _refine_groups(family: Gaussians, clusters: Sums, groups: Indices) -> Sums:
    """Returns the sums of the groups. If tied, k-means first corrects the tree's early mistakes."""
    if isinstance(family, Tied):
        points = centres(clusters) * family.column_scale
        for _ in range(MAX_KMEANS_STEPS):
            nearest = squared_distances(points, centres(_sum_by_group(clusters, groups))).argmin(1)
            if np.array_equal(nearest, np.unique(groups, return_inverse=True)[1]):
                break
            groups = nearest
    return _sum_by_group(clusters, groups)


def _sum_by_group(clusters: Sums, groups: Indices) -> Sums:
    members = (np.unique(groups)[:, None] == groups).astype(np.float64)
    return Sums(*(np.tensordot(members, field, 1) for field in clusters))


def _nearest_pairs(points: Doubles, counts: Doubles) -> Indices:
    """Returns the mutual nearest neighbours by Ward's criterion as (2, pairs), nearest first."""
    costs = squared_distances(points, points) / (1 / counts[:, None] + 1 / counts)
    costs = np.minimum(costs, costs.T)  # Without exact symmetry, rounding could leave no pair.
    np.fill_diagonal(costs, np.inf)
    nearest = costs.argmin(1)
    indices = np.arange(len(counts))
    first = np.flatnonzero((nearest[nearest] == indices) & (indices < nearest))
    first = first[np.argsort(costs[first, nearest[first]], kind="stable")]
    return np.stack([first, nearest[first]])


def _size_prior(counts: Doubles, concentration: float) -> Doubles:
    """Returns the Dirichlet process's log prior for a component of each size."""
    return gammaln(counts) + math.log(concentration)
