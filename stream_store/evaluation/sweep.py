"""`evaluate`: one learner, with or without a detector, over some seeds of a stream."""

import copy
import inspect
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from stream_store._util.errors import StreamStoreError, require_baselines
from stream_store._util.files import check_writable
from stream_store._util.progress import note
from stream_store._util.seeding import digest
from stream_store._util.signatures import keyword_options
from stream_store.detectors import meta_statistics
from stream_store.evaluation import specs
from stream_store.evaluation.job import Job
from stream_store.evaluation.options import DEFAULTS, DESCRIPTIONS, RunOptions
from stream_store.evaluation.recordings import check_apart, dummy_streams, record_each
from stream_store.evaluation.results import FORMAT, Heading, Results, Run, remarks, summarised
from stream_store.evaluation.run_store import RunStore
from stream_store.evaluation.runner import context_for, global_seeds
from stream_store.evaluation.sparse_labels import with_dense_labels
from stream_store.evaluation.specs import Spec
from stream_store.store.caveats import caveats
from stream_store.streams.stream import Stream, require_end

MAX_TASKS = 100_000
Streams = Stream | Sequence[Stream]


@keyword_options(DESCRIPTIONS, DEFAULTS)
def evaluate(
    stream: Streams,
    learner: Any,
    detector: Any = None,
    *,
    learner_options: Mapping[str, Any] | None = None,
    detector_options: Mapping[str, Any] | None = None,
    dummy: Streams | None = None,
    folder: str | os.PathLike[str] | None = None,
    fresh: bool = False,
    **options: Any,
) -> Results:
    """Trains a learner on a stream, and scores it.

    Args:
        stream: A stream, or a list of streams that differ only in their seeds.
        learner: A name such as "er" or "module:Class", a class, or an object with `learn` and
            `predict`. An object is trained in place on one stream, and copied for several.
        detector: A novelty detector, given in the same ways or as a saved file.
        learner_options: Arguments for the learner's class.
        detector_options: Arguments for the detector's class.
        dummy: The streams on which an untrained detector is tuned first. By default, the same
            recipe under other seeds.
        folder: A store in which to keep the runs and the dummy's statistics. A method given by
            name is not run again on a seed that is finished there.
        fresh: Runs finished seeds again.
        **options: Those of `RunOptions`.

    Returns:
        A plain dict, with each seed's scores in `runs`, their `mean`, and its 95% `interval`.
    """
    require_baselines("scipy")
    protocol = RunOptions.parse(options, "evaluate")
    streams = _listed(stream, "evaluate")
    learning = specs.learner_spec(learner, learner_options)
    detecting = None if detector is None else specs.detector_spec(detector, detector_options)
    _check(streams, learning, detecting, protocol)
    if not detecting and (detector_options or dummy is not None):
        raise StreamStoreError("detector options and a dummy stream need a detector.")
    watcher: Any = specs.make_detector(detecting) if detecting else None
    dummies = []
    if detecting and specs.needs_fitting(detecting, watcher):
        dummies = dummy_streams(streams[0]) if dummy is None else _listed(dummy, "dummy")
    elif dummy is not None:
        raise StreamStoreError("this detector needs no training, so it takes no dummy stream.")
    check_apart(streams, [*getattr(watcher, "tuned_on", ()), *(s.fingerprint for s in dummies)])

    for warning in streams[0].warnings():
        note(warning)
    if unscored := streams[0].unused_rows[protocol.split]:
        note(
            f"{unscored:,} {protocol.split} rows are not scored: no task trains on their class or "
            "domain."
        )

    store = None if folder is None else RunStore(Path(folder))
    heading = _heading(streams[0], learning, detecting, dummies, protocol, filed=bool(store))
    methods = [learning, detecting] if detecting else [learning]
    code = "".join(method.code for method in methods)
    runs: dict[int, Run] = {}
    if store and not fresh and all(method.reusable for method in methods):
        for each in streams:
            if finished := store.finished(heading, each.seed, each.fingerprint, code):
                note(f"seed {each.seed}: finished earlier; --fresh would run it again")
                runs[each.seed] = finished
    pending = [each for each in streams if each.seed not in runs]
    if store and pending:
        check_writable(store.folder(heading), "Give --folder DIR for the results.")
    if dummies and pending:
        if inspect.isclass(learning.factory) and learning.instance is None:
            # So that a mistyped option is found before the long part.
            learning.make(
                context_for(with_dense_labels(streams[0]), protocol, copy.deepcopy(watcher))
            )
        names = meta_statistics.wanted_by(watcher)
        recordings = record_each(dummies, names, protocol.batch_size, protocol.device, folder)
        with global_seeds(0):
            watcher.fit(recordings)
    for each in pending:
        own = learning.copied() if len(streams) > 1 else learning
        runs[each.seed] = Job(each, own, watcher, protocol, code).run()
        if store:
            _file(
                store, heading, runs[each.seed], summarise=each is pending[0] and len(pending) > 1
            )
    results = summarised(heading, [runs[each.seed] for each in streams])
    for remark in remarks(results):
        note(remark)
    if store:
        _summarise(store, heading, results["runs"])
    return results


