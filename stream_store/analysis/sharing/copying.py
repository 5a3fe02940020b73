"""Copies feature sets and concept tables into a shared folder, with only their public metadata."""

import dataclasses
from pathlib import Path

from stream_store._util.errors import CorruptStoreError
from stream_store._util.files import write_bytes
from stream_store.analysis.sharing.privacy import public_model, public_provenance
from stream_store.store.concepts import ConceptTable
from stream_store.store.layout import (
    INPUT_HASHES,
    METADATA,
    checked_name,
    feature_set_path,
    shard_name,
)
from stream_store.store.manifest import REMEDY, ArrayRecord, Manifest
from stream_store.store.reader import FeatureSet
from stream_store.store.remote import Location

_SPLITS = ("train", "test")


def stored_bytes(features: FeatureSet) -> int:
    """Returns the size of a feature set's shards."""
    records = _arrays(Manifest.read(features.path)).values()
    return sum(record.shard_bytes * len(record.shard_hashes) for record in records)


def copy_feature_set(features: FeatureSet, root: Path) -> None:
    """Copies the files that a set's manifest lists, and no others. The copy is verified."""
    original, target = Manifest.read(features.path), feature_set_path(root, features.name)
    # The fields are named one by one, so that nothing new is published without a decision.
    manifest = Manifest(
        modality=original.modality,
        class_names=original.class_names,
        domain_names=original.domain_names,
        provenance=public_provenance(original.provenance),
        splits=original.splits,
        inputs=original.inputs,
        sources={},  # These are the names of the user's files.
    )
    paths = [f"{split}/{METADATA}" for split in _SPLITS]
    for array, record in _arrays(manifest).items():
        shards = range(len(record.shard_hashes))
        names = [METADATA, *(shard_name(shard, len(record.shape) - 1) for shard in shards)]
        paths += [f"{array}/{name}" for name in names]
    for path in paths:
        try:
            write_bytes(target / path, (features.path / path).read_bytes())
        except FileNotFoundError:
            raise CorruptStoreError(f"{features.path / path} is missing", REMEDY) from None
    manifest.write(target)
    if problems := FeatureSet(target).verify():
        raise CorruptStoreError(problems[0].replace(str(target), str(features.path)), REMEDY)


def copy_concept_table(source: Location, name: str, root: Path) -> None:
    """Copies a concept table from the store `source`."""
    table = ConceptTable.read(source, name)
    model = public_model(table.model)
    settings = table.settings | ({"model": model.get("model")} if "model" in table.settings else {})
    dataclasses.replace(table, settings=settings, model=model).write(root, name)


def _arrays(manifest: Manifest) -> dict[str, ArrayRecord]:
    """Returns the record of each array by its path within the set."""
    arrays = {
        f"{split}/{checked_name(name, 'an array')}": record
        for split in _SPLITS
        for name, record in manifest.splits[split].items()
    }
    inputs = {split: manifest.inputs.get(split) for split in _SPLITS}
    return arrays | {f"{split}/{INPUT_HASHES}": each for split, each in inputs.items() if each}
