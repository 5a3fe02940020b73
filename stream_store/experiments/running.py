"""`run_seeds`, which runs the unfinished seeds of experiments, and `evaluate`, which calls it."""

import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from stream_store._util.errors import StreamStoreError, require_baselines
from stream_store._util.files import check_same_kind_of_table, check_writable, csv_text, write_text
from stream_store._util.messages import logger, warn
from stream_store._util.signatures import keyword_options
from stream_store.evaluation.final_predictions import FinalPredictions
from stream_store.evaluation.loop import OnFinish
from stream_store.evaluation.options import DEFAULTS, DESCRIPTIONS, RunOptions
from stream_store.evaluation.seen_classes import anytime_interval
from stream_store.experiments.executors import Executor, serial_executor
from stream_store.experiments.experiment import Experiment, Streams, as_streams, make_experiment
from stream_store.experiments.failure import Failure
from stream_store.experiments.jobs import RunJob, fit_detectors
from stream_store.experiments.results import Results, Run, summarise
from stream_store.experiments.summaries import result_notices
from stream_store.streams.stream import Stream, emit_stream_warnings, require_test_rows
from stream_store.streams.training_rows import training_rows

PREDICTION_COLUMNS = ("source", "label", "prediction", "confidence", "task", "seed")


@dataclass
class SeedOutcomes:
    """What became of an experiment's seeds.

    Attributes:
        runs: The finished runs, by seed.
        failures: The seeds that failed.
        reused: How many of the runs were finished by an earlier call.
        stored: How many seeds the store has for this experiment, including those of other calls.
    """

    runs: dict[int, Run]
    failures: dict[int, Failure] = field(default_factory=dict)
    reused: int = 0
    stored: int = 0

    def results(self, experiment: Experiment) -> Results:
        """Returns the finished runs, in the order of the experiment's seeds, with their means."""
        runs = [self.runs[each.seed] for each in experiment.streams if each.seed in self.runs]
        return summarise(experiment.metadata, runs)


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
    predictions: str | os.PathLike[str] | None = None,
    on_trained: Callable[[Stream, Any], object] | None = None,
    **options: Any,
) -> Results:
    """Trains a learner on a stream, and scores it.

    Args:
        stream: A stream, or a list of streams that differ only in their seeds.
        learner: A name such as "er" or "module:Class", a class, or an object with `learn` and
            `predict`. A scikit-learn classifier with `partial_fit` and a river classifier work
            too. An object is trained in place on one stream, and copied for several.
        detector: A novelty detector, given in the same ways or as a saved file.
        learner_options: Arguments for the learner's class.
        detector_options: Arguments for the detector's class.
        dummy: The streams on which an untrained detector is tuned first. By default, the same
            recipe under other seeds.
        folder: A store in which to keep the runs and the dummy's statistics. A method given by
            name is not run again on a seed that is finished there.
        fresh: Whether to run finished seeds again.
        predictions: A CSV file to write, with the source, label, prediction, confidence, task and
            seed of each test row. The confidence is the softmax of the learner's scores.
        on_trained: A function that is called with each seed's stream and its trained learner. With
            this or `predictions`, finished seeds are run again.
        **options: The fields of `RunOptions`.

    Returns:
        A plain dict, with each seed's scores in `runs`, their `mean`, and its 95% `interval`.
    """
    require_baselines("scipy")
    run_options = RunOptions.parse(options, "evaluate")
    streams = as_streams(stream, "evaluate")
    experiment = make_experiment(
        streams,
        learner,
        detector,
        learner_options=learner_options,
        detector_options=detector_options,
        options=run_options,
        dummy=dummy,
        folder=folder,
    )
    if dummy is not None and detector is None:
        raise StreamStoreError("a dummy stream needs a detector.")
    if dummy is not None and not experiment.dummies:
        raise StreamStoreError("this detector needs no training, so it takes no dummy stream.")
    warn_about_stream(experiment)
    if predictions is not None:
        _check_predictions_file(Path(predictions), experiment)
    table = [csv_text([PREDICTION_COLUMNS])]

    def on_finish(stream: Stream, learner: Any, final: FinalPredictions) -> None:
        if predictions is not None:
            table.append(csv_text((*row, stream.seed) for row in final.rows()))
        if on_trained:
            on_trained(stream, learner)

    fresh = fresh or predictions is not None or on_trained is not None
    (outcomes,) = run_seeds(
        [experiment], serial_executor, fresh, in_place=len(streams) == 1, on_finish=on_finish
    )
    if predictions is not None:
        write_text(Path(predictions), "".join(table))
    results = outcomes.results(experiment)
    for notice in result_notices(results):
        warn(*notice)
    if outcomes.stored > len(streams):
        logger.info(f"With those of other calls, the stored results have {outcomes.stored} seeds.")
    return results


