"""Runs an encoder over a dataset and stores the result."""

from collections.abc import Callable, Iterator

from stream_store.prepare.encoders import Encoder, load_encoder
from stream_store.prepare.opening import Request, open_dataset
from stream_store.prepare.settings import DEFAULT_ENCODERS, EncoderSettings
from stream_store.prepare.sources.base import Rows
from stream_store.progress import progress
from stream_store.store.layout import feature_set_path, network_path
from stream_store.store.reader import FeatureSet
from stream_store.store.writer import Block, SplitBlocks, write_feature_set


def extract(
    name: str,
    request: Request,
    settings: EncoderSettings | Callable[[str], EncoderSettings],
    device: str,
) -> FeatureSet:
    """`settings` may be a look-up, which is asked for the data's usual encoder."""
    path = feature_set_path(request.root, name)
    if not callable(settings) and request.known_content:
        settings.check_reads(request.known_content, request.name)  # before any download
    opened = open_dataset(request)
    if callable(settings):
        settings = settings(DEFAULT_ENCODERS[opened.content])
    settings.check_reads(opened.content, request.name)
    encoder = load_encoder(settings, opened.content, device, network_path(request.root, name))
    dataset = opened.dataset
    write_feature_set(
        path,
        {
            split: SplitBlocks(len(rows.ids), _encoded(rows, encoder, f"{name} {split}"))
            for split, rows in (("train", dataset.train), ("test", dataset.test))
        },
        modality=opened.modality,
        class_names=dataset.class_names,
        domain_names=dataset.domain_names,
        provenance={
            "source": dataset.facts,
            "encoder": {"kind": settings.kind, "precision": "float32", **encoder.facts},
        },
    )
    return FeatureSet(path)


def _encoded(rows: Rows, encoder: Encoder, title: str) -> Iterator[Block]:
    with progress(title, len(rows.ids), "row") as advance:
        for start in range(0, len(rows.ids), encoder.chunk_rows):
            part = rows.pick(slice(start, start + encoder.chunk_rows))
            inputs = [encoder.prepare(rows.load(row)) for row in part.ids.tolist()]
            yield Block(encoder.encode(inputs), part.labels, part.ids, part.domains)
            advance(len(inputs))
