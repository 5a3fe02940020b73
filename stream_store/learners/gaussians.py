"""Gaussian components under a Gaussian-inverse-Wishart prior, computed from sums of their rows."""

import copy
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.special import digamma, gammaln

from stream_store.detectors.contexts import diagonal_log_density
from stream_store.learners.moments import Doubles, OuterProductSum
from stream_store.learners.state import Stateful

VARIANCE_FLOOR = 0.01  # This fraction of the mean variance is added, in case a column is constant.


class Sums(NamedTuple):
    """Each component's sufficient statistics: its weighted row count, sum and sum of squares."""

    counts: Doubles
    totals: Doubles
    squares: Doubles

    @classmethod
    def concatenate(cls, parts: Sequence["Sums"]) -> "Sums":
        """Returns the components of all the parts, in order."""
        return cls(*(np.concatenate(field) for field in zip(*parts, strict=True)))

    def take(self, components: Any) -> "Sums":
        """Returns the sums of the selected components."""
        return Sums(*(field[components] for field in self))

    def plus(self, other: "Sums") -> "Sums":
        """Adds two sets of sums, component by component."""
        return Sums(*map(np.add, self, other))


class Prior(Stateful):
    """A prior centred on the mean of all rows, and scaled by their within-batch variance."""

    state_attributes = (
        *("origin", "rows", "mean", "variance"),
        *("_batches", "_total", "_squares", "_within_batches"),
    )

    def __init__(self, first_batch: Doubles, mean_precision: float, scale: float) -> None:
        self.origin = first_batch.mean(0)  # Subtracted, so that a large offset loses no precision.
        self.precision = mean_precision
        self.rows, self._batches = 0, 0
        self._scale = scale
        self._total, self._squares, self._within_batches = np.zeros((3, first_batch.shape[1]))

    def observe(self, centred: Doubles) -> None:
        """Updates the mean and variance with a batch from which `origin` has been subtracted."""
        total, squares = centred.sum(0), (centred**2).sum(0)
        self.rows += len(centred)
        self._batches += 1
        self._total += total
        self._squares += squares
        self._within_batches += squares - total**2 / len(centred)
        self.mean = self._total / self.rows
        # The overall variance counts as one row. It is the only estimate if batches have one row.
        overall = self._squares / self.rows - self.mean**2
        variance = np.maximum(self._within_batches + overall, 0) / (self.rows - self._batches + 1)
        self.variance = self._scale * (variance + (VARIANCE_FLOOR * variance.mean() or 1))


