"""`evaluate` and its `Sweep`: a learner, and perhaps a detector, on some seeds of a stream."""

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
from stream_store.evaluation import specs
from stream_store.evaluation.job import Fitting, Job
from stream_store.evaluation.options import DEFAULTS, DESCRIPTIONS, RunOptions
from stream_store.evaluation.recordings import check_apart, dummy_streams, same_tasks
from stream_store.evaluation.results import FORMAT, Heading, Results, Run, remarks, summarised
from stream_store.evaluation.run_store import RunStore
from stream_store.evaluation.runner import context_for
from stream_store.evaluation.sparse_labels import with_dense_labels
from stream_store.evaluation.specs import Spec
from stream_store.store.caveats import caveats
from stream_store.streams.stream import Stream, identity_of, require_end, require_test_rows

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
    streams = listed(stream, "evaluate")
    sweep = Sweep(
        streams, learner, detector, learner_options, detector_options, protocol, folder, dummy
    )
    warn_of(streams[0], protocol.split)
    if not fresh:
        sweep.load_finished()
    for seed in sweep.runs:
        note(f"seed {seed}: finished earlier; --fresh would run it again")
    if pending := sweep.pending():
        sweep.check_writable()
        if fitting := sweep.fitting():
            if inspect.isclass(sweep.learner.factory) and sweep.learner.instance is None:
                # So that a mistyped option is found before the long part.
                dense, detector = with_dense_labels(streams[0]), copy.deepcopy(sweep.detector)
                sweep.learner.make(context_for(dense, protocol, detector))
            sweep.detector = fitting.run()
    for each in pending:
        sweep.add(sweep.job(each, in_place=len(streams) == 1).run())
    results = sweep.results()
    for remark in remarks(results):
        note(remark)
    if (seeds := sweep.summarise()) > len(streams):
        note(f"With those finished by other calls, results.json and the report have {seeds} seeds.")
    return results


class Sweep:
    """A method on some seeds of a stream: the jobs that it needs, and the runs that they gave.

    The arguments are those of `evaluate`.
    """

    def __init__(
        self,
        streams: list[Stream],
        learner: Any,
        detector: Any,
        learner_options: Mapping[str, Any] | None,
        detector_options: Mapping[str, Any] | None,
        protocol: RunOptions,
        folder: str | os.PathLike[str] | None,
        dummy: Streams | None = None,
    ) -> None:
        self.streams, self.protocol = streams, protocol
        self.learner = specs.learner_spec(learner, learner_options)
        detecting = None if detector is None else specs.detector_spec(detector, detector_options)
        _check(streams, self.learner, detecting, protocol)
        if not detecting and (detector_options or dummy is not None):
            raise StreamStoreError("detector options and a dummy stream need a detector.")
        self.detector: Any = specs.make_detector(detecting) if detecting else None
        self._dummies = []
        if detecting and specs.needs_fitting(detecting, self.detector):
            self._dummies = dummy_streams(streams[0]) if dummy is None else listed(dummy, "dummy")
        elif dummy is not None:
            raise StreamStoreError("this detector needs no training, so it takes no dummy stream.")
        tuned_on = [
            *getattr(self.detector, "tuned_on", ()),
            *(s.fingerprint for s in self._dummies),
        ]
        check_apart(streams, tuned_on)

        self.store = None if folder is None else RunStore(Path(folder))
        filed = bool(self.store)
        self.heading = _heading(streams[0], self.learner, detecting, self._dummies, protocol, filed)
        # A saved detector has only fingerprints, which tell if it had this recipe's own dummies.
        dummies = self._dummies
        if tuned_on and not dummies and len(streams[0]) > 1:
            dummies = [each for each in dummy_streams(streams[0]) if each.fingerprint in tuned_on]
        if any(same_tasks(each, other) for each in streams for other in dummies):
            self.heading["tuned_on_same_tasks"] = True
        self.methods = [self.learner, detecting] if detecting else [self.learner]
        self.code = "".join(method.code for method in self.methods)
        self.reusable = filed and all(method.reusable for method in self.methods)
        self.runs: dict[int, Run] = {}  # by seed
        self._summarised = False

    def load_finished(self) -> None:
        """Takes the runs that are stored already."""
        for each in self.streams if self.reusable else ():
            assert self.store
            if run := self.store.finished(self.heading, each.seed, each.fingerprint, self.code):
                self.runs[each.seed] = run

    def pending(self) -> list[Stream]:
        """The seeds that have no run yet."""
        return [each for each in self.streams if each.seed not in self.runs]

    def check_writable(self) -> None:
        """So that long work is not done in vain."""
        if self.store:
            check_writable(self.store.folder(self.heading), "Give --folder DIR for the results.")

    def fitting(self) -> Fitting | None:
        """The job that must give `detector` first, if that needs training."""
        if not self._dummies:
            return None
        folder = self.store.root if self.store else None
        return Fitting(self.detector, self._dummies, self.protocol, folder)

    def job(self, stream: Stream, in_place: bool = False) -> Job:
        """One seed's. A learner that is already made is copied, unless it is trained `in_place`."""
        learner = self.learner if in_place else self.learner.copied()
        return Job(stream, learner, self.detector, self.protocol, self.code)

    def add(self, run: Run) -> None:
        """Files a run. Scores that cannot be written are still kept here."""
        self.runs[run["seed"]] = run
        if not self.store:
            return
        try:
            self.store.add(self.heading, run)
            # So that a sweep which is killed no longer shows earlier code's runs.
            if (pending := self.pending()) and not self._summarised:
                self.store.write_summary(self.heading, [run], {each.seed for each in pending})
                self._summarised = True
        except OSError as error:
            note(f"seed {run['seed']} could not be saved in {self.store.root}: {error.strerror}.")

    def results(self) -> Results:
        """Of the seeds that have a run."""
        runs = [self.runs[each.seed] for each in self.streams if each.seed in self.runs]
        return summarised(self.heading, runs)

    def summarise(self) -> int:
        """Writes the store's summary, and gives the number of seeds that it has."""
        if not self.store:
            return 0
        try:
            return self.store.write_summary(self.heading, self.results()["runs"])
        except OSError as error:
            note(f"the summary could not be saved in {self.store.root}: {error.strerror}.")
            return 0


