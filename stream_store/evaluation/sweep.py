"""`evaluate`: one learner, with or without a detector, over some seeds of a stream."""

import copy
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from stream_store._util.errors import StreamStoreError, require_baselines
from stream_store._util.progress import note
from stream_store.detectors import meta_statistics
from stream_store.evaluation import results
from stream_store.evaluation.recordings import check_apart, dummy_streams, record_each
from stream_store.evaluation.runner import Protocol, global_seeds, run_once
from stream_store.evaluation.specs import DetectorSpec, LearnerSpec
from stream_store.store.caveats import caveats
from stream_store.streams.stream import Stream

MAX_TASKS = 100_000
Streams = Stream | Sequence[Stream]


def evaluate(
    stream: Streams,
    learner: Any,
    detector: Any = None,
    *,
    learner_options: Mapping[str, Any] | None = None,
    detector_options: Mapping[str, Any] | None = None,
    dummy: Streams | None = None,
    batch_size: int = 64,
    whole_tasks: bool = False,
    checkpoints: int = 50,
    split: str = "test",
    device: str = "cpu",
    folder: str | os.PathLike[str] | None = None,
    fresh: bool = False,
) -> dict[str, Any]:
    """Trains and scores on a stream, or on each of a list. Gives `runs`, `mean` and `interval`.

    A detector that is not trained yet is first trained on `dummy`. `folder` keeps the results and
    the dummy's statistics, and a finished run that is found there is not repeated unless `fresh`.
    """
    require_baselines("scipy")
    given = locals()
    protocol = Protocol.parse({key: given[key] for key in Protocol.model_fields}, "evaluate")
    streams = _listed(stream, "evaluate")
    spec = LearnerSpec(learner, learner_options)
    watcher = None if detector is None else DetectorSpec(detector, detector_options)
    _check(streams, spec, watcher, protocol)
    if not watcher and (detector_options or dummy is not None):
        raise StreamStoreError("detector options and a dummy stream need a detector.")
    made: Any = watcher.make() if watcher else None
    dummies = []
    if watcher and watcher.needs_fitting(made):
        dummies = dummy_streams(streams[0]) if dummy is None else _listed(dummy, "dummy")
    elif dummy is not None:
        raise StreamStoreError("this detector needs no training, so it takes no dummy stream.")
    check_apart(streams, [*getattr(made, "tuned_on", ()), *(s.fingerprint for s in dummies)])

    heading = {
        "format": results.FORMAT,
        "stream": streams[0].name,
        "recipe": streams[0]._recipe.as_json(),
        "features": {features.name: features.fingerprint for features in streams[0]._sets},
        "caveats": {s.name: notes for s in streams[0]._sets if (notes := caveats(s))},
        "learner": spec.description(),
        "detector": watcher and watcher.description(),
        "dummy": {"stream": dummies[0].name, "fingerprints": [s.fingerprint for s in dummies]}
        if dummies
        else None,
        "protocol": protocol.as_json(),
    }
    place = None if folder is None else results.experiment_folder(Path(folder), heading)
    specs = [spec, watcher] if watcher else [spec]
    reusable = not fresh and all(each.storable for each in specs)
    runs = []
    for each in streams:
        identity = {"seed": each.seed, "fingerprint": each.fingerprint}
        identity["code"] = "".join(method.code for method in specs)
        if place and reusable and (run := results.finished_run(place, identity)):
            note(f"seed {each.seed}: finished earlier; --fresh would run it again")
            runs.append(run)
            continue
        if dummies:
            if spec.instance is None:  # so that a mistyped option is found before the long part
                spec.make(protocol.facts(each, copy.deepcopy(made)))
            names = meta_statistics.wanted_by(made)
            recordings = record_each(dummies, names, batch_size, device, folder)
            with global_seeds(0):
                made.fit(recordings)
            dummies = []
        own = copy.copy(spec)
        if len(streams) > 1:
            own.instance = copy.deepcopy(spec.instance)
        run = run_once(each, own, copy.deepcopy(made), protocol)
        run = {"format": results.FORMAT, **identity, **run}
        if isinstance(threshold := getattr(made, "threshold", None), float | int):
            run["detection"]["threshold"] = threshold
        if place:
            results.write_run(place, run)
        runs.append(run)
    summary = heading | results.summarised(runs)
    if place:
        results.write_summary(place, summary)
        if others := len(list(place.glob("seed-*.json"))) - len(runs):
            note(f"{others} more finished seeds are kept. List them too to have them summarised.")
    return summary


def _listed(streams: Streams, taker: str) -> list[Stream]:
    listed = list(streams) if isinstance(streams, list | tuple) else [streams]
    if not listed or not all(isinstance(each, Stream) for each in listed):
        raise StreamStoreError(f"{taker} takes a stream from `store.stream`, or a list of them.")
    return [each._finite("a run") for each in listed if isinstance(each, Stream)]


def _check(
    streams: list[Stream], learner: LearnerSpec, detector: DetectorSpec | None, protocol: Protocol
) -> None:
    first = streams[0]
    if any(each._recipe != first._recipe for each in streams):
        raise StreamStoreError("the streams of one evaluation differ only in their seeds.")
    if len({each.seed for each in streams}) < len(streams):
        raise StreamStoreError("a seed is listed twice, which would make the intervals too narrow.")
    if len(first) > MAX_TASKS:
        raise StreamStoreError(f"a run takes up to {MAX_TASKS:,} tasks; this has {len(first):,}.")
    if protocol.split == "validation" and first[0].validation is None:
        raise StreamStoreError("this stream has no validation rows. Set its validation=0.2, say.")
    if detector and (learner.isolated or protocol.whole_tasks):
        cause = "isolated" if learner.isolated else "whole_tasks"
        raise StreamStoreError(f"{cause} gives the boundaries away, so it takes no detector.")
    if learner.name == "meta-sampling" and not detector:
        raise StreamStoreError("meta-sampling needs a detector, such as metasup or z.")
