"""Runs an encoder over a dataset and stores the result."""

from collections.abc import Callable
from contextlib import closing

from stream_store._util.files import check_free_space
from stream_store._util.progress import note, progress
from stream_store.prepare.engines import Job, start_engine
from stream_store.prepare.opening import Request, open_dataset
from stream_store.prepare.settings import DEFAULT_ENCODERS, EncoderSettings, Execution
from stream_store.prepare.work import Piece, Work
from stream_store.store.layout import feature_set_path
from stream_store.store.reader import FeatureSet
from stream_store.store.staging import clear_staging, replacing_set, sole_builder
from stream_store.store.writer import write_group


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
    path = feature_set_path(request.root, name)
    if not callable(settings) and request.known_content:
        settings.check_reads(request.known_content, request.name)  # before any download
    with sole_builder(path):
        opened = open_dataset(request)
        if callable(settings):
            settings = settings(DEFAULT_ENCODERS[opened.content])
        settings.check_reads(opened.content, request.name)
        dataset = opened.dataset
        job = Job(name, request, opened.content, settings, execution)
        with closing(start_engine(job)) as engine:
            described = engine.describe(dataset.train.load(int(dataset.train.ids[0])))
            work = Work(path, opened, *described)
            pending = work.pending()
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
                    "source": dataset.facts,
                    "encoder": {"kind": settings.kind, "precision": "float32", **described.facts},
                },
            )
        if not keep_shards:
            clear_staging(path)
    return FeatureSet(path)


def _rows(pieces: list[Piece]) -> int:
    return sum(piece.stop - piece.start for piece in pieces)