class Gaussians(Stateful):
    """A family of Gaussian components with one type of covariance.

    Rows `z` and all sums are in the family's `coordinates`. Log densities omit the terms that all
    components share.
    """

    state_attributes: ClassVar[tuple[str, ...]] = ("prior", "centre", "column_scale")

    def __init__(self, prior: Prior) -> None:
        self.prior = prior
        self.width = len(prior.origin)
        self.degrees = self.width + 2.0

    def observe(self, x: Doubles) -> None:
        """Updates the prior with a batch of rows."""
        self.prior.observe(x - self.prior.origin)
        self.centre = self.prior.mean
        self.column_scale: Any = self.prior.variance**-0.5  # Used only to measure distances.

    def coordinates(self, x: Doubles) -> Doubles:
        """Converts rows to the coordinates in which the sums are kept."""
        return x - self.prior.origin

    def sums(self, z: Doubles, weights: Doubles) -> Sums:
        """Returns the sums of the rows `z`, given responsibilities as (rows, components)."""
        return Sums(weights.sum(0), weights.T @ z, self._squares(z, weights))

    def means(self, sums: Sums) -> Doubles:
        """Returns each component's posterior mean, in the family's coordinates."""
        precision = self.prior.precision
        return (precision * self.centre + sums.totals) / (precision + sums.counts)[:, None]

    def input_means(self, sums: Sums) -> Doubles:
        """Returns each component's posterior mean, in the units of the input."""
        return self.means(sums) + self.prior.origin

    def covariances(self, sums: Sums) -> Doubles:
        """Returns the inverse of each component's posterior mean precision."""
        return (self._scatter(sums).T / (self.degrees + sums.counts)).T

    def log_density(self, sums: Sums, z: Doubles) -> Doubles:
        """Returns log densities as (rows, components), at the posterior means and precisions."""
        raise NotImplementedError

    def uncertainty(self, sums: Sums) -> Doubles:
        """Returns `log_density` minus the expected log density, for each component."""
        degrees = self.degrees + sums.counts
        gap = (np.log(degrees / 2)[:, None] - digamma(self._gamma_arguments(degrees))).mean(1)
        return self.width * (gap + 1 / (self.prior.precision + sums.counts)) / 2

    def evidence(self, sums: Sums) -> Doubles:
        """Returns the log marginal likelihood of each component's rows."""
        degrees = self.degrees + sums.counts
        prior_gammas = gammaln(self._gamma_arguments(np.array([self.degrees]))).mean()
        gammas = gammaln(self._gamma_arguments(degrees)).mean(1) - prior_gammas
        volumes = self.degrees * np.log(self.degrees * self.prior.variance).sum()
        volumes -= degrees * self._log_determinants(self._scatter(sums))
        return self.width * gammas + volumes / 2 - self.occam_penalty(sums.counts)

    def occam_penalty(self, counts: Doubles) -> Doubles:
        """Returns how much the log evidence falls when each component's mean is integrated out."""
        return self.width / 2 * np.log1p(counts / self.prior.precision)

    def _squares(self, z: Doubles, weights: Doubles) -> Doubles:
        raise NotImplementedError

    def _scatter(self, sums: Sums) -> Doubles:
        """Returns the scale matrix of each component's inverse-Wishart posterior."""
        raise NotImplementedError

    def _gamma_arguments(self, degrees: Doubles) -> Doubles:
        """Returns the arguments of the gamma functions in the multivariate gamma function."""
        raise NotImplementedError

    def _log_determinants(self, scatter: Doubles) -> Doubles:
        raise NotImplementedError


class Diagonal(Gaussians):
    """Gaussians with diagonal covariances. Each column is a separate one-dimensional problem."""

    def __init__(self, prior: Prior) -> None:
        super().__init__(prior)
        self.degrees = 3.0

    def log_density(self, sums: Sums, z: Doubles) -> Doubles:
        return diagonal_log_density(z, self.means(sums), self.covariances(sums))

    def _squares(self, z: Doubles, weights: Doubles) -> Doubles:
        return weights.T @ z**2

    def _scatter(self, sums: Sums) -> Doubles:
        precision = self.prior.precision
        explained = (precision + sums.counts)[:, None] * self.means(sums) ** 2
        residual = np.maximum(sums.squares + precision * self.centre**2 - explained, 0)
        return self.degrees * self.prior.variance + residual

    def _gamma_arguments(self, degrees: Doubles) -> Doubles:
        return degrees[:, None] / 2

    def _log_determinants(self, scatter: Doubles) -> Doubles:
        return np.log(scatter).sum(1)


class Full(Gaussians):
    """Gaussians that each have their own covariance matrix."""

    def log_density(self, sums: Sums, z: Doubles) -> Doubles:
        factors, means = np.linalg.cholesky(self.covariances(sums)), self.means(sums)
        distances = [  # All components at once would need rows x components x width values.
            (solve_triangular(factor, (z - mean).T, lower=True, check_finite=False) ** 2).sum(0)
            for factor, mean in zip(factors, means, strict=True)
        ]
        return -np.transpose(distances) / 2 - np.log(factors.diagonal(0, 1, 2)).sum(1)

    def _squares(self, z: Doubles, weights: Doubles) -> Doubles:
        squares = [(z.T * column) @ z for column in weights.T]
        return np.reshape(squares, (-1, self.width, self.width))

    def _scatter(self, sums: Sums) -> Doubles:
        precision = self.prior.precision
        means = self.means(sums)
        prior = np.diag(self.degrees * self.prior.variance)
        prior += precision * np.outer(self.centre, self.centre)
        weighted = (precision + sums.counts)[:, None] * means
        return prior + sums.squares - weighted[:, :, None] * means[:, None]

    def _gamma_arguments(self, degrees: Doubles) -> Doubles:
        return (degrees[:, None] - np.arange(self.width)) / 2

    def _log_determinants(self, scatter: Doubles) -> Doubles:
        return 2 * np.log(np.linalg.cholesky(scatter).diagonal(0, 1, 2)).sum(1)


