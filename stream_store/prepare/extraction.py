"""Runs an encoder over a dataset and stores the result."""

import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from stream_store._util.files import check_free_space
from stream_store._util.messages import logger, warn
from stream_store._util.progress import progress
from stream_store._util.seeding import digest
from stream_store.prepare.encoders.base import DEFAULT_ENCODERS, EncoderSettings
from stream_store.prepare.engines import start_engine
from stream_store.prepare.engines.base import Engine, ExtractionJob
from stream_store.prepare.engines.throughput import describe_throughput
from stream_store.prepare.opening import DatasetRequest, open_dataset
from stream_store.prepare.reuse import Hashes, PreviousBuild, input_hashes, origins_of
from stream_store.prepare.settings import Execution
from stream_store.prepare.shard_plan import ShardPlan
from stream_store.prepare.sources.base import Dataset
from stream_store.store.layout import feature_set_path, network_path
from stream_store.store.reader import FeatureSet
from stream_store.store.staging import clear_staging, replacing_set, sole_builder
from stream_store.store.writer import SplitContent, write_group


def train_network(name: str, request: DatasetRequest, settings: EncoderSettings) -> None:
    """For an encoder that is trained. It sees the training split alone."""
    if request.published:
        settings.check_reads(request.published.content, request.name)  # before any download
    opened = open_dataset(request)
    settings.check_reads(opened.content, request.name)
    origin = digest(opened.dataset.metadata)
    settings.train(opened.dataset.train, origin, network_path(request.root, name))


def extract(
    name: str,
    request: DatasetRequest,
    settings: EncoderSettings | Callable[[str], EncoderSettings],
    execution: Execution,
    keep_shards: bool = False,
    replaces: Path | None = None,
) -> FeatureSet:
    """`settings` may be a look-up, which is asked for the data's usual encoder.

    `keep_shards` leaves the shards linked in staging, for a caller yet to record the set.
    Rows are reused from the set that this one `replaces`, which by default lies in its place.
    """
    if execution.engine == "ray":
        request = request.anchored()
    if not callable(settings):
        request = replace(request, reads=settings.reads)
    path = feature_set_path(request.root, name)
    if not callable(settings) and request.published:
        settings.check_reads(request.published.content, request.name)  # before any download
    with sole_builder(path):
        opened = open_dataset(request, execution.workers)
        if callable(settings):
            settings = settings(DEFAULT_ENCODERS[opened.content])
        settings.check_reads(opened.content, request.name)
        if execution.engine == "local":
            settings.devices(execution.device)  # so that a wrong one is named before the long read
        dataset = opened.dataset
        hashes = input_hashes(dataset, name, execution.workers) if settings.worth_reusing else None
        earlier = known = None
        if hashes is not None and (earlier := PreviousBuild.at(replaces or path)):
            known = earlier.known_rows(dataset, hashes)
            if moved := earlier.changed_sides(dataset, hashes):
                warn(
                    "split-changed",
                    f"{name}: rows that changed sides between training and test: {moved:,}.",
                    "Do not compare its scores with earlier ones. A split that the data itself "
                    "defines does not change.",
                )
        job = ExtractionJob(name, request, opened.content, settings, execution)
        with closing(start_engine(job)) as engine:
            trial = engine.try_out(known or dataset.train)
            for notice in trial.notices:
                warn(*notice)
            opened.explain(name)
            encoder = {"kind": settings.kind, "precision": "float32", **trial.metadata}
            if earlier and (
                objection := earlier.objection(encoder, trial) if known else "none is the same"
            ):
                logger.info(f"{name}: no stored row is reused, since {objection}.")
                earlier = None
            rows = len(dataset.train.ids) + len(dataset.test.ids)
            origins = np.arange(rows) if hashes is None else origins_of(hashes, earlier)
            work = ShardPlan(path, opened, trial, origins)
            # A plug-in does not state its precision.
            precision = "the encoder's own precision" if settings.code() else encoder["precision"]
            _encode(engine, work, path.parent, precision)
        with replacing_set(path) as folder:
            write_group(
                folder,
                _contents(dataset, work, earlier, hashes),
                shape=trial.features.shape[1:],
                modality=opened.modality,
                class_names=dataset.class_names,
                domain_names=dataset.domain_names,
                provenance={"source": dataset.metadata, "encoder": encoder},
            )
        if not keep_shards:
            clear_staging(path)
    return FeatureSet(path)


def _encode(engine: Engine, work: ShardPlan, folder: Path, precision: str) -> None:
    pending, rows = work.pending(), len(work.origins)
    total, left = work.count_all(), sum(map(work.count, pending))
    # Rows that are not encoded are written too, when the set is put together.
    check_free_space(folder, (rows - total + left) * work.row_bytes + rows * 48, work.name)
    if reused := int((work.origins < 0).sum()):
        logger.info(f"{work.name}: {reused:,} of {rows:,} rows reused, {total:,} to encode")
    if left < total:
        logger.info(f"{work.name}: resuming, with {total - left} of {total} rows already done")
    if not pending:
        return
    logger.info(f"{work.name}: encoding on {engine.start(len(pending))}, in {precision}.")
    start = time.perf_counter()
    with progress(work.name, total, "row", done=total - left) as advance:
        usages = engine.run(work, pending, advance)
    logger.info(f"{work.name}: {describe_throughput(left, time.perf_counter() - start, usages)}")


def _contents(
    dataset: Dataset, work: ShardPlan, earlier: PreviousBuild | None, hashes: Hashes | None
) -> dict[str, SplitContent]:
    contents, start = {}, 0
    for split, rows in (("train", dataset.train), ("test", dataset.test)):
        stop = start + len(rows.ids)
        inputs = None if hashes is None else hashes[start:stop].view("<i8").reshape(-1, 2)
        shards = work.shards(split, earlier)
        contents[split] = SplitContent(
            shards, rows.labels, rows.ids, rows.domains, rows.times, inputs
        )
        start = stop
    return contents
