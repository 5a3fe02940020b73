"""A Dirichlet-process mixture of Gaussians for each class."""

from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from stream_store._util import seeding
from stream_store._util.errors import StreamStoreError
from stream_store._util.validation import PositiveCount, Real
from stream_store.learners import microclusters
from stream_store.learners.base import BuiltInLearner, Floats, Labels
from stream_store.learners.dirichlet_mixture import Fit, log_weights
from stream_store.learners.gaussians import Diagonal, Full, Gaussians, Prior, Sums, Tied
from stream_store.learners.moments import MAX_BYTES, Doubles

FAMILIES = {"tied": Tied, "diagonal": Diagonal, "full": Full}
SETTLED = 0.005  # the share of rows that may still move when the passes stop
STALE = 0.05  # the share of new rows at which a tied covariance is worked out again
FULL_VALUES, MIN_FULL = 1 << 22, 8  # wide full covariances get fewer pieces: each is a matrix


class Mixture(NamedTuple):
    """One class's mixture of Gaussians, as `CDIMM.mixture` gives it.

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
    """A generative classifier with a Dirichlet-process mixture of Gaussians for each class.

    A whole task starts new components by k-means++, takes variational steps, and merges the
    components that the evidence does not tell apart. One batch is too little evidence for that. So
    online, each class keeps up to `truncation` small pieces, and a prediction groups them into the
    components that all the rows so far favour. It keeps sums, though a piece may be of one row. The
    prior is centred on the mean of the rows so far.

    Args:
        whole_tasks: Whether each call of `learn` brings a whole task.
        covariance: "tied" for one matrix shared by all components of all classes, or "diagonal" or
            "full" for one a component.
        truncation: The most components that a class may have.
        concentration: The Dirichlet process's concentration. Higher favours more components.
        mean_precision: How many rows the prior on a component's mean counts for.
        scale: The prior's variance, as a multiple of the rows' own. Lower it to find more
            components.
        step: The size of a natural-gradient step on a whole task. At 1, the responsibilities are
            replaced outright.
        passes: The most steps on a whole task. They stop sooner once the components settle.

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
        size = 8 * self.num_classes * self.truncation * self._width**2
        if self.covariance == "full" and size > MAX_BYTES:
            raise StreamStoreError(
                f"full covariances could take {size >> 30} GB, past the limit of "
                f"{MAX_BYTES >> 30}. Lower the truncation, or choose tied or diagonal."
            )
        self._most = self.truncation  # pieces of a class
        if self.covariance == "full":
            self._most = min(self._most, max(FULL_VALUES // self._width**2, MIN_FULL))
        self._random = np.random.default_rng(seeding.integer((self.seed, "cd-imm"), 64))
        self._mixtures: dict[int, Sums] = {}
        self._current: tuple[Gaussians, dict[int, Sums]] | None = None

    def mixture(self, label: int) -> Mixture:
        """The weights, means and covariances of one class's components.

        Args:
            label: The class.

        Raises:
            StreamStoreError: If no row of that class has been seen.
        """
        if label not in self._mixtures:
            raise StreamStoreError(f"no row of class {label} has been seen.")
        family, mixtures = self._up_to_date()
        sums = mixtures[label]
        weights = np.exp(log_weights(sums.counts, self.concentration))
        return Mixture(weights, family.stored_means(sums), family.covariances(sums))

    def components(self, x: ArrayLike) -> Labels:
        """Each row's likeliest component, numbered across all classes.

        Further learning may change the numbering.

        Args:
            x: Rows, as an array of (rows, *shape).
        """
        rows = self._rows(x)
        joint = list(self._log_joint(rows).values())
        return np.hstack(joint).argmax(1) if joint else np.zeros(len(rows), np.int64)

    def _learn(self, x: Floats, y: Labels) -> None:
        rows = x.reshape(len(x), -1).astype(np.float64)
        if not self._mixtures:
            prior = Prior(rows, self.mean_precision, self.scale)
            self._family: Gaussians = FAMILIES[self.covariance](prior)
        self._current = None
        self._family.observe(rows)
        z = self._family.coordinates(rows)
        empty = self._family.sums(z[:0], np.zeros((0, 0)))
        by_class = {
            label: (self._mixtures.get(label, empty), z[y == label])
            for label in np.unique(y).tolist()
        }
        if self.whole_tasks:
            self._fit({c: Fit(self._family, *own, self._random) for c, own in by_class.items()})
            return
        for label, own in by_class.items():
            self._mixtures[label] = microclusters.with_rows(
                self._family, *own, self._most, self._random
            )
        old = self._family
        if isinstance(old, Tied) and old.prior.rows >= (1 + STALE) * old.fitted_rows:
            self._refit({})

    def _fit(self, fits: dict[int, Fit]) -> None:
        """Variational passes over a whole task."""
        unsettled = list(fits.values())
        for _ in range(self.passes):
            self._refit(fits)
            unsettled = [fit for fit in unsettled if self._improve(fit)]
            if not unsettled:
                break
        self._refit(fits)
        self._mixtures |= {label: fit.sums(self._family) for label, fit in fits.items()}

    def _improve(self, fit: Fit) -> bool:
        """Takes a step and merges. Says whether the fit is still changing."""
        moved = fit.step(self._family, self.concentration, self.step)
        return fit.merge(self._family, self.concentration, self.truncation) or moved > SETTLED

    def _refit(self, fits: dict[int, Fit]) -> None:
        """Works out a tied covariance again, and moves all sums to its coordinates."""
        old = self._family
        if not isinstance(old, Tied):
            return
        mixtures = self._mixtures | {label: fit.sums(old) for label, fit in fits.items()}
        new = old.refitted(list(mixtures.values()))
        self._family = new
        self._mixtures = {label: _moved(s, old, new) for label, s in self._mixtures.items()}
        for fit in fits.values():
            fit.old = _moved(fit.old, old, new)
            fit.z = new.converted(fit.z, old)

    def _up_to_date(self) -> tuple[Gaussians, dict[int, Sums]]:
        """The components. Online they are a copy, so that testing never changes training."""
        if self.whole_tasks:
            return self._family, self._mixtures
        if not self._current:
            old, own = self._family, list(self._mixtures.values())
            new, groups = microclusters.grouped(old, own, self.concentration)
            if isinstance(old, Tied) and isinstance(new, Tied):
                groups = [_moved(each, old, new) for each in groups]
            self._current = new, dict(zip(self._mixtures, groups, strict=True))
        return self._current

    def _log_joint(self, x: Floats) -> dict[int, Doubles]:
        """For each class, log p(row, component) up to a term that all components share."""
        if not self._mixtures:
            return {}
        family, mixtures = self._up_to_date()
        z = family.coordinates(x.reshape(len(x), self._width).astype(np.float64))
        return {
            label: family.log_density(sums, z)
            + log_weights(sums.counts, self.concentration)
            + np.log(sums.counts.sum())
            for label, sums in sorted(mixtures.items())
        }

    def _predict(self, x: Floats) -> Floats:
        scores = np.full((len(x), self.num_classes), -np.inf)
        for label, joint in self._log_joint(x).items():
            best = joint.max(1, keepdims=True)
            scores[:, label] = best[:, 0] + np.log(np.exp(np.maximum(joint - best, -100)).sum(1))
        return scores


def _moved(sums: Sums, old: Tied, new: Tied) -> Sums:
    """The same sums in the coordinates of a newer tied covariance."""
    return sums._replace(totals=new.converted(sums.totals, old))