class Tied(Gaussians):
    """Gaussians that share one covariance across all components of all classes.

    The coordinates are whitened, so the covariance is the identity and a component needs only one
    vector. `refitted` returns a copy whose coordinates are up to date.
    """

    state_attributes = (*Gaussians.state_attributes, "fitted_rows", "factor", "_products")

    def __init__(self, prior: Prior) -> None:
        super().__init__(prior)
        self.fitted_rows = 0
        self.column_scale = 1.0
        self._products = OuterProductSum(self.width)

    def observe(self, x: Doubles) -> None:
        """Updates the prior and the sum of outer products with a batch of rows."""
        centred = x - self.prior.origin
        self.prior.observe(centred)
        self._products.add(centred)
        if not self.fitted_rows:
            self.factor = np.diag(np.sqrt(self.prior.variance))
        self.centre = self.whiten(self.prior.mean)

    def refitted(self, mixtures: Sequence[Sums]) -> Self:
        """Returns a copy with a new covariance. `mixtures` must cover every observed row."""
        precision, mean = self.prior.precision, self.prior.mean
        sums = Sums.concatenate(mixtures)
        roots = (np.sqrt(precision + sums.counts)[:, None] * self.means(sums)) @ self.factor.T
        scatter = self._products.matrix() - roots.T @ roots
        scatter += len(roots) * precision * np.outer(mean, mean)
        scatter[np.diag_indices(self.width)] += self.degrees * self.prior.variance
        new = copy.copy(self)
        new.factor = cholesky(scatter / (self.degrees + self.prior.rows), lower=True)
        new.centre = new.whiten(mean)
        new.fitted_rows = self.prior.rows
        return new

    def convert(self, values: Doubles, old: Self) -> Doubles:
        """Converts vectors from the coordinates of `old` to the coordinates of this family."""
        return self.whiten(values @ old.factor.T)

    def convert_sums(self, sums: Sums, old: Self) -> Sums:
        """Converts sums from the coordinates of `old` to the coordinates of this family."""
        return sums._replace(totals=self.convert(sums.totals, old))

    def coordinates(self, x: Doubles) -> Doubles:
        return self.whiten(x - self.prior.origin)

    def input_means(self, sums: Sums) -> Doubles:
        return self.means(sums) @ self.factor.T + self.prior.origin

    def covariances(self, sums: Sums) -> Doubles:
        """Returns the shared covariance, repeated for each component."""
        shape = len(sums.counts), self.width, self.width
        return np.broadcast_to(self.factor @ self.factor.T, shape)

    def log_density(self, sums: Sums, z: Doubles) -> Doubles:
        means = self.means(sums)
        return z @ means.T - np.vecdot(means, means) / 2  # A shared covariance makes it linear.

    def uncertainty(self, sums: Sums) -> Doubles:
        """Returns only the term for the means, because the covariance is treated as known."""
        return self.width / (self.prior.precision + sums.counts) / 2

    def evidence(self, sums: Sums) -> Doubles:
        """Returns the log marginal likelihood of each component's rows, given the covariance."""
        means = self.means(sums)
        explained = (self.prior.precision + sums.counts) * np.vecdot(means, means)
        explained -= self.prior.precision * self.centre @ self.centre
        return explained / 2 - self.occam_penalty(sums.counts)

    def joint_evidence(self, counts: Doubles) -> float:
        """Returns the log evidence of all rows, up to a constant.

        The covariance is integrated out. `counts` are the sizes of the components that it was
        fitted to.
        """
        volume = (self.degrees + self.prior.rows) * np.log(self.factor.diagonal()).sum()
        return float(-volume - self.occam_penalty(counts).sum())

    def _squares(self, z: Doubles, weights: Doubles) -> Doubles:
        return np.zeros((weights.shape[1], 0))

    def whiten(self, centred: Doubles) -> Doubles:
        """Divides centred rows by `factor`, the covariance's Cholesky factor."""
        return solve_triangular(self.factor, centred.T, lower=True, check_finite=False).T
