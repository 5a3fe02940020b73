"""Seeded, stratified choices of rows."""

from collections import Counter
from operator import itemgetter

import numpy as np
from numpy.typing import NDArray

from stream_store._util import seeding
from stream_store._util.errors import StreamStoreError
from stream_store._util.seeding import Indices, Key

TEST_SHARE = 0.2


def stratified_sample(labels: Indices, size: int, key: Key) -> Indices:
    """Returns the ascending positions of `size` rows, in the proportions of the classes.

    Every class keeps at least one row if `size` allows.
    """
    if size >= len(labels):
        return np.arange(len(labels))
    rank, count = rank_in_class(labels, key)
    # Spreading each class evenly over [0, 1) makes every prefix proportional.
    priority = np.where(rank == 0, 0.0, (rank + 0.5) / count)
    return np.sort(np.lexsort((labels, -count, priority))[:size])


def holdout(labels: Indices, key: Key, share: float = TEST_SHARE) -> tuple[Indices, Indices]:
    """Returns the training and the test positions. A class's only row is never held out."""
    rank, count = rank_in_class(labels, key)
    is_test = rank < np.minimum(np.maximum(np.rint(count * share), 1), count - 1)
    if not is_test.any():
        raise StreamStoreError(
            f"cannot make a test split: none of the {len(labels)} distinct rows shares its "
            "label with another. Check the labels, give a test split, or set the holdout to 0."
        )
    return np.flatnonzero(~is_test), np.flatnonzero(is_test)


def held_out(share: float) -> str:
    """Describes in words what `holdout_of_distinct` does. The text is stored in manifests."""
    part = "fifth" if share == TEST_SHARE else f"{100 * share:g}%"
    how = f"a seeded {part} of each class is held out; identical rows stay together"
    return how if share else "none, so every row trains"


def holdout_of_distinct(
    labels: Indices, hashes: NDArray[np.uint64], share: float, key: Key = ("holdout",)
) -> NDArray[np.bool_]:
    """Returns a mask of the training rows. Rows with equal `hashes` stay on one side."""
    if not share:
        return np.ones(len(labels), bool)
    _, firsts, groups = np.unique(hashes, return_index=True, return_inverse=True)
    originals = np.sort(firsts)
    is_train = np.zeros(len(labels), bool)
    is_train[originals[holdout(labels[originals], key, share)[0]]] = True
    return is_train[firsts[groups]]


def holdout_of_groups(
    labels: Indices, groups: Indices, share: float, key: Key
) -> NDArray[np.bool_]:
    """Returns a mask of the training rows, in which all rows of a group are on one side.

    Groups are visited in a seeded order. One is held out if that brings the numbers of held-out
    rows closer to `share` of each class, and leaves every class a training row.
    """
    ids, group_indices = np.unique(groups, return_inverse=True)
    pairs, counts = np.unique(np.stack([group_indices, labels], 1), axis=0, return_counts=True)
    members: list[list[tuple[int, int]]] = [[] for _ in ids]  # Each group's classes and counts.
    for (group, label), count in zip(pairs.tolist(), counts.tolist(), strict=True):
        members[group].append((label, count))
    left = Counter(labels.tolist())
    wanted = {label: max(round(size * share), 1) for label, size in left.items()}
    held_out_groups, fallbacks = [], []
    for group in seeding.permutation(key, len(ids)).tolist():
        if any(count == left[label] for label, count in members[group]):
            continue
        # This is the decrease in the squared distance from the wanted numbers.
        gain = sum(count * (2 * wanted[label] - count) for label, count in members[group])
        if gain <= 0:
            fallbacks.append((gain, group))
            continue
        held_out_groups.append(group)
        for label, count in members[group]:
            wanted[label] -= count
            left[label] -= count
    if not held_out_groups and not fallbacks:
        raise StreamStoreError(
            f"cannot hold out any of the {len(ids):,} groups, because each has all rows of some "
            "class. Check the group column, give a test split, or set the holdout to 0."
        )
    # If every group is too large, the one that comes closest is held out.
    return ~np.isin(group_indices, held_out_groups or [max(fallbacks, key=itemgetter(0))[1]])


def rank_in_class(labels: Indices, key: Key) -> tuple[Indices, Indices]:
    """Returns each row's position in a seeded shuffle of its class, and that class's size."""
    shuffled = seeding.permutation(key, len(labels))
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    _, starts, sizes = np.unique(labels[by_class], return_index=True, return_counts=True)
    rank, count = np.empty((2, len(labels)), np.int64)
    rank[by_class] = np.arange(len(labels)) - np.repeat(starts, sizes)
    count[by_class] = np.repeat(sizes, sizes)
    return rank, count
