"""A Dirichlet-process mixture of Gaussians for each class."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from stream_store._util import seeding
from stream_store._util.errors import StreamStoreError
from stream_store._util.validation import PositiveCount, Real
from stream_store.learners.base import BuiltInLearner, Floats, Labels
from stream_store.learners.dirichlet_mixture import VariationalFit, log_weights
from stream_store.learners.gaussians import Diagonal, Full, Gaussians, Prior, Sums, Tied
from stream_store.learners.microclusters import group_clusters, limit_clusters
from stream_store.learners.moments import MAX_BYTES, Doubles
from stream_store.learners.state import State

FAMILIES = {"tied": Tied, "diagonal": Diagonal, "full": Full}
TOLERANCE = 0.005  # A fit has converged when at most this fraction of the rows changes component.
REFIT_GROWTH = 1.05  # A tied covariance is refitted when the row count has grown by this factor.
# With full covariances each micro-cluster holds a matrix, so wide rows get fewer micro-clusters.
MAX_FULL_VALUES = 1 << 22
MIN_FULL_CLUSTERS = 8


class Mixture(NamedTuple):
    """One class's mixture of Gaussians, as returned by `CDIMM.mixture`.

    Means and covariances are in the units of the flattened input.

    Args:
        weights: Each component's weight. They sum to 1.
        means: An array of (components, columns).
        covariances: An array of (components, columns, columns); or, for diagonal covariances, the
            variances as (components, columns).
    """

    weights: Doubles
    means: Doubles
    covariances: Doubles


@dataclass(eq=False, kw_only=True)
class CDIMM(BuiltInLearner):
    """The Class and Domain Incremental Mixture Model (CD-IMM).

    It is a generative classifier with a Dirichlet-process mixture of Gaussians for each class. On a
    whole task, it starts new components by k-means++, takes variational steps, and merges two
    components if that raises the marginal likelihood. One batch has too few rows for that. So in
    online learning each class keeps up to `truncation` small clusters, called micro-clusters, and a
    prediction groups them into the components that best explain all rows so far.

    It stores sufficient statistics and no rows, but the statistics of a micro-cluster with one row
    reveal that row. The prior is centred on the mean of the rows so far.

    Args:
        whole_tasks: Whether each call of `learn` receives a whole task.
        covariance: "tied" for one matrix shared by all components of all classes, or "diagonal" or
            "full" for a separate covariance in each component.
        truncation: The maximum number of components in a class.
        concentration: The Dirichlet process's concentration. Higher favours more components.
        mean_precision: The weight of the prior on a component's mean, as a number of rows.
        scale: The prior's variance, as a multiple of the variance of the rows. Lower it to find
            more components.
        step: The size of a natural-gradient step on a whole task. At 1, the responsibilities are
            replaced outright.
        passes: The maximum number of steps on a whole task. They stop early on convergence.

    Example:
        >>> learner = CDIMM(shape=(1,), num_classes=2)
        >>> noise = np.random.default_rng(0).normal(size=(100, 1))
        >>> for centre, label in [(0, 0), (10, 1), (20, 0)]:
        ...     learner.learn(centre + noise, [label] * 100)
        >>> learner.predict([[0], [10], [20]]).argmax(1).tolist()
        [0, 1, 0]

    References:
        Castellana, Carta and Bacciu, "CD-IMM".
    """

    whole_tasks: bool = False
    covariance: Literal["tied", "diagonal", "full"] = "tied"
    truncation: Annotated[PositiveCount, Field(le=10_000)] = 100
    concentration: Annotated[Real, Field(ge=1e-9)] = 1.0
    mean_precision: Annotated[Real, Field(gt=0, le=1e9)] = 1.0
    scale: Annotated[Real, Field(ge=1e-9)] = 1.0
    step: Annotated[Real, Field(gt=0, le=1)] = 0.8
    passes: PositiveCount = 10

    def _start(self) -> None:
        self._max_microclusters = self.truncation
        if self.covariance == "full":
            limit = max(MAX_FULL_VALUES // self._width**2, MIN_FULL_CLUSTERS)
            self._max_microclusters = min(self.truncation, limit)
        self._check_size(self.num_classes)
        self._random = np.random.default_rng(seeding.integer((self.seed, "cd-imm"), 64))
        # Each class has components when it learns whole tasks, and otherwise micro-clusters.
        self._class_clusters: dict[int, Sums] = {}
        self._cached_mixtures: tuple[Gaussians, dict[int, Sums]] | None = None

    def _check_size(self, num_classes: int) -> None:
        per_class = self.truncation if self.whole_tasks else self._max_microclusters
        size = num_classes * per_class * self._width**2 * np.float64().itemsize
        if self.covariance == "full" and size > MAX_BYTES:
            raise StreamStoreError(
                f"full covariances could take {size >> 30} GB, which is past the limit of "
                f"{MAX_BYTES >> 30} GB. Lower the truncation, or choose tied or diagonal."
            )

    def _add_classes(self, count: int) -> None:
        self._check_size(self.num_classes + count)

    def state_dict(self) -> State:
        return {
            "random": self._random.bit_generator.state,
            "clusters": {label: sums._asdict() for label, sums in self._class_clusters.items()},
            "family": self._family.state_dict() if self._class_clusters else None,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._start()
        self._random.bit_generator.state = state["random"]
        for label, sums in state["clusters"].items():
            self._class_clusters[label] = Sums(*(np.array(sums[name]) for name in Sums._fields))
        if state["family"]:
            self._start_family(np.zeros((1, self._width)))
            self._family.load_state_dict(state["family"])

    def _start_family(self, first_batch: Doubles) -> None:
        prior = Prior(first_batch, self.mean_precision, self.scale)
        self._family: Gaussians = FAMILIES[self.covariance](prior)

    def mixture(self, label: int) -> Mixture:
        """Returns the weights, means and covariances of one class's components.

        Args:
            label: The class.

        Raises:
            StreamStoreError: If no row of that class has been seen.
        """
        if label not in self._class_clusters:
            raise StreamStoreError(f"no row of class {label} has been seen.")
        family, mixtures = self._current_mixtures()
        sums = mixtures[label]
        weights = np.exp(log_weights(sums.counts, self.concentration))
        return Mixture(weights, family.input_means(sums), family.covariances(sums))

    def components(self, x: ArrayLike) -> Labels:
        """Returns each row's most likely component, numbered across all classes.

        Further learning may change the numbering.

        Args:
            x: Rows, as an array of (rows, *shape).
        """
        rows = self._check_rows(x)
        joint = list(self._log_joint(rows).values())
        return np.hstack(joint).argmax(1) if joint else np.zeros(len(rows), np.int64)

    def _learn(self, x: Floats, y: Labels) -> None:
        rows = x.reshape(len(x), -1).astype(np.float64)
        if not self._class_clusters:
            self._start_family(rows)
        self._cached_mixtures = None
        family = self._family
        family.observe(rows)
        whitened = family.coordinates(rows)
        no_clusters = family.sums(whitened[:0], np.zeros((0, 0)))
        fits = {}
        for label in np.unique(y).tolist():
            # The constructor makes a first assignment of the rows, to old clusters or new ones.
            old_clusters = self._class_clusters.get(label, no_clusters)
            fit = VariationalFit(family, old_clusters, whitened[y == label], self._random)
            if self.whole_tasks:
                fits[label] = fit
            else:
                clusters = fit.sums(family)
                self._class_clusters[label] = limit_clusters(
                    family, clusters, self._max_microclusters
                )
        if self.whole_tasks:
            self._fit_task(fits)
        elif isinstance(family, Tied) and family.prior.rows >= REFIT_GROWTH * family.fitted_rows:
            self._refit_tied(fits={})

    def _fit_task(self, fits: dict[int, VariationalFit]) -> None:
        """Runs variational passes over a whole task, given one fit for each class."""
        unconverged = list(fits.values())
        for _ in range(self.passes):
            self._refit_tied(fits)
            unconverged = [fit for fit in unconverged if self._improve(fit)]
            if not unconverged:
                break
        self._refit_tied(fits)
        self._class_clusters |= {label: fit.sums(self._family) for label, fit in fits.items()}

    def _improve(self, fit: VariationalFit) -> bool:
        """Takes one step, merges components, and returns whether the fit is still changing."""
        moved = fit.step(self._family, self.concentration, self.step)
        return fit.merge(self._family, self.concentration, self.truncation) or moved > TOLERANCE

    def _refit_tied(self, fits: dict[int, VariationalFit]) -> None:
        """Estimates a tied covariance again, and converts all sums, and any `fits`, to it."""
        old = self._family
        if not isinstance(old, Tied):
            return
        mixtures = self._class_clusters | {label: fit.sums(old) for label, fit in fits.items()}
        new = old.refitted(list(mixtures.values()))
        self._family = new
        self._class_clusters = {
            label: new.convert_sums(s, old) for label, s in self._class_clusters.items()
        }
        for fit in fits.values():
            fit.old_sums = new.convert_sums(fit.old_sums, old)
            fit.z = new.convert(fit.z, old)

    def _current_mixtures(self) -> tuple[Gaussians, dict[int, Sums]]:
        """Returns the covariance family and the components of each class.

        In online learning these are computed on a copy, so that testing never changes training.
        """
        if self.whole_tasks:
            return self._family, self._class_clusters
        if not self._cached_mixtures:
            old = self._family
            new, mixtures = group_clusters(
                old, list(self._class_clusters.values()), self.concentration
            )
            # Grouping refits a tied covariance, but leaves the sums in the old coordinates.
            if isinstance(old, Tied) and isinstance(new, Tied):
                mixtures = [new.convert_sums(sums, old) for sums in mixtures]
            self._cached_mixtures = new, dict(zip(self._class_clusters, mixtures, strict=True))
        return self._cached_mixtures

    def _log_joint(self, x: Floats) -> dict[int, Doubles]:
        """Returns log p(row, component) for each class, up to a term that all components share."""
        if not self._class_clusters:
            return {}
        family, mixtures = self._current_mixtures()
        whitened = family.coordinates(x.reshape(len(x), self._width).astype(np.float64))
        return {
            label: family.log_density(sums, whitened)
            + log_weights(sums.counts, self.concentration)
            + np.log(sums.counts.sum())
            for label, sums in sorted(mixtures.items())
        }

    def _predict(self, x: Floats) -> Floats:
        scores = np.full((len(x), self.num_classes), -np.inf)
        for label, joint in self._log_joint(x).items():
            # This is log-sum-exp. The floor keeps `exp` from underflowing.
            best = joint.max(1, keepdims=True)
            scores[:, label] = best[:, 0] + np.log(np.exp(np.maximum(joint - best, -100)).sum(1))
        return scores
