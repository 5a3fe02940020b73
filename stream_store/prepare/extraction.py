"""Runs an encoder over a dataset and stores the result."""

import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from stream_store.errors import StreamStoreError, require_pipeline
from stream_store.prepare.encoders import Encoder, load_encoder
from stream_store.prepare.settings import DatasetSettings, EncoderSettings
from stream_store.prepare.sources import SOURCES
from stream_store.prepare.sources.base import Dataset, Rows
from stream_store.progress import progress
from stream_store.sampling import stratified_sample
from stream_store.store.layout import feature_set_path
from stream_store.store.reader import FeatureSet
from stream_store.store.writer import Block, SplitBlocks, write_feature_set

_UNREADABLE = (OSError, EOFError, ValueError, tarfile.TarError, zipfile.BadZipFile, zlib.error)


def check_pairing(dataset_name: str, dataset: DatasetSettings, encoder: EncoderSettings) -> None:
    modality = SOURCES[dataset.source or dataset_name].modality
    if modality != encoder.modality:
        raise StreamStoreError(
            f"{dataset_name} is a {modality} dataset, but {encoder.kind} is a "
            f"{encoder.modality} encoder. Use {'gpt2' if modality == 'text' else 'vit'}."
        )


def extract(
    root: Path,
    name: str,
    dataset_name: str,
    dataset_settings: DatasetSettings,
    encoder_settings: EncoderSettings,
    *,
    mirror: Path | None,
    device: str,
) -> FeatureSet:
    path = feature_set_path(root, name)
    check_pairing(dataset_name, dataset_settings, encoder_settings)
    require_pipeline("PIL", "requests")
    dataset, source_facts = _open_dataset(root, dataset_name, dataset_settings, mirror)
    encoder = load_encoder(encoder_settings, device)
    splits = {}
    for split, rows in (("train", dataset.train), ("test", dataset.test)):
        if limit := dataset_settings.limit:
            rows = rows.pick(stratified_sample(rows.labels, limit, ("limit", split)))
        splits[split] = SplitBlocks(len(rows.ids), _encoded(rows, encoder, f"{name} {split}"))
    write_feature_set(
        path,
        splits,
        modality=encoder_settings.modality,
        class_names=dataset.class_names,
        domain_names={},
        provenance={
            "source": source_facts,
            "encoder": {"kind": encoder_settings.kind, "precision": "float32", **encoder.facts},
        },
    )
    return FeatureSet(path)


def _open_dataset(
    root: Path, name: str, settings: DatasetSettings, mirror: Path | None
) -> tuple[Dataset, dict[str, Any]]:
    from stream_store.prepare.fetch import fetch

    source = SOURCES[settings.source or name]
    fetched = fetch(root, name, settings, mirror)
    try:
        dataset = source.read(fetched.paths)
    except _UNREADABLE as error:
        files = ", ".join(map(str, fetched.paths.values()))
        raise StreamStoreError(f"cannot read {name} from {files}: {error}") from error
    # Files that only borrow a layout are not that dataset, and do not get its credit.
    origin = {"layout": settings.source} if settings.source else {"credit": source.credit}
    sizes = {"train": len(dataset.train.ids), "test": len(dataset.test.ids)}
    facts = {"dataset": name, **origin, **fetched.receipt, **dataset.facts, "rows": sizes}
    return dataset, facts | {"limit": settings.limit}


def _encoded(rows: Rows, encoder: Encoder, title: str) -> Iterator[Block]:
    with progress(title, len(rows.ids), "row") as advance:
        for start in range(0, len(rows.ids), encoder.chunk_rows):
            part = slice(start, start + encoder.chunk_rows)
            items = [rows.load(row) for row in rows.ids[part].tolist()]
            yield Block(encoder.encode(items), rows.labels[part], rows.ids[part])
            advance(len(items))
