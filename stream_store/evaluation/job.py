"""Pieces of work, as objects that can be sent to another process."""

import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from stream_store import detectors
from stream_store.detectors import meta_statistics
from stream_store.evaluation.options import RunOptions
from stream_store.evaluation.recordings import record_each
from stream_store.evaluation.results import FORMAT, SCORING, Run
from stream_store.evaluation.runner import global_seeds, run_variants
from stream_store.evaluation.sparse_labels import with_dense_labels
from stream_store.evaluation.specs import Spec
from stream_store.streams.stream import Stream


@dataclass(frozen=True)
class Job:
    """A learner on one seed of a stream. Pickling it copies no features.

    Attributes:
        stream: It holds the seed.
        learner: How to make the learner.
        detector: A detector that is ready to use, or None. Each run uses a copy.
        options: How the learner is fed and tested.
        code: A hash of the methods' source files.
    """

    stream: Stream
    learner: Spec
    detector: Any
    options: RunOptions
    code: str = ""

    def needs_gpu(self) -> bool:
        """Whether the device is CUDA, and the learner or the detector could use it."""
        if "cuda" not in self.options.device:
            return False
        if self.learner.may_use_gpu():
            return True
        # The built-in detectors compute on the CPU.
        detector = detectors.REGISTRY.name_of(type(self.detector))
        return self.detector is not None and detector not in detectors.BUILT_IN

    def run(self) -> Run:
        """Trains and scores."""
        (scores,) = self.scores([{}])
        if isinstance(threshold := getattr(self.detector, "threshold", None), float | int):
            scores["detection"]["threshold"] = threshold
        scores["unscored_rows"] = self.stream.unused_rows[self.options.split]
        identity = {"seed": self.stream.seed, "fingerprint": self.stream.fingerprint}
        made_by = {"code": self.code, "scoring": SCORING}
        return cast(Run, {"format": FORMAT, **identity, **made_by, **scores})

    def scores(
        self, variants: list[dict[str, Any]], only: str | None = None
    ) -> list[dict[str, Any]]:
        """Trains once, and scores as `run_variants` does."""
        self.learner.check_code()
        # A learner that is already made has its own number of classes.
        stream = with_dense_labels(self.stream) if self.learner.instance is None else self.stream
        detector = copy.deepcopy(self.detector)
        return run_variants(stream, self.learner, detector, self.options, variants, only)


@dataclass(frozen=True)
class Fitting:
    """Trains a detector on dummy streams, whose statistics are kept in `folder`."""

    detector: Any
    dummies: list[Stream]
    options: RunOptions
    folder: Path | None

    def needs_gpu(self) -> bool:
        """Whether the network that gives the statistics is trained on CUDA."""
        return "cuda" in self.options.device

    def run(self) -> Any:
        """A trained copy of the detector."""
        detector, options = copy.deepcopy(self.detector), self.options
        names = meta_statistics.wanted_by(detector)
        recorded = record_each(self.dummies, names, options.batch_size, options.device, self.folder)
        with global_seeds(0):
            detector.fit(recorded)
        return detector
