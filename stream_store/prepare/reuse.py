"""Avoids encoding an input twice: finds the rows that are already stored, and duplicate rows.

A set keeps a hash of each row's input, so rows are reused when others are added, removed, moved or
relabelled, or when `limit` grows. Every input is still read and hashed, and the set is written
again. Under DVC, the old features come from DVC's cache, from which `dvc gc --workspace` removes
old versions.

Rows are also reused from another set that has the same built-in encoder and options, so
`cifar100-coarse` needs no encoding after `cifar100`. A build reuses only the one set that has the
most of its rows.

Nothing is reused, and the build says why, if the weights, the preprocessing, the precision or the
code of a user's encoder differ, or if the old set is damaged or has no input hashes. The rows of
the self-check must also give the stored features again, which detects new weights that a user's
class loads. A change that affects only other rows is not detected, so build under another name in
that case.
"""

import itertools
import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from stream_store._util.errors import StreamStoreError
from stream_store._util.messages import logger
from stream_store._util.progress import progress
from stream_store._util.seeding import Indices
from stream_store.prepare.encoders.self_check import CHECKED_ROWS, SelfCheck
from stream_store.prepare.parallel.pool import WorkerPool
from stream_store.prepare.sources.base import Dataset, Rows
from stream_store.prepare.sources.file_references import FileReference
from stream_store.prepare.sources.items import HASH, MapOverItems, input_hash_of
from stream_store.store.layout import feature_set_names, feature_set_path
from stream_store.store.reader import Features, FeatureSet

Hashes = np.ndarray[Any, Any]  # Its dtype is `HASH`. Training rows come before test rows.
# These keys of an encoder's metadata affect its features only through rounding.
_HARDWARE_KEYS = ("device", "compiled", "torch", "matmul")


def input_hashes(dataset: Dataset, name: str, workers: int | None) -> Hashes:
    """Returns the hash of every training item and then every test item. It decodes none."""
    splits = dataset.train, dataset.test
    hashes = np.empty(sum(len(rows.ids) for rows in splits), HASH)
    items = (rows.load(row) for rows in splits for row in rows.ids.tolist())
    first = next(items)
    all_items = itertools.chain([first], items)
    with WorkerPool(workers) as pool, progress(f"reading {name}", len(hashes), "row") as advance:
        results: Iterable[bytes] = map(input_hash_of, all_items)
        # Any other item is quicker to hash here than to send to a worker.
        if isinstance(getattr(first, "reader", None), FileReference) and not first.known_hash:
            results = pool.map_items(MapOverItems(input_hash_of), all_items, len(hashes))
        for position, result in enumerate(results):
            hashes[position] = result
            advance(1)
    return hashes


