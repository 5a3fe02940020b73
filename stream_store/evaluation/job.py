"""One run, as an object that can be sent to another process."""

import copy
from dataclasses import dataclass
from typing import Any, cast

from stream_store.evaluation.options import RunOptions
from stream_store.evaluation.results import FORMAT, SCORING, Run
from stream_store.evaluation.runner import run_once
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

    def run(self) -> Run:
        """Trains and scores."""
        # A learner that is already made has its own number of classes.
        stream = with_dense_labels(self.stream) if self.learner.instance is None else self.stream
        scores = run_once(stream, self.learner, copy.deepcopy(self.detector), self.options)
        if isinstance(threshold := getattr(self.detector, "threshold", None), float | int):
            scores["detection"]["threshold"] = threshold
        scores["unscored_rows"] = self.stream.unused_rows[self.options.split]
        identity = {"seed": self.stream.seed, "fingerprint": self.stream.fingerprint}
        made_by = {"code": self.code, "scoring": SCORING}
        return cast(Run, {"format": FORMAT, **identity, **made_by, **scores})
