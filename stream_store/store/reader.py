"""Feature sets, opened for reading."""

import numpy as np
from numpy.typing import NDArray

from stream_store._util.seeding import Indices
from stream_store.store.layout import METADATA
from stream_store.store.manifest import ArrayRecord, Manifest
from stream_store.store.remote import Place
from stream_store.store.shards import ShardedArray

Features = NDArray[np.float32]


class Split:
    """The training or test rows of a feature set, as stored."""

    def __init__(self, folder: Place, records: dict[str, ArrayRecord]) -> None:
        self._folder = folder
        self._arrays = {name: ShardedArray(folder / name, records[name]) for name in records}

    def __len__(self) -> int:
        return self._arrays["y"].record.shape[0]

    def arrays(self) -> tuple[Features, Indices]:
        """A copy of all features and labels."""
        return self._arrays["x"].read(), self.labels()

    def labels(self) -> Indices:
        return self._arrays["y"].read()

    def row_ids(self) -> Indices:
        """Each row's position in its source."""
        return self._arrays["row_id"].read()

    def domains(self) -> Indices | None:
        return self._arrays["domain"].read() if "domain" in self._arrays else None

    def _problems(self) -> list[str]:
        group = self._folder / METADATA
        found = [] if group.is_file() else [f"{group} is missing"]
        return found + [problem for array in self._arrays.values() for problem in array.problems()]


class FeatureSet:
    """Frozen features of one dataset, with their labels and provenance."""

    def __init__(self, path: Place) -> None:
        manifest = Manifest.read(path)
        self.name = path.stem
        self.path = path
        self.modality = manifest.modality
        self.shape = tuple(manifest.splits["train"]["x"].shape[1:])
        self.class_names = manifest.class_names
        self.domain_names = manifest.domain_names
        self.provenance = manifest.provenance
        self.fingerprint = manifest.fingerprint
        self.train = Split(path / "train", manifest.splits["train"])
        self.test = Split(path / "test", manifest.splits["test"])

    def __repr__(self) -> str:
        return (
            f"<FeatureSet {self.name}: {len(self.train)} train and {len(self.test)} test rows "
            f"of shape {self.shape}>"
        )

    def verify(self) -> list[str]:
        """Hashes every file and describes each damaged one. Empty means intact."""
        return self.train._problems() + self.test._problems()
