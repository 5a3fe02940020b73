"""Feature sets, opened for reading."""

import numpy as np
from numpy.typing import NDArray

from stream_store._util.errors import StreamStoreError, unknown_choice
from stream_store._util.seeding import Indices
from stream_store.store.layout import (
    INPUT_HASHES,
    METADATA,
    SOURCES,
    feature_set_path,
    has_feature_set,
)
from stream_store.store.manifest import Manifest
from stream_store.store.remote import Location, children_if_allowed, refusal_hint
from stream_store.store.row_sources import read_sources
from stream_store.store.shards import RowArray, ShardedArray

Features = NDArray[np.float32]


class Split:
    """The training or test rows of a feature set, as stored. `len` gives their number."""

    def __init__(self, path: Location, name: str, manifest: Manifest) -> None:
        folder, records = path / name, manifest.splits[name]
        inputs, sources = manifest.inputs.get(name), manifest.sources.get(name)
        # These four attributes are for the loader and the builder, and are not public.
        self.columns = {key: ShardedArray(folder / key, records[key]) for key in records}
        self.x: RowArray = self.columns["x"]  # A `FeatureView` replaces this with its own columns.
        self.inputs = ShardedArray(folder / INPUT_HASHES, inputs) if inputs else None
        self.source_texts = ShardedArray(folder / SOURCES, sources) if sources else None

    def __len__(self) -> int:
        return self.columns["y"].record.shape[0]

    def arrays(self) -> tuple[Features, Indices]:
        """Returns a copy of all features and labels."""
        return self.x.read(), self.labels()

    def labels(self) -> Indices:
        """Returns each row's class, as a key of the set's `class_names`."""
        return self.columns["y"].read()

    def row_ids(self) -> Indices:
        """Returns a number that identifies each row within the split.

        It is not a line number. For your own data, it counts the rows of all files together, in the
        order in which they were read, so test.csv comes before train.csv. Use `sources` to look a
        row up.
        """
        return self.columns["row_id"].read()

    def sources(self) -> list[str]:
        """Returns where each row came from, such as "train/cat/1.jpg" or "train.csv:17".

        A number after a colon is the line on which the row starts, from 1. If the set does not
        record this, as for arrays and for datasets without file names, a row is named by its
        number in `row_ids`, as in "row_id 16".
        """
        return self.sources_at(np.arange(len(self)))

    def sources_at(self, rows: Indices) -> list[str]:
        """Returns the entries of `sources` for only some `rows`, given by their positions."""
        if self.source_texts:
            return list(map(read_sources(self.source_texts).__getitem__, rows.tolist()))
        row_ids = self.columns["row_id"].take(rows).tolist() if len(rows) else []
        return [f"row_id {each}" for each in row_ids]

    def domains(self) -> Indices | None:
        """Returns each row's domain, as a key of `domain_names`, or None if the set has none."""
        return self.columns["domain"].read() if "domain" in self.columns else None

    def times(self) -> Indices | None:
        """Returns each row's rank among the set's distinct times, from 0, or None without times."""
        return self.columns["time"].read() if "time" in self.columns else None

    def groups(self) -> Indices | None:
        """Returns each row's group, numbered from 0, or None if the set has no groups."""
        return self.columns["group"].read() if "group" in self.columns else None


class FeatureSet:
    """Frozen features of one dataset, with their labels and provenance. `store[name]` opens one.

    Args:
        path: The set's Zarr group.

    Attributes:
        name: Its name in the store.
        modality: Such as "vision" or "text". It decides the kind of gap between two tasks.
        shape: The shape of one row: (width,) or (channels, height, width).
        class_names: Each label's name.
        domain_names: Each domain's name; empty if the rows have none.
        provenance: The source and the encoder that made it.
        fingerprint: A hash of all its rows.
        train: The training rows.
        test: The test rows. There may be none.
    """

    def __init__(self, path: Location) -> None:
        manifest = Manifest.read(path)
        self.name = path.stem
        self.path = path
        self.modality = manifest.modality
        self.shape = tuple(manifest.splits["train"]["x"].shape[1:])
        self.class_names = manifest.class_names
        self.domain_names = manifest.domain_names
        self.provenance = manifest.provenance
        self.fingerprint = manifest.fingerprint
        self.train = Split(path, "train", manifest)
        self.test = Split(path, "test", manifest)

    def __repr__(self) -> str:
        return (
            f"<FeatureSet {self.name}: {len(self.train)} train and {len(self.test)} test rows "
            f"of shape {self.shape}>"
        )

    def verify(self) -> list[str]:
        """Hashes every file and describes each damaged one. The list is empty if all are intact."""
        problems = []
        for name, split in (("train", self.train), ("test", self.test)):
            if not (group := self.path / name / METADATA).is_file():
                problems.append(f"{group} is missing")
            for array in filter(None, [*split.columns.values(), split.inputs, split.source_texts]):
                problems += array.files.problems()
        return problems


def open_feature_set(root: Location, name: str) -> FeatureSet:
    """Opens a feature set by name. If it is missing, the error lists the stored sets."""
    if not has_feature_set(root, name):
        entries = children_if_allowed(root / "features")
        stored_names = [entry.stem for entry in entries if entry.name.endswith(".zarr")]
        if name in stored_names and refusal_hint(root):
            raise StreamStoreError(
                f"{root} lists {name}, which cannot be read.{refusal_hint(root)}"
            )
        others = [other for other in stored_names if other != name]
        problem = (
            unknown_choice("feature set", name, others) if others else f"no feature set {name!r}."
        )
        raise StreamStoreError(
            f"{root}: {problem} To build it, add its stream to `streams` in params.yaml "
            f"and run `dvc repro`, or use `stream-store extract`.{refusal_hint(root)}"
        )
    return FeatureSet(feature_set_path(root, name))
