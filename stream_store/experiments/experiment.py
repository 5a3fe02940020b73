"""`Experiment`: one method on some seeds of one stream, checked before any work starts."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stream_store._util import methods
from stream_store._util.errors import StreamStoreError
from stream_store._util.seeding import digest
from stream_store.evaluation.loop import INJECTED_ARGUMENTS
from stream_store.evaluation.options import RunOptions
from stream_store.evaluation.recordings import check_not_tuned_on, dummy_streams, same_tasks
from stream_store.experiments.method_spec import (
    MethodSpec,
    detector_spec,
    learner_spec,
    make_detector,
    needs_fitting,
)
from stream_store.experiments.results import FORMAT, ExperimentMetadata
from stream_store.experiments.run_store import RunStore
from stream_store.store.caveats import caveats
from stream_store.streams.stream import Stream, require_finite, require_test_rows, stream_identity

MAX_TASKS = 100_000
Streams = Stream | Sequence[Stream]


@dataclass(frozen=True, eq=False)
class Experiment:
    """A learner, and optionally a detector, on some seeds of a stream.

    Attributes:
        streams: One stream for each seed.
        learner: How to make the learner.
        detector: A detector that has seen no batch, or None.
        detector_factory: The class or function that made the detector, or None.
        dummies: The streams on which the detector must be trained first. It may be empty.
        options: How the learner is fed and tested.
        metadata: What all its runs have in common. It is stored with each of them.
        code: A hash of the source files of the learner and the detector.
        store: Where its runs are stored, or None.
        reusable: Whether a stored run may replace a new one.
    """

    streams: list[Stream]
    learner: MethodSpec
    detector: Any
    detector_factory: Any
    dummies: list[Stream]
    options: RunOptions
    metadata: ExperimentMetadata
    code: str
    store: RunStore | None
    reusable: bool


def make_experiment(
    streams: list[Stream],
    learner: Any,
    detector: Any,
    *,
    learner_options: Mapping[str, Any] | None,
    detector_options: Mapping[str, Any] | None,
    options: RunOptions,
    dummy: Streams | None,
    folder: str | os.PathLike[str] | None,
) -> Experiment:
    """Checks that the arguments, which are those of `evaluate`, fit together.

    `dummy` is ignored unless the detector needs training.
    """
    specs = [learner_spec(learner, learner_options)]
    if detector is not None:
        specs.append(detector_spec(detector, detector_options))
    _check_streams(streams, options)
    _check_learner(specs[0], streams[0], options, has_detector=detector is not None)
    dummies, tuned_on_same_tasks = [], False
    if detector is not None:
        detector = make_detector(specs[1])
        if needs_fitting(specs[1], detector):
            dummies = dummy_streams(streams[0]) if dummy is None else as_streams(dummy, "dummy")
        tuned_on_same_tasks = _check_tuning_streams(streams, detector, dummies)
    elif detector_options:
        raise StreamStoreError("detector options need a detector.")

    store = None if folder is None else RunStore(Path(folder))
    metadata = _make_metadata(streams[0], specs, dummies, options, stored=store is not None)
    if tuned_on_same_tasks:
        metadata["tuned_on_same_tasks"] = True
    if specs[0].instance is None:  # This finds a mistyped option before any job starts.
        injected = dict.fromkeys(INJECTED_ARGUMENTS)
        methods.arguments_for(specs[0].factory, specs[0].options, injected)
    return Experiment(
        streams=streams,
        learner=specs[0],
        detector=detector,
        detector_factory=specs[1].factory if len(specs) > 1 else None,
        dummies=dummies,
        options=options,
        metadata=metadata,
        code="".join(spec.code for spec in specs),
        store=store,
        reusable=store is not None and all(spec.reusable for spec in specs),
    )


def as_streams(given: Any, argument: str) -> list[Stream]:
    """Returns one stream or several as a list. Errors name the `argument` that was given."""
    streams = list(given) if isinstance(given, list | tuple) else [given]
    if not streams or not all(isinstance(each, Stream) for each in streams):
        raise StreamStoreError(f"{argument} takes a stream from `store.stream`, or a list of them.")
    for stream in streams:
        require_finite(stream, "a run")
    return streams


def differ_only_in_seed(stream: Stream, other: Stream) -> bool:
    """Returns whether two streams have the same recipe, labels and features."""

    def key(each: Stream) -> list[Any]:
        return [each.recipe, each.label_maps, [s.fingerprint for s in each.feature_sets]]

    return key(stream) == key(other)


def _check_streams(streams: list[Stream], options: RunOptions) -> None:
    first = streams[0]
    if not all(differ_only_in_seed(first, each) for each in streams):
        raise StreamStoreError(
            "the streams of one evaluation may differ only in their seeds. Evaluate each by "
            "itself; or, to average over class orders, use shuffle=True in place of class_order."
        )
    if len({each.seed for each in streams}) < len(streams):
        raise StreamStoreError("a seed is listed twice, which would make the intervals too narrow.")
    if len(first) > MAX_TASKS:
        raise StreamStoreError(f"a run takes up to {MAX_TASKS:,} tasks; this has {len(first):,}.")
    if options.split == "validation" and first[0].validation is None:
        raise StreamStoreError(
            "this stream has no validation rows. Set validation=0.2, for example."
        )
    if options.split == "test" and not first.ordered:
        advice = " Set ordered=true to predict each row before it is learnt."
        require_test_rows(first, "a run", advice)
    if options.tune_on and not first.ordered:
        raise StreamStoreError(
            "tune_on is for ordered streams. Others are tuned on validation rows."
        )
    if options.whole_tasks and options.test_every:
        raise StreamStoreError("whole_tasks allows no test within a task, so omit test_every.")
    if options.whole_tasks and options.whole_batches:
        raise StreamStoreError("whole_tasks gives no batches, so omit whole_batches.")


def _check_learner(
    learner: MethodSpec, stream: Stream, options: RunOptions, has_detector: bool
) -> None:
    name, restarts = learner.name, learner.tags.restarts_each_task
    if restarts and stream.ordered:
        raise StreamStoreError(f"{name} starts anew in each period, so it cannot predict it.")
    if restarts and learner.instance is not None:
        raise StreamStoreError(f"{name} is made anew for each task, so give its class.")
    if has_detector and (restarts or options.whole_tasks):
        cause = name if restarts else "whole_tasks"
        raise StreamStoreError(f"{cause} reveals the task boundaries, so it takes no detector.")
    if learner.tags.needs_detector and not has_detector:
        raise StreamStoreError(f"{name} needs a detector, such as metasup or z.")


def _check_tuning_streams(streams: list[Stream], detector: Any, dummies: list[Stream]) -> bool:
    """Refuses a detector that is tuned on a scored stream.

    Returns:
        Whether it is tuned on the same tasks under another seed, which deserves a warning.
    """
    fingerprints = [*getattr(detector, "tuned_on", ()), *(each.fingerprint for each in dummies)]
    check_not_tuned_on(streams, fingerprints)
    if fingerprints and not dummies and len(streams[0]) > 1:
        # A saved detector records only fingerprints. They may be those of this recipe's dummies.
        dummies = [each for each in dummy_streams(streams[0]) if each.fingerprint in fingerprints]
    return any(same_tasks(stream, dummy) for stream in streams for dummy in dummies)


def _make_metadata(
    stream: Stream,
    specs: list[MethodSpec],
    dummies: list[Stream],
    options: RunOptions,
    stored: bool,
) -> ExperimentMetadata:
    """`specs` holds the learner, followed by the detector if there is one."""
    metadata: ExperimentMetadata = {
        "format": FORMAT,
        "stream": stream.name,
        "recipe": stream.recipe.as_json(),
        "features": {features.name: features.fingerprint for features in stream.feature_sets},
        "caveats": {each.name: codes for each in stream.feature_sets if (codes := caveats(each))},
        "learner": specs[0].describe(stored),
        "detector": specs[1].describe(stored) if len(specs) > 1 else None,
        "dummy": None,
        "protocol": options.as_json(),
    }
    if dummies:
        fingerprints = [each.fingerprint for each in dummies]
        metadata["dummy"] = {"stream": dummies[0].name, "fingerprints": fingerprints}
    if stream.label_maps:
        metadata["label_maps"] = digest(stream.label_maps)
    if names := stream_identity(stream).names:
        metadata["names"] = names
    return metadata
