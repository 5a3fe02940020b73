"""Runs an encoder over a dataset and stores the result."""

import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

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
from stream_store.prepare.reuse import (
    Hashes,
    PreviousBuild,
    choose_build,
    feature_origins,
    input_hashes,
    other_builds,
    rows_for_self_check,
)
from stream_store.prepare.settings import Execution
from stream_store.prepare.shard_plan import ShardPlan
from stream_store.prepare.sources.base import Dataset
from stream_store.prepare.stored_inputs import record_origin
from stream_store.store.layout import feature_set_path, network_path
from stream_store.store.reader import FeatureSet
from stream_store.store.staging import clear_staging, exclusive_build, replacing_set
from stream_store.store.writer import SplitContent, write_group


def train_network(name: str, request: DatasetRequest, settings: EncoderSettings) -> None:
    """Trains and saves the network of a trainable encoder. It uses only the training split."""
    if request.built_in_source:  # A wrong encoder is reported before anything is downloaded.
        settings.check_content(request.built_in_source.content, request.name)
    opened = open_dataset(request)
    settings.check_content(opened.content, request.name)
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
    """Encodes a dataset, and stores and returns the feature set.

    Args:
        name: The name of the feature set.
        request: The dataset.
        settings: The encoder's settings, or a function that returns them when it is given the name
            of the default encoder for the dataset's content.
        execution: Where and how the encoder runs.
        keep_shards: Whether to keep the staged shards, until the caller has recorded the set.
        replaces: The earlier version of this feature set. By default, the one with this name.
    """
    if execution.engine == "ray":
        request = request.with_absolute_paths()
    if not callable(settings):
        request = replace(request, encoder=settings)
    path = feature_set_path(request.root, name)
    if not callable(settings) and request.built_in_source:
        # A wrong encoder is reported before anything is downloaded.
        settings.check_content(request.built_in_source.content, request.name)
    with exclusive_build(path):
        opened = open_dataset(request, execution.workers)
        if callable(settings):
            settings = settings(DEFAULT_ENCODERS[opened.content])
        settings.check_content(opened.content, request.name)
        if execution.engine == "local":
            settings.devices(execution.device)  # Reports a wrong device before the slow hashing.
        dataset = opened.dataset
        hashes = input_hashes(dataset, name, execution.workers) if settings.worth_reusing else None
        own, builds, checked_rows = None, [], dataset.train
        if hashes is not None:
            own = PreviousBuild.open(replaces or path)
            _warn_of_moved_rows(name, dataset, hashes, own)
            builds = _candidate_builds(request.root, name, settings, hashes, own)
            checked_rows = rows_for_self_check(dataset, hashes, builds, own)
        job = ExtractionJob(name, request, opened.content, settings, execution)
        with closing(start_engine(job)) as engine:
            self_check = engine.run_self_check(checked_rows)
            for notice in self_check.notices:
                warn(*notice)
            logger.info(opened.summary(name))
            opened.warn_of_doubts(name)
            encoder = {"kind": settings.kind, "precision": "float32", **self_check.metadata}
            previous = choose_build(name, builds, own, encoder, self_check)
            rows = len(dataset.train.ids) + len(dataset.test.ids)
            origins = np.arange(rows) if hashes is None else feature_origins(hashes, previous)
            plan = ShardPlan(path, opened, self_check, origins)
            # A plug-in does not state its precision.
            precision = "the encoder's own precision" if settings.code() else encoder["precision"]
            _encode_pending(engine, plan, path.parent, precision)
        with replacing_set(path) as folder:
            write_group(
                folder,
                _split_contents(dataset, plan, previous, hashes),
                shape=self_check.features.shape[1:],
                modality=opened.modality,
                class_names=dataset.class_names,
                domain_names=dataset.domain_names,
                provenance={
                    "source": dataset.metadata,
                    "encoder": encoder,
                    "settings": _settings_for_new_data(opened.content, request, settings),
                },
            )
        record_origin(path, request)
        if not keep_shards:
            clear_staging(path)
    return FeatureSet(path)


def _settings_for_new_data(
    content: str, request: DatasetRequest, encoder: EncoderSettings
) -> dict[str, Any]:
    """Returns the settings with which a classifier can read and encode more data of this kind."""
    given = request.settings.as_json()
    reading: dict[str, Any] = {
        key: given[key] for key in ("missing", "keep_case", "unlabelled") if key in given
    }
    for role in ("text", "label", "split"):
        names = request.settings.columns(role)
        if names and not any(name.isdecimal() for name in names):  # Positions depend on the file.
            reading[f"{role}_column"] = list(names)
    return {"content": content, "encoder": encoder.as_json(), "reading": reading}


def _warn_of_moved_rows(
    name: str, dataset: Dataset, hashes: Hashes, previous: PreviousBuild | None
) -> None:
    if previous and (moved := previous.count_moved_rows(dataset, hashes)):
        warn(
            "split-changed",
            f"{name}: rows that moved between the training and test splits: {moved:,}.",
            "Do not compare its scores with earlier ones. A split that the data itself defines "
            "does not change.",
        )


def _candidate_builds(
    root: Path, name: str, settings: EncoderSettings, hashes: Hashes, own: PreviousBuild | None
) -> list[PreviousBuild]:
    """Returns the stored sets that may have features for these inputs, those with the most first.

    A user's encoder may depend on things that its metadata does not show, so it reuses only the
    rows of `own`, the set that it replaces.
    """
    builds = [own] if own else []
    if not settings.code():
        builds += other_builds(root, name, settings.kind)
    return sorted(builds, key=lambda build: -(build.find(hashes) >= 0).sum())


def _encode_pending(engine: Engine, plan: ShardPlan, folder: Path, precision: str) -> None:
    """Encodes the shards that are not finished, and logs the progress and the throughput."""
    pending = plan.pending_groups()
    rows = len(plan.origins)
    total = plan.count_all()
    remaining = sum(map(plan.count, pending))
    # Reused and repeated rows need space too, because they are written when the set is assembled.
    check_free_space(folder, (rows - total + remaining) * plan.row_bytes + rows * 48, plan.name)
    if reused := int((plan.origins < 0).sum()):
        logger.info(f"{plan.name}: {reused:,} of {rows:,} rows reused, {total:,} to encode")
    if remaining < total:
        logger.info(f"{plan.name}: resuming, with {total - remaining} of {total} rows already done")
    if not pending:
        return
    devices = engine.start(len(pending))
    logger.info(f"{plan.name}: encoding on {devices}, in {precision}.")
    start = time.perf_counter()
    with progress(plan.name, total, "row", done=total - remaining) as advance:
        usages = engine.run(plan, pending, advance)
    seconds = time.perf_counter() - start
    logger.info(f"{plan.name}: {describe_throughput(remaining, seconds, usages)}")


def _split_contents(
    dataset: Dataset, plan: ShardPlan, previous: PreviousBuild | None, hashes: Hashes | None
) -> dict[str, SplitContent]:
    contents, start = {}, 0
    for split, rows in (("train", dataset.train), ("test", dataset.test)):
        stop = start + len(rows.ids)
        inputs = None if hashes is None else hashes[start:stop].view("<i8").reshape(-1, 2)
        shards = plan.shards(split, previous)
        sources = list(map(rows.source, rows.ids.tolist())) if rows.source else None
        contents[split] = SplitContent(
            shards, rows.labels, rows.ids, rows.domains, rows.times, inputs, rows.groups, sources
        )
        start = stop
    return contents
