"""Trains and compares detectors on stored statistics."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from stream_store import detectors
from stream_store._util.errors import StreamStoreError
from stream_store._util.files import check_writable
from stream_store.detectors import meta_statistics
from stream_store.evaluation.recordings import check_not_tuned_on, dummy_streams, record_each
from stream_store.experiments import heuristics
from stream_store.experiments.method_spec import detector_spec, make_detector
from stream_store.streams.stream import Stream, require_finite


def train_detector(
    streams: list[Stream],
    detector: str,
    options: Mapping[str, Any],
    output: Path,
    batch_size: int,
    device: str,
    folder: Path,
) -> dict[str, Any]:
    """Trains and saves a built-in detector. Returns its threshold and its F1 on those streams."""
    spec = detector_spec(detector, options)
    if spec.name not in detectors.BUILT_IN:
        raise StreamStoreError("only built-in detectors are saved. `run` trains your own itself.")
    check_writable(output.parent, "Choose another --output.")
    trained = make_detector(spec)
    recordings = record_each(streams, trained.statistics, batch_size, device, folder)
    if not trained.ready:
        trained.fit(recordings)
    trained.save(output)
    f1 = heuristics.replayed_f1(trained, recordings)
    return {"output": str(output), "threshold": trained.threshold, "dummy_f1": f1}


def compare_heuristics(
    streams: list[Stream], dummy: Stream, batch_size: int, device: str, folder: Path
) -> list[dict[str, Any]]:
    """Tunes every heuristic on other seeds of `dummy`, and scores it on the streams."""
    dummies = dummy_streams(dummy)
    check_not_tuned_on(streams, [each.fingerprint for each in dummies])
    require_finite(streams[0], "recording")
    if len(streams[0]) < 2:
        raise StreamStoreError(f"{streams[0].name} has one task, so there is no boundary to find.")
    tuning = record_each(dummies, meta_statistics.NAMES, batch_size, device, folder)
    testing = record_each(streams, meta_statistics.NAMES, batch_size, device, folder)
    return heuristics.score_heuristics(tuning, testing)
