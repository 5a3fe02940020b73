"""Describes a feature set without its features, so that it can be checked before it is built."""

from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from stream_store.prepare.encoders.base import EncoderSettings
from stream_store.prepare.engines import start_engine
from stream_store.prepare.engines.base import ExtractionJob
from stream_store.prepare.opening import DatasetRequest, open_dataset
from stream_store.prepare.settings import Execution
from stream_store.prepare.sources.base import Dataset, Rows
from stream_store.store.reader import FeatureSet, Split
from stream_store.store.writer import Shard, SplitContent, write_group


@dataclass(frozen=True)
class FeatureSetOutline:
    """Everything about a feature set except the values of its features.

    Attributes:
        dataset: Its rows' labels, domains, times and groups, and the names of these.
        modality: Such as "vision".
        shape: The shape of one row, or None if the encoder has still to be trained.
        encoder: The encoder's metadata, which says which layers are stored.
    """

    dataset: Dataset
    modality: str
    shape: tuple[int, ...] | None
    encoder: dict[str, Any]

    @classmethod
    def of_stored(cls, features: FeatureSet) -> Self:
        """Returns the outline of a set that has been built."""
        train, test = _stored_rows(features.train), _stored_rows(features.test)
        dataset = Dataset(train, test, features.class_names, domain_names=features.domain_names)
        encoder = features.provenance.get("encoder", {})
        return cls(dataset, features.modality, features.shape, encoder)

    @classmethod
    def of_planned(
        cls, name: str, request: DatasetRequest, encoder: EncoderSettings, execution: Execution
    ) -> Self:
        """Reads a dataset's labels, and tries its encoder on a few rows.

        The arguments are those of `extraction.extract`.
        """
        if execution.engine == "ray":
            request = request.with_absolute_paths()
        if not encoder.is_trained:
            request = replace(request, encoder=encoder)
        opened = open_dataset(request, execution.workers, check_files=False)
        encoder.check_content(opened.content, request.name)
        # Only the labels are kept, because a reader may hold all of its images in memory.
        train, test = opened.dataset.train, opened.dataset.test
        labels = replace(
            opened.dataset, train=replace(train, load=int), test=replace(test, load=int)
        )
        if encoder.is_trained:
            return cls(labels, opened.modality, None, {})
        job = ExtractionJob(name, request, opened.content, encoder, execution)
        with closing(start_engine(job)) as engine:
            self_check = engine.run_self_check(train)
        return cls(labels, opened.modality, self_check.features.shape[1:], self_check.metadata)

    def write_narrow(self, path: Path) -> FeatureSet:
        """Writes a placeholder set at `path` with every row, but at most two values per axis."""
        shape = tuple(min(size, 2) for size in self.shape or (2,))
        return self._write(path, slice(None), shape, {})

    def write_one_row(self, path: Path) -> FeatureSet:
        """Writes a placeholder set at `path` with the real shape and layers, but only one row."""
        assert self.shape
        return self._write(path, slice(1), self.shape, self.encoder)

    def _write(
        self, path: Path, kept: slice, shape: tuple[int, ...], encoder: dict[str, Any]
    ) -> FeatureSet:
        splits = {"train": self.dataset.train, "test": self.dataset.test}
        path.mkdir(parents=True)
        write_group(
            path,
            {split: _placeholder(rows.pick(kept), shape) for split, rows in splits.items()},
            shape=shape,
            modality=self.modality,
            class_names=self.dataset.class_names,
            domain_names=self.dataset.domain_names,
            provenance={"source": {}, "encoder": encoder},
        )
        return FeatureSet(path)


def _stored_rows(split: Split) -> Rows:
    return Rows(
        split.labels(), int, split.row_ids(), split.domains(), split.times(), split.groups()
    )


def _placeholder(rows: Rows, shape: tuple[int, ...]) -> SplitContent:
    """Returns a split whose features are the rows' positions, so that no row is a copy."""
    x = np.empty((len(rows.ids), *shape), "<f4")
    x.T[...] = np.arange(len(x))
    shards = [Shard(x)] if len(x) else []
    return SplitContent(shards, rows.labels, rows.ids, rows.domains, rows.times, group=rows.groups)