def warn_of(stream: Stream, split: str) -> None:
    """Says what may not be as the user meant it."""
    for warning in stream.warnings():
        note(warning)
    if unscored := stream.unused_rows[split]:
        note(f"{unscored:,} {split} rows are not scored: no task trains on their class or domain.")


def all_but_the_seed(stream: Stream) -> list[Any]:
    """Equal for streams that differ only in their seeds."""
    return [stream.recipe, stream.label_maps, [s.fingerprint for s in stream.feature_sets]]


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
    if names := identity_of(stream).names:
        heading["names"] = names
    return heading


def listed(streams: Any, taker: str) -> list[Stream]:
    """One stream or several, as a list. Each must have an end."""
    found = list(streams) if isinstance(streams, list | tuple) else [streams]
    if not found or not all(isinstance(each, Stream) for each in found):
        raise StreamStoreError(f"{taker} takes a stream from `store.stream`, or a list of them.")
    for each in found:
        require_end(each, "a run")
    return found


def _check(
    streams: list[Stream], learner: Spec, detector: Spec | None, protocol: RunOptions
) -> None:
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
    if protocol.split == "test" and not first.ordered:
        require_test_rows(
            first, "a run", " Set ordered=true to predict each row before it is learnt."
        )
    restarts = learner.tags.restarts_each_task
    if restarts and first.ordered:
        raise StreamStoreError(
            f"{learner.name} starts anew in each period, so it cannot predict it."
        )
    if protocol.test_every and protocol.whole_tasks:
        raise StreamStoreError("whole_tasks leaves no moment within a task, so omit test_every.")
    if protocol.whole_batches and protocol.whole_tasks:
        raise StreamStoreError("whole_tasks gives no batches, so omit whole_batches.")
    if restarts and learner.instance is not None:
        raise StreamStoreError(f"{learner.name} is made anew for each task, so give its class.")
    if detector and (restarts or protocol.whole_tasks):
        cause = learner.name if restarts else "whole_tasks"
        raise StreamStoreError(f"{cause} gives the boundaries away, so it takes no detector.")
    if learner.tags.needs_detector and not detector:
        raise StreamStoreError(f"{learner.name} needs a detector, such as metasup or z.")
