"""The record of what a feature set holds, kept in its Zarr group's attributes.

- `provenance.source` names the copy that was used, and has `unofficial`, `limit` and the skipped
  rows. `add` may record `inferred_options`, the `guesses` among them, and `unused_columns`.
- `provenance.source.feature_columns` exists for a table under `raw`. It has each column's `name`,
  with its `mean` or its one-hot `categories`, in the order of the features.
- `provenance.encoder.substitute` says whether another model replaced the encoder's own.
- `provenance.encoder.layers` lists the stored blocks in ascending order, counted from 0, and
  `blocks` is the model's number of blocks. The layers have equal widths, and are side by side in
  `x`.
- `splits.SPLIT.ARRAY` has hashes of each shard, of the array's `zarr.json` and of all its rows.
  `inputs.SPLIT` has the same for `input_hash`, which is not part of the fingerprint.

A set's fingerprint is the SHA-256 hash of its arrays' types, shapes and row hashes, so sharding
does not affect it. XXH3 is fast enough to run on every read. It detects accidents, but not forgery.

Runs, recorded statistics and saved detectors also have a checksum. Format 1 allows them without
one, and then only their structure is checked, and that their arrays are not all zeros.
"""

import json
import math
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from stream_store._util.errors import CorruptStoreError, StreamStoreError
from stream_store._util.files import parse_json, write_json
from stream_store._util.seeding import digest
from stream_store.store.layout import METADATA
from stream_store.store.remote import Location

FORMAT = 1
ATTRIBUTE = "stream_store"
REMEDY = "Restore or rebuild the set. In a DVC project: `chmod -R u+w` it, then `dvc repro`."


@dataclass(frozen=True)
class ArrayRecord:
    """One array's type, shape and hashes."""

    dtype: str
    shape: list[int]
    shard_rows: int
    shard_hashes: list[str]
    metadata_hash: str
    content_hash: str  # This covers only the rows, and does not depend on their sharding.

    @property
    def row_bytes(self) -> int:
        """Returns the size of one row."""
        return np.dtype(self.dtype).itemsize * math.prod(self.shape[1:])

    @property
    def shard_bytes(self) -> int:
        """Returns the size of a shard file. All shards of an array have the same size."""
        return self.shard_rows * self.row_bytes


@dataclass(frozen=True)
class Manifest:
    """A set's names and provenance, and a record of each array of each split."""

    modality: str
    class_names: dict[int, str]
    domain_names: dict[int, str]
    provenance: dict[str, Any]
    splits: dict[str, dict[str, ArrayRecord]]
    inputs: dict[str, ArrayRecord]  # For each split, the hashes of the encoder's inputs, if known.
    sources: dict[str, ArrayRecord]  # For each split, where its rows came from, if that is known.

    @property
    def fingerprint(self) -> str:
        """Returns a hash of the rows. It does not depend on their origin or their sharding."""
        return digest(
            {
                f"{split}/{name}": [record.dtype, record.shape, record.content_hash]
                for split, arrays in self.splits.items()
                for name, record in arrays.items()
            }
        )

    def write(self, folder: Path) -> None:
        """Saves the manifest with a checksum. This is the last step in writing a set."""
        # JSON turns integer keys into text, which changes how they sort.
        body = json.loads(json.dumps({"format": FORMAT, **asdict(self)}))
        attributes = {ATTRIBUTE: body | {"checksum": digest(body)}}
        write_json(
            folder / METADATA, {"zarr_format": 3, "node_type": "group", "attributes": attributes}
        )

    @classmethod
    def read(cls, folder: Location) -> Self:
        """Loads a set's manifest. Raises an error if it is missing, damaged or too new."""
        path = folder / METADATA
        try:
            body = parse_json(path.read_bytes())["attributes"][ATTRIBUTE]
            if body["format"] > FORMAT:
                raise StreamStoreError(
                    f"{folder} has format {body['format']}, and this release reads up to "
                    f"{FORMAT}. Upgrade stream-store."
                )
            intact = body.pop("checksum") == digest(body) and all(
                record["dtype"] == ("<f4" if name == "x" else "<i8")
                for arrays in body["splits"].values()
                for name, record in arrays.items()
            )
        except FileNotFoundError:
            raise CorruptStoreError(f"the manifest {path} is missing", REMEDY) from None
        except (ValueError, KeyError, TypeError):
            intact = False
        if not intact:
            raise CorruptStoreError(f"the manifest in {path} is damaged or altered", REMEDY)
        return cls(
            modality=body["modality"],
            class_names=_with_integer_keys(body["class_names"]),
            domain_names=_with_integer_keys(body["domain_names"]),
            provenance=body["provenance"],
            splits={
                split: {name: ArrayRecord(**record) for name, record in arrays.items()}
                for split, arrays in body["splits"].items()
            },
            inputs={
                split: ArrayRecord(**record) for split, record in body.get("inputs", {}).items()
            },
            sources={
                split: ArrayRecord(**record) for split, record in body.get("sources", {}).items()
            },
        )


def _with_integer_keys(names: dict[str, str]) -> dict[int, str]:
    return dict(sorted((int(number), name) for number, name in names.items()))
