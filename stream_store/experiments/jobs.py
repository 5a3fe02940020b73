"""Training runs as objects that can be sent to another process. Pickling copies no features."""

import copy
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, cast

from stream_store import detectors
from stream_store._util.errors import StreamStoreError
from stream_store._util.seeding import digest
from stream_store.detectors import meta_statistics
from stream_store.evaluation.loop import OnFinish, global_seeds, score_first_part, train_and_score
from stream_store.evaluation.options import RunOptions
from stream_store.evaluation.recordings import record_each
from stream_store.evaluation.sparse_labels import with_dense_labels
from stream_store.experiments.executors import Executor
from stream_store.experiments.experiment import Experiment
from stream_store.experiments.failure import Failure
from stream_store.experiments.method_spec import MethodSpec
from stream_store.experiments.results import FORMAT, SCORING_VERSION, Run
from stream_store.streams.stream import Stream


@dataclass(frozen=True)
class RunJob:
    """Trains and scores a learner on one seed of a stream.

    Attributes:
        stream: The stream, which holds the seed.
        learner: How to make the learner.
        detector: A trained detector, the `Failure` of its training, or None.
        options: How the learner is fed and tested.
        code: A hash of the source files of the learner and the detector.
        in_place: Whether a learner that is already made is trained itself, instead of a copy.
        on_finish: Is called with the trained learner and its predictions.
    """

    stream: Stream
    learner: MethodSpec
    detector: Any
    options: RunOptions
    code: str = ""
    in_place: bool = False
    on_finish: OnFinish | None = None

    @classmethod
    def of(
        cls,
        experiment: Experiment,
        stream: Stream,
        detector: Any,
        in_place: bool = False,
        on_finish: OnFinish | None = None,
    ) -> Self:
        """Returns the job for one of an experiment's streams."""
        learner, options, code = experiment.learner, experiment.options, experiment.code
        return cls(stream, learner, detector, options, code, in_place, on_finish)

    def needs_gpu(self) -> bool:
        """Returns whether the device is CUDA, and the learner or the detector could use it."""
        if "cuda" not in self.options.device:
            return False
        if self.learner.may_use_gpu():
            return True
        # The built-in detectors compute on the CPU.
        detector = detectors.REGISTRY.name_of(type(self.detector))
        return self.detector is not None and detector not in detectors.BUILT_IN

    def run(self) -> Run:
        """Returns the result of the run."""
        (metrics,) = self.metrics([{}])
        if isinstance(threshold := getattr(self.detector, "threshold", None), float | int):
            metrics["detection"]["threshold"] = threshold
        run = {
            "format": FORMAT,
            "seed": self.stream.seed,
            "fingerprint": self.stream.fingerprint,
            "code": self.code,
            "scoring": SCORING_VERSION,
            **metrics,
            "unscored_rows": self.stream.unused_rows[self.options.split],
        }
        return cast(Run, run)

    def metrics(
        self, variants: Sequence[Mapping[str, Any]], only_score: str | None = None
    ) -> list[dict[str, Any]]:
        """Trains once, and returns the metrics for each variant. See `train_and_score`.

        If `only_score` is "online_accuracy", only the first part of an ordered stream is scored.
        """
        if isinstance(self.detector, Failure):
            raise StreamStoreError(f"training its detector: {self.detector.message}")
        self.learner.check_code_unchanged()
        learner = self.learner if self.in_place else self.learner.with_copied_instance()
        # A learner that is already made has its own number of classes.
        stream = with_dense_labels(self.stream) if learner.instance is None else self.stream
        detector = copy.deepcopy(self.detector)
        if only_score == "online_accuracy":
            return [score_first_part(stream, learner, detector, self.options)]
        return train_and_score(
            stream, learner, detector, self.options, variants, only_score, self.on_finish
        )


@dataclass(frozen=True)
class DetectorFitJob:
    """Trains a detector on dummy streams, whose statistics are cached in `folder`."""

    detector: Any
    dummies: list[Stream]
    options: RunOptions
    folder: Path | None

    def needs_gpu(self) -> bool:
        """Returns whether the network that gives the statistics is trained on CUDA."""
        return "cuda" in self.options.device

    def run(self) -> Any:
        """Returns a trained copy of the detector."""
        detector, options = copy.deepcopy(self.detector), self.options
        names = meta_statistics.statistics_read_by(detector)
        recorded = record_each(self.dummies, names, options.batch_size, options.device, self.folder)
        with global_seeds(0):
            detector.fit(recorded)
        return detector


def fit_detectors(experiments: Iterable[Experiment], executor: Executor) -> dict[Experiment, Any]:
    """Returns each experiment's detector, trained if it needs that, or the training's `Failure`.

    Experiments with equal detectors and dummy streams share one training.
    """
    fitted = {experiment: experiment.detector for experiment in experiments}
    by_training: dict[object, list[Experiment]] = defaultdict(list)
    for experiment in fitted:
        if experiment.dummies:
            metadata = experiment.metadata
            settings = digest([metadata["detector"], metadata["dummy"], metadata["protocol"]])
            by_training[settings, experiment.detector_factory].append(experiment)
    groups, jobs = list(by_training.values()), []
    for first, *_ in groups:
        folder = first.store.root if first.store else None
        jobs.append(DetectorFitJob(first.detector, first.dummies, first.options, folder))
    for index, outcome in executor(jobs, "training detectors"):
        fitted |= dict.fromkeys(groups[index], outcome)
    return fitted