def _file(store: RunStore, heading: Heading, run: Run, summarise: bool) -> None:
    """Scores that cannot be written are still returned."""
    try:
        store.add(heading, run)
        if summarise:  # so that a sweep which is killed no longer shows earlier code's runs
            store.write_summary(heading, [run])
    except OSError as error:
        note(f"seed {run['seed']} could not be saved in {store.root}: {error.strerror}.")


def _summarise(store: RunStore, heading: Heading, runs: list[Run]) -> None:
    try:
        seeds = store.write_summary(heading, runs)
    except OSError as error:
        note(f"the summary could not be saved in {store.root}: {error.strerror}.")
        return
    if seeds > len(runs):
        note(f"With those finished by other calls, results.json and the report have {seeds} seeds.")


def _heading(
    stream: Stream,
    learner: Spec,
    detector: Spec | None,
    dummies: list[Stream],
    protocol: RunOptions,
    filed: bool,
) -> Heading:
    heading: Heading = {
        "format": FORMAT,
        "stream": stream.name,
        "recipe": stream.recipe.as_json(),
        "features": {features.name: features.fingerprint for features in stream.feature_sets},
        "caveats": {each.name: notes for each in stream.feature_sets if (notes := caveats(each))},
        "learner": learner.description(filed),
        "detector": detector.description(filed) if detector else None,
        "dummy": None,
        "protocol": protocol.as_json(),
    }
    if dummies:
        fingerprints = [each.fingerprint for each in dummies]
        heading["dummy"] = {"stream": dummies[0].name, "fingerprints": fingerprints}
    if stream.label_maps:
        heading["label_maps"] = digest(stream.label_maps)
    return heading


def _listed(streams: Any, taker: str) -> list[Stream]:
    listed = list(streams) if isinstance(streams, list | tuple) else [streams]
    if not listed or not all(isinstance(each, Stream) for each in listed):
        raise StreamStoreError(f"{taker} takes a stream from `store.stream`, or a list of them.")
    for each in listed:
        require_end(each, "a run")
    return listed


def _check(
    streams: list[Stream], learner: Spec, detector: Spec | None, protocol: RunOptions
) -> None:
    def all_but_the_seed(stream: Stream) -> list[Any]:
        return [stream.recipe, stream.label_maps, [s.fingerprint for s in stream.feature_sets]]

    first = streams[0]
    if any(all_but_the_seed(each) != all_but_the_seed(first) for each in streams):
        raise StreamStoreError(
            "the streams of one evaluation may differ only in their seeds. Evaluate each by "
            "itself; or, to average over class orders, use shuffle=True in place of class_order."
        )
    if len({each.seed for each in streams}) < len(streams):
        raise StreamStoreError("a seed is listed twice, which would make the intervals too narrow.")
    if len(first) > MAX_TASKS:
        raise StreamStoreError(f"a run takes up to {MAX_TASKS:,} tasks; this has {len(first):,}.")
    if protocol.split == "validation" and first[0].validation is None:
        raise StreamStoreError("this stream has no validation rows. Set its validation=0.2, say.")
    restarts = getattr(learner.factory, "restarts_each_task", False)
    if protocol.test_every and protocol.whole_tasks:
        raise StreamStoreError("whole_tasks leaves no moment within a task, so omit test_every.")
    if restarts and learner.instance is not None:
        raise StreamStoreError(f"{learner.name} is made anew for each task, so give its class.")
    if detector and (restarts or protocol.whole_tasks):
        cause = learner.name if restarts else "whole_tasks"
        raise StreamStoreError(f"{cause} gives the boundaries away, so it takes no detector.")
    if getattr(learner.factory, "needs_detector", False) and not detector:
        raise StreamStoreError(f"{learner.name} needs a detector, such as metasup or z.")
