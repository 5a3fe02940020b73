"""Gaussians under a Gaussian-inverse-Wishart prior, many at a time, from their sums alone."""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.special import digamma, gammaln

from stream_store.learners.moments import Doubles, Products

VARIANCE_FLOOR = 0.01  # of the mean variance, for columns that have been constant


class Sums(NamedTuple):
    """For each component: its share of the rows, of their sum, and of their squares."""

    counts: Doubles
    totals: Doubles
    squares: Doubles

    def take(self, components: Any) -> "Sums":
        """The sums of some components."""
        return Sums(*(each[components] for each in self))

    def plus(self, other: "Sums") -> "Sums":
        """Adds two sets of sums, component by component."""
        return Sums(*(mine + theirs for mine, theirs in zip(self, other, strict=True)))


class Prior:
    """Centred on the mean of the rows so far, and scaled by their variance within a batch."""

    def __init__(self, first: Doubles, mean_precision: float, scale: float) -> None:
        self.origin = first.mean(0)  # so that a large offset costs no precision
        self.precision = mean_precision
        self.rows, self._batches = 0, 0
        self._scale = scale
        self._total, self._squares, self._within = np.zeros((3, first.shape[1]))

    def observe(self, centred: Doubles) -> None:
        """Updates the mean and variance with a batch, from which `origin` has been taken."""
        total, squares = centred.sum(0), (centred**2).sum(0)
        self.rows += len(centred)
        self._batches += 1
        self._total += total
        self._squares += squares
        self._within += squares - total**2 / len(centred)
        self.mean = self._total / self.rows
        # The overall variance counts as one row, and is all there is when rows come singly.
        overall = self._squares / self.rows - self.mean**2
        variance = np.maximum(self._within + overall, 0) / (self.rows - self._batches + 1)
        self.variance = self._scale * (variance + (VARIANCE_FLOOR * variance.mean() or 1))


class Gaussians:
    """Sums are in the family's own `coordinates`. Densities leave out what all components share."""

    def __init__(self, prior: Prior) -> None:
        self.prior = prior
        self.width = len(prior.origin)
        self.degrees = self.width + 2.0

    def observe(self, x: Doubles) -> None:
        """Updates the prior with a batch of rows."""
        self.prior.observe(x - self.prior.origin)
        self.centre = self.prior.mean
        self.metric: Any = self.prior.variance**-0.5  # for nearness alone

    def coordinates(self, x: Doubles) -> Doubles:
        """Rows in the coordinates that the sums are kept in."""
        return x - self.prior.origin

    def sums(self, z: Doubles, shares: Doubles) -> Sums:
        """The sums of the rows `z`, given each component's share of each row."""
        return Sums(shares.sum(0), shares.T @ z, self._squares(z, shares))

    def means(self, sums: Sums) -> Doubles:
        """Each component's posterior mean, in the family's coordinates."""
        precision = self.prior.precision
        return (precision * self.centre + sums.totals) / (precision + sums.counts)[:, None]

    def stored_means(self, sums: Sums) -> Doubles:
        """Each component's posterior mean, in the units of the input."""
        return self.means(sums) + self.prior.origin

    def covariances(self, sums: Sums) -> Doubles:
        """The inverse of each component's posterior mean precision."""
        return (self._scatter(sums).T / (self.degrees + sums.counts)).T

    def log_density(self, sums: Sums, z: Doubles) -> Doubles:
        """(rows, components), at the posterior's means and mean precisions."""
        raise NotImplementedError

    def uncertainty(self, sums: Sums) -> Doubles:
        """What the expected log density lacks of `log_density`."""
        degrees = self.degrees + sums.counts
        lost = (np.log(degrees / 2)[:, None] - digamma(self._halves(degrees))).mean(1)
        return self.width * (lost + 1 / (self.prior.precision + sums.counts)) / 2

    def evidence(self, sums: Sums) -> Doubles:
        """The log marginal likelihood of each component's rows."""
        degrees, prior = self.degrees + sums.counts, np.array([self.degrees])
        gammas = gammaln(self._halves(degrees)).mean(1) - gammaln(self._halves(prior)).mean()
        volumes = self.degrees * np.log(self.degrees * self.prior.variance).sum()
        volumes -= degrees * self._log_determinants(self._scatter(sums))
        return self.width * gammas + volumes / 2 - self.occam_penalty(sums.counts)

    def occam_penalty(self, counts: Doubles) -> Doubles:
        """What integrating out each component's mean takes from the evidence."""
        return self.width / 2 * np.log1p(counts / self.prior.precision)

    def _squares(self, z: Doubles, shares: Doubles) -> Doubles:
        raise NotImplementedError

    def _scatter(self, sums: Sums) -> Doubles:
        """The scale of each component's posterior inverse-Wishart."""
        raise NotImplementedError

    def _halves(self, degrees: Doubles) -> Doubles:
        """The arguments of the gamma functions in the multivariate gamma."""
        raise NotImplementedError

    def _log_determinants(self, scatter: Doubles) -> Doubles:
        raise NotImplementedError


class Diagonal(Gaussians):
    """Each column is a problem of one dimension."""

    def __init__(self, prior: Prior) -> None:
        super().__init__(prior)
        self.degrees = 3.0

    def log_density(self, sums: Sums, z: Doubles) -> Doubles:
        """(rows, components), with independent columns."""
        means, variances = self.means(sums), self.covariances(sums)
        constant = (means**2 / variances + np.log(variances)).sum(1)
        return z @ (means / variances).T - (z**2 @ (1 / variances).T + constant) / 2

    def _squares(self, z: Doubles, shares: Doubles) -> Doubles:
        return shares.T @ z**2

    def _scatter(self, sums: Sums) -> Doubles:
        precision = self.prior.precision
        explained = (precision + sums.counts)[:, None] * self.means(sums) ** 2
        rest = np.maximum(sums.squares + precision * self.centre**2 - explained, 0)
        return self.degrees * self.prior.variance + rest

    def _halves(self, degrees: Doubles) -> Doubles:
        return degrees[:, None] / 2

    def _log_determinants(self, scatter: Doubles) -> Doubles:
        return np.log(scatter).sum(1)


