"""Encodes an input once: finds the rows that a set has already, and those that repeat another."""

import itertools
import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from stream_store._util.errors import StreamStoreError
from stream_store._util.progress import progress
from stream_store._util.seeding import Indices
from stream_store.prepare.encoders.self_check import SelfCheck
from stream_store.prepare.parallel.pool import WorkerPool
from stream_store.prepare.sources.base import Dataset, Rows
from stream_store.prepare.sources.file_references import FileReference
from stream_store.prepare.sources.items import HASH, EachItem, hash_of
from stream_store.store.reader import Features, FeatureSet

Hashes = np.ndarray[Any, Any]  # of the type `HASH`, for the training rows and then the test rows
# These change features by rounding alone.
_WHERE_IT_RAN = ("device", "compiled", "torch", "matmul")


def input_hashes(dataset: Dataset, name: str, workers: int | None) -> Hashes:
    """Returns the hash of every training item and then every test item. It decodes none."""
    splits = dataset.train, dataset.test
    hashes = np.empty(sum(len(rows.ids) for rows in splits), HASH)
    items = (rows.load(row) for rows in splits for row in rows.ids.tolist())
    first = next(items)
    all_items = itertools.chain([first], items)
    with WorkerPool(workers) as pool, progress(f"reading {name}", len(hashes), "row") as advance:
        results: Iterable[bytes] = map(hash_of, all_items)
        # Any other item is quicker to hash here than to send to a worker.
        if isinstance(getattr(first, "reader", None), FileReference) and not first.known_hash:
            results = pool.map_items(EachItem(hash_of), all_items, len(hashes))
        for position, result in enumerate(results):
            hashes[position] = result
            advance(1)
    return hashes


@dataclass(frozen=True)
class PreviousBuild:
    """The set that a build replaces. Its rows are counted through both splits."""

    features: FeatureSet
    hashes: Hashes  # sorted
    rows: Indices  # the row of each

    @classmethod
    def at(cls, path: Path) -> Self | None:
        """None if there is no set there that knows its inputs."""
        try:
            features = FeatureSet(path)
            columns = [
                split.inputs.read() for split in (features.train, features.test) if split.inputs
            ]
        except StreamStoreError:
            return None
        if not columns:
            return None
        hashes = np.concatenate(columns).view(HASH).ravel()
        return cls(features, *np.unique(hashes, return_index=True))

    def find(self, hashes: Hashes) -> Indices:
        """Its row for each of those inputs, or -1."""
        places = self.hashes.searchsorted(hashes).clip(max=len(self.hashes) - 1)
        return np.where(self.hashes[places] == hashes, self.rows[places], -1)

    def known_rows(self, dataset: Dataset, hashes: Hashes) -> Rows | None:
        """Some of the dataset's rows that it has, on which to try the encoder."""
        known = np.split(self.find(hashes) >= 0, [len(dataset.train.ids)])
        for rows, found in zip((dataset.train, dataset.test), known, strict=True):
            if found.any():
                return rows.pick(np.flatnonzero(found))
        return None

    def changed_sides(self, dataset: Dataset, hashes: Hashes) -> int:
        """How many of the inputs that it has too have joined or left the test split."""
        inputs = self.features.test.inputs
        tested = inputs.read().view(HASH).ravel() if inputs else hashes[:0]
        moved = np.setxor1d(tested, hashes[len(dataset.train.ids) :])
        return int((np.isin(moved, hashes) & (self.find(moved) >= 0)).sum())

    def objection(self, encoder: dict[str, Any], trial: SelfCheck) -> str | None:
        """Why its features cannot stand for this encoder's, if they cannot."""
        stored = self.features.provenance["encoder"]
        encoder = json.loads(json.dumps(encoder))  # as a manifest has it
        # The user's own options come first, because the other differences follow from them.
        options = ["layers", "pooling", "prompt", "max_length"]
        for key in [*options, *sorted({*stored, *encoder} - {*_WHERE_IT_RAN})]:
            if stored.get(key) != encoder.get(key):
                return f"the encoder differs in its {key.replace('_', ' ')}"
        if self.features.verify():
            return "the stored set is damaged"
        # Weights that the user's class loads, or an edited tokenizer, show in no metadata.
        rows = self.find(np.array([hash_of(item) for item in trial.items], HASH))
        if self.features.shape != trial.features.shape[1:] or not trial.repeats(self.take(rows)):
            return "the encoder now gives other features for the same rows"
        return None

    def take(self, rows: Indices) -> Features:
        """Those rows' features. It holds on to no shard."""
        x, start = np.empty((len(rows), *self.features.shape), np.float32), 0
        for split in (self.features.train, self.features.test):
            inside = (start <= rows) & (rows < start + len(split))
            if inside.any():
                x[inside] = split.columns["x"].take(rows[inside] - start)
            start += len(split)
        return x


def origins_of(hashes: Hashes, earlier: PreviousBuild | None) -> Indices:
    """Where each row's features come from.

    That is the first position with its input, or else -1 less its row in the earlier set.
    """
    _, firsts, groups = np.unique(hashes, return_index=True, return_inverse=True)
    stored = earlier.find(hashes) if earlier else np.full(len(hashes), -1)
    return np.where(stored >= 0, -1 - stored, firsts[groups])
