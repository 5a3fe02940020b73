"""What a store holds, and whether it is intact."""

from collections.abc import Sequence
from typing import Any

from stream_store._util.errors import CorruptStoreError, StreamStoreError
from stream_store.api import Store
from stream_store.store.caveats import caveats
from stream_store.store.concepts import ConceptTable
from stream_store.store.layers import StoredLayers
from stream_store.store.reader import FeatureSet
from stream_store.store.remote import children


def summary(features: FeatureSet) -> dict[str, Any]:
    """Returns the main facts of a feature set. The key `layers` exists only if it stores layers."""
    found = {
        "name": features.name,
        "modality": features.modality,
        "shape": list(features.shape),
        "train_rows": len(features.train),
        "test_rows": len(features.test),
        "classes": len(features.class_names),
        "notes": caveats(features),
    }
    if stored := StoredLayers.of(features.provenance):
        found["layers"] = list(stored.blocks)
    return found


def summaries(store: Store) -> tuple[list[dict[str, Any]], list[str]]:
    """Returns the summary of every set that opens, and the error messages of the others."""
    found, failures = [], []
    for name in store:
        try:
            found.append(summary(store[name]))
        except StreamStoreError as error:
            failures.append(str(error))
    return found, failures


def problems(store: Store, names: Sequence[str] | None) -> dict[str, list[str]]:
    """Returns the damage found in each named set, or in every set and concept table."""
    found = {}
    for name in names or store:
        try:
            found[name] = store[name].verify()
        except CorruptStoreError as error:
            found[name] = [error.problem]
    tables = [] if names else children(store.root / "concepts")
    for table in (each for each in tables if each.name.endswith(".json")):
        found[f"concepts/{table.stem}"] = []
        try:
            ConceptTable.read(store.root, table.stem)
        except StreamStoreError as error:
            found[f"concepts/{table.stem}"] = [str(error)]
    if not found:
        raise StreamStoreError(f"{store.root} has no feature sets to verify. Check --root.")
    return found