def run_seeds(
    experiments: Sequence[Experiment],
    executor: Executor,
    fresh: bool,
    *,
    in_place: bool = False,
    skip_equivalent_seeds: bool = False,
    on_finish: OnFinish | None = None,
) -> list[SeedOutcomes]:
    """Runs every seed of each experiment, and stores each run as soon as it finishes.

    Args:
        experiments: The experiments.
        executor: Runs the jobs.
        fresh: Whether to run a seed even if the store has a finished run for it.
        in_place: Whether a learner that is already made is trained itself, instead of a copy.
        skip_equivalent_seeds: Whether seeds that must give equal scores share one run.
        on_finish: Is called at the end of each run, in the process that ran it.
    """
    outcomes = {each: _load_finished(each, fresh) for each in experiments}
    if reused := sum(each.reused for each in outcomes.values()):
        logger.info(f"Runs that were finished earlier: {reused:,}. --fresh would run them again.")

    pending: list[tuple[Experiment, list[Stream]]] = []  # Each item needs one job.
    for experiment, outcome in outcomes.items():
        if outcome.reused == len(experiment.streams):
            continue
        if experiment.store:
            folder = experiment.store.folder(experiment.metadata)
            check_writable(folder, "Give --folder DIR for the results.")
        for group in _group_seeds(experiment, skip_equivalent_seeds):
            if finished := [each.seed for each in group if each.seed in outcome.runs]:
                _add_run(experiment, outcome, outcome.runs[finished[0]], group)
            else:
                pending.append((experiment, group))

    detectors = fit_detectors((experiment for experiment, _ in pending), executor)
    jobs = [
        RunJob.of(each, group[0], detectors[each], in_place, on_finish) for each, group in pending
    ]
    for index, result in executor(jobs, "testing"):
        experiment, group = pending[index]
        if isinstance(result, Failure):
            outcomes[experiment].failures |= {stream.seed: result for stream in group}
        else:
            _add_run(experiment, outcomes[experiment], result, group)
    for experiment, outcome in outcomes.items():
        _write_summary(experiment, outcome)
    return list(outcomes.values())


def warn_about_stream(experiment: Experiment) -> None:
    """Gives the warnings of an experiment's stream, and warns of rows that no task scores."""
    stream, split = experiment.streams[0], experiment.options.split
    emit_stream_warnings(stream)
    if rows := stream.unused_rows[split]:
        summary = f"{rows:,} {split} rows are not scored: no task trains on their class or domain."
        warn("unscored-rows", summary)


def _check_predictions_file(path: Path, experiment: Experiment) -> None:
    check_same_kind_of_table(path, PREDICTION_COLUMNS)
    check_writable(path.parent, "Choose another file for the predictions.")
    if experiment.options.split == "test":
        require_test_rows(experiment.streams[0], "writing predictions")


def _load_finished(experiment: Experiment, fresh: bool) -> SeedOutcomes:
    runs = {}
    if experiment.store and experiment.reusable and not fresh:
        for stream in experiment.streams:
            key = (experiment.metadata, stream.seed, stream.fingerprint, experiment.code)
            if run := experiment.store.find_run(*key):
                runs[stream.seed] = run
    return SeedOutcomes(runs, reused=len(runs))


def _group_seeds(experiment: Experiment, merge_equivalent: bool) -> list[list[Stream]]:
    groups: dict[Hashable, list[Stream]] = defaultdict(list)
    for stream in experiment.streams:
        key = _equivalence_key(experiment, stream) if merge_equivalent else None
        groups[key or stream.seed].append(stream)
    return list(groups.values())


def _equivalence_key(experiment: Experiment, stream: Stream) -> Hashable | None:
    """Returns a key that is equal for seeds with equal scores, or None if the seed matters.

    Scores are equal if the learner ignores the order of rows, and each test follows the same rows.
    """
    options = experiment.options
    # With whole batches or tests within a task, the seed decides which rows precede a test.
    if experiment.detector is not None or options.whole_batches or options.test_every:
        return None
    if not experiment.learner.tags.order_independent:
        return None
    rows = training_rows(stream, None if options.whole_tasks else options.batch_size)
    if rows is None or anytime_interval(stream, sum(rows.counts), options):
        return None
    return rows


def _add_run(
    experiment: Experiment, outcomes: SeedOutcomes, run: Run, equivalent: list[Stream]
) -> None:
    """Records a run for each of some equivalent seeds that has none yet."""
    for stream in equivalent:
        if stream.seed in outcomes.runs:
            continue
        own = run.copy()
        if stream.seed != run["seed"]:
            own["seed"], own["fingerprint"] = stream.seed, stream.fingerprint
            own["same_as_seed"] = run.get("same_as_seed", run["seed"])
        outcomes.runs[stream.seed] = own
        _store_run(experiment, outcomes, own)


def _store_run(experiment: Experiment, outcomes: SeedOutcomes, run: Run) -> None:
    """Writes a run to the store, if there is one. A failure to write does not lose the scores."""
    if not (store := experiment.store):
        return
    try:
        store.add(experiment.metadata, run)
        # The summary is replaced after the first new run. Otherwise it would still show the runs
        # of older code if this process were killed.
        if len(outcomes.runs) == outcomes.reused + 1 < len(experiment.streams):
            pending = {each.seed for each in experiment.streams} - outcomes.runs.keys()
            store.write_summary(experiment.metadata, [run], pending)
    except OSError as error:
        warn(
            "not-saved", f"Seed {run['seed']} could not be saved in {store.root}: {error.strerror}."
        )


def _write_summary(experiment: Experiment, outcomes: SeedOutcomes) -> None:
    if not (store := experiment.store) or not outcomes.runs:
        return
    try:
        outcomes.stored = store.write_summary(
            experiment.metadata, outcomes.results(experiment)["runs"]
        )
    except OSError as error:
        warn("not-saved", f"The summary could not be saved in {store.root}: {error.strerror}.")
