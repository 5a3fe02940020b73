"""Chooses among a feature set's training rows: a validation split, and class imbalance."""

import numpy as np

from stream_store._util.errors import StreamStoreError
from stream_store._util.sampling import holdout, rank_in_class
from stream_store._util.seeding import Indices, permutation


def carve_validation(
    labels: Indices, share: float, seed: int, name: str
) -> tuple[Indices, Indices]:
    """Training and validation rows. A set's tasks all share them, so none leaks to another."""
    try:
        return holdout(labels, (seed, "validation"), share)
    except StreamStoreError:
        raise StreamStoreError(
            f"{name} has one training row a class, which leaves none for validation."
        ) from None


def long_tail(labels: Indices, ratio: float, seed: int) -> Indices:
    """The rows that stay when classes, in a seeded order, keep from all to 1/ratio of theirs."""
    classes, places = np.unique(labels, return_inverse=True)
    steps = permutation((seed, "imbalance"), len(classes)) / max(len(classes) - 1, 1)
    rank, count = rank_in_class(labels, (seed, "imbalance", "rows"))
    # Rounding first hides the last bit of `**`, which differs between platforms.
    shares = (ratio**-steps).round(9)
    return np.flatnonzero(rank < np.maximum(np.rint(count * shares[places]), 1))
