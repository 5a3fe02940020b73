"""Runs an encoder over a dataset and stores the result."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace

from stream_store._util.files import check_free_space
from stream_store._util.progress import note, progress
from stream_store._util.seeding import digest
from stream_store.prepare.encoders.base import DEFAULT_ENCODERS, EncoderSettings
from stream_store.prepare.engines import start_engine
from stream_store.prepare.engines.base import Job
from stream_store.prepare.opening import Request, open_dataset
from stream_store.prepare.settings import Execution
from stream_store.prepare.work import Piece, Work
from stream_store.store.layout import feature_set_path, network_path
from stream_store.store.reader import FeatureSet
from stream_store.store.staging import clear_staging, replacing_set, sole_builder
from stream_store.store.writer import write_group


def train_network(name: str, request: Request, settings: EncoderSettings) -> None:
    """For an encoder that is trained. It sees the training split alone."""
    if request.published:
        settings.check_reads(request.published.content, request.name)  # before any download
    opened = open_dataset(request)
    settings.check_reads(opened.content, request.name)
    origin = digest(opened.dataset.metadata)
    settings.train(opened.dataset.train, origin, network_path(request.root, name))


def extract(
    name: str,
    request: Request,
    settings: EncoderSettings | Callable[[str], EncoderSettings],
    execution: Execution,
    keep_shards: bool = False,
) -> FeatureSet:
    """`settings` may be a look-up, which is asked for the data's usual encoder.

    `keep_shards` leaves the shards linked in staging, for a caller yet to record the set.
    """
    if execution.engine == "ray":
        request = request.anchored()
    if not callable(settings):
        request = replace(request, numeric=settings.reads == ("features",))
    path = feature_set_path(request.root, name)
    if not callable(settings) and request.published:
        settings.check_reads(request.published.content, request.name)  # before any download
    with sole_builder(path):
        opened = open_dataset(request)
        if callable(settings):
            settings = settings(DEFAULT_ENCODERS[opened.content])
        settings.check_reads(opened.content, request.name)
        dataset = opened.dataset
        job = Job(name, request, opened.content, settings, execution)
        with closing(start_engine(job)) as engine:
            described = engine.describe(dataset.train)
            work = Work(path, opened, *described)
            pending = work.pending()
            opened.explain(name)
            total, left = _rows(work.pieces), _rows(pending)
            check_free_space(path.parent, left * work.row_bytes + total * 24, name)
            if left < total:
                note(f"{name}: resuming, with {total - left} of {total} rows already done")
            with progress(name, total, "row", done=total - left) as advance:
                if pending:
                    engine.run(work, pending, advance)
        with replacing_set(path) as folder:
            write_group(
                folder,
                work.splits(),
                modality=opened.modality,
                class_names=dataset.class_names,
                domain_names=dataset.domain_names,
                provenance={
                    "source": dataset.metadata,
                    "encoder": {
                        "kind": settings.kind,
                        "precision": "float32",
                        **described.metadata,
                    },
                },
            )
        if not keep_shards:
            clear_staging(path)
    return FeatureSet(path)


def _rows(pieces: list[Piece]) -> int:
    return sum(piece.stop - piece.start for piece in pieces)