@dataclass(frozen=True)
class PreviousBuild:
    """A stored feature set whose rows may be reused. Its test rows follow its training rows."""

    features: FeatureSet
    hashes: Hashes  # The distinct hashes of its inputs, sorted.
    rows: Indices  # The first row that has each of those hashes.

    @classmethod
    def open(cls, path: Path, kind: str | None = None) -> Self | None:
        """Returns the set at `path`, or None if there is no readable set with input hashes.

        If `kind` is given, it also returns None for a set from another kind of encoder.
        """
        try:
            features = FeatureSet(path)
            if kind and features.provenance.get("encoder", {}).get("kind") != kind:
                return None
            splits = features.train, features.test
            columns = [split.inputs.read() for split in splits if split.inputs]
        except StreamStoreError:
            return None
        if not columns:
            return None
        hashes = np.concatenate(columns).view(HASH).ravel()
        return cls(features, *np.unique(hashes, return_index=True))

    def find(self, hashes: Hashes) -> Indices:
        """Returns the stored row for each input hash, or -1 if there is none."""
        positions = self.hashes.searchsorted(hashes).clip(max=len(self.hashes) - 1)
        return np.where(self.hashes[positions] == hashes, self.rows[positions], -1)

    def count_moved_rows(self, dataset: Dataset, hashes: Hashes) -> int:
        """Returns how many inputs that both builds have moved into or out of the test split."""
        inputs = self.features.test.inputs
        test_hashes = inputs.read().view(HASH).ravel() if inputs else hashes[:0]
        moved = np.setxor1d(test_hashes, hashes[len(dataset.train.ids) :])
        return int((np.isin(moved, hashes) & (self.find(moved) >= 0)).sum())

    def why_not_reusable(self, encoder: dict[str, Any], self_check: SelfCheck) -> str | None:
        """Returns why the stored features cannot be reused with this encoder, or else None."""
        rows = self.find(np.array([input_hash_of(item) for item in self_check.items], HASH))
        if (rows < 0).any():
            return "none of them has the same input as a new row"
        stored = self.features.provenance["encoder"]
        encoder = json.loads(json.dumps(encoder))  # The stored metadata has been through JSON too.
        # The user's own options come first, because the other differences follow from them.
        options = ["layers", "pooling", "prompt", "max_length"]
        for key in [*options, *sorted({*stored, *encoder} - {*_HARDWARE_KEYS})]:
            if stored.get(key) != encoder.get(key):
                return f"the encoder differs in its {key.replace('_', ' ')}"
        if self.features.verify():
            return "the stored set is damaged"
        # The metadata shows neither an edited tokenizer nor the weights that a user's class loads.
        same_shape = self.features.shape == self_check.features.shape[1:]
        if not same_shape or not self_check.repeats(self.take(rows)):
            return "the encoder now gives other features for the same rows"
        return None

    def take(self, rows: Indices) -> Features:
        """Returns a copy of the features of some rows. It keeps no reference to any shard."""
        x = np.empty((len(rows), *self.features.shape), np.float32)
        start = 0
        for split in (self.features.train, self.features.test):
            inside = (start <= rows) & (rows < start + len(split))
            if inside.any():
                x[inside] = split.columns["x"].take(rows[inside] - start)
            start += len(split)
        return x


def other_builds(root: Path, name: str, kind: str) -> list[PreviousBuild]:
    """Returns the store's sets that an encoder of this kind made, apart from the set `name`."""
    paths = (feature_set_path(root, other) for other in feature_set_names(root) if other != name)
    return [build for path in paths if (build := PreviousBuild.open(path, kind))]


def rows_for_self_check(
    dataset: Dataset, hashes: Hashes, builds: list[PreviousBuild], own: PreviousBuild | None
) -> Rows:
    """Returns rows of one split that the `builds` have too, so that their features can be compared.

    `own`, the build that is replaced, takes priority, and then the earlier ones in the list.
    """
    train_rows = len(dataset.train.ids)
    shared = np.ones(len(hashes), bool)
    if own and (in_own := own.find(hashes) >= 0).any():
        shared = in_own
    for build in builds:
        narrowed = shared & (build.find(hashes) >= 0)
        if len(np.unique(hashes[:train_rows][narrowed[:train_rows]])) >= CHECKED_ROWS:
            shared = narrowed
    in_train, in_test = np.split(shared, [train_rows])
    return dataset.train.pick(in_train) if in_train.any() else dataset.test.pick(in_test)


def choose_build(
    name: str,
    builds: list[PreviousBuild],
    own: PreviousBuild | None,
    encoder: dict[str, Any],
    self_check: SelfCheck,
) -> PreviousBuild | None:
    """Returns the first of `builds` whose features this encoder would give, or else None.

    `own` is the build that the set `name` replaces. It logs why that one cannot be used.
    """
    own_reason = None
    for build in builds:
        reason = build.why_not_reusable(encoder, self_check)
        if not reason:
            if build is not own:
                logger.info(f"{name}: {build.features.name} has the same encoder and inputs.")
            return build
        if build is own:
            own_reason = reason
    if own_reason:
        logger.info(f"{name}: no stored row is reused, since {own_reason}.")
    return None


def feature_origins(hashes: Hashes, previous: PreviousBuild | None) -> Indices:
    """Returns where each row's features come from.

    A value of 0 or more is the position of the first row with the same input. A negative value
    is `-1 - row`, where `row` is the row of the previous build that has this input.
    """
    _, first_positions, groups = np.unique(hashes, return_index=True, return_inverse=True)
    stored = previous.find(hashes) if previous else np.full(len(hashes), -1)
    return np.where(stored >= 0, -1 - stored, first_positions[groups])