class Full(Gaussians):
    """Each component has its own covariance matrix."""

    def log_density(self, sums: Sums, z: Doubles) -> Doubles:
        """(rows, components), through each covariance's Cholesky factor."""
        factors, means = np.linalg.cholesky(self.covariances(sums)), self.means(sums)
        distances = [  # a component at a time: all at once would be rows x components x width
            (solve_triangular(factor, (z - mean).T, lower=True, check_finite=False) ** 2).sum(0)
            for factor, mean in zip(factors, means, strict=True)
        ]
        return -np.transpose(distances) / 2 - np.log(factors.diagonal(0, 1, 2)).sum(1)

    def _squares(self, z: Doubles, shares: Doubles) -> Doubles:
        squares = [(z.T * each) @ z for each in shares.T]
        return np.reshape(squares, (-1, self.width, self.width))

    def _scatter(self, sums: Sums) -> Doubles:
        precision, means = self.prior.precision, self.means(sums)
        prior = np.diag(self.degrees * self.prior.variance)
        prior += precision * np.outer(self.centre, self.centre)
        weighted = (precision + sums.counts)[:, None] * means
        return prior + sums.squares - weighted[:, :, None] * means[:, None]

    def _halves(self, degrees: Doubles) -> Doubles:
        return (degrees[:, None] - np.arange(self.width)) / 2

    def _log_determinants(self, scatter: Doubles) -> Doubles:
        return 2 * np.log(np.linalg.cholesky(scatter).diagonal(0, 1, 2)).sum(1)


class Tied(Gaussians):
    """One covariance for every component of every class. In its coordinates that is the identity,
    so a component costs one vector. `refitted` brings the coordinates up to date.
    """

    def __init__(self, prior: Prior) -> None:
        super().__init__(prior)
        self.fitted_rows = 0
        self.metric = 1.0
        self._products = Products(self.width)

    def observe(self, x: Doubles) -> None:
        """Updates the prior and the sum of outer products with a batch of rows."""
        centred = x - self.prior.origin
        self.prior.observe(centred)
        self._products.add(centred)
        if not self.fitted_rows:
            self.factor = np.diag(np.sqrt(self.prior.variance))
        self.centre = self.whitened(self.prior.mean)

    def refitted(self, mixtures: Sequence[Sums]) -> Self:
        """A copy with a fresh covariance. `mixtures` must account for every row observed."""
        precision, mean = self.prior.precision, self.prior.mean
        every = Sums(*(np.concatenate(field) for field in zip(*mixtures, strict=True)))
        roots = (np.sqrt(precision + every.counts)[:, None] * self.means(every)) @ self.factor.T
        scatter = self._products.matrix() - roots.T @ roots
        scatter += len(roots) * precision * np.outer(mean, mean)
        scatter[np.diag_indices(self.width)] += self.degrees * self.prior.variance
        new = copy.copy(self)
        new.factor = cholesky(scatter / (self.degrees + self.prior.rows), lower=True)
        new.centre = new.whitened(mean)
        new.fitted_rows = self.prior.rows
        return new

    def converted(self, values: Doubles, old: Self) -> Doubles:
        """Takes values from the coordinates of `old` to these."""
        return self.whitened(values @ old.factor.T)

    def coordinates(self, x: Doubles) -> Doubles:
        """Rows, centred and whitened."""
        return self.whitened(x - self.prior.origin)

    def stored_means(self, sums: Sums) -> Doubles:
        """Each component's posterior mean, with the whitening undone."""
        return self.means(sums) @ self.factor.T + self.prior.origin

    def covariances(self, sums: Sums) -> Doubles:
        """The one covariance, repeated for each component."""
        shape = len(sums.counts), self.width, self.width
        return np.broadcast_to(self.factor @ self.factor.T, shape)

    def log_density(self, sums: Sums, z: Doubles) -> Doubles:
        """(rows, components). With a shared covariance it is linear in the rows."""
        means = self.means(sums)
        return z @ means.T - np.vecdot(means, means) / 2

    def uncertainty(self, sums: Sums) -> Doubles:
        """Only that of the means: the covariance is taken as known."""
        return self.width / (self.prior.precision + sums.counts) / 2

    def evidence(self, sums: Sums) -> Doubles:
        """The log marginal likelihood of each component's rows, given the covariance."""
        precision, means = self.prior.precision, self.means(sums)
        explained = (precision + sums.counts) * np.vecdot(means, means)
        return (explained - precision * self.centre @ self.centre) / 2 - self.occam_penalty(
            sums.counts
        )

    def joint_evidence(self, counts: Doubles) -> float:
        """That of all rows, with the covariance integrated out, up to a constant.

        `counts` are those of the components that it was refitted to.
        """
        volume = (self.degrees + self.prior.rows) * np.log(self.factor.diagonal()).sum()
        return float(-volume - self.occam_penalty(counts).sum())

    def _squares(self, z: Doubles, shares: Doubles) -> Doubles:
        return np.zeros((shares.shape[1], 0))

    def whitened(self, centred: Doubles) -> Doubles:
        """Divides centred rows by `factor`, the covariance's Cholesky factor."""
        return solve_triangular(self.factor, centred.T, lower=True, check_finite=False).T
