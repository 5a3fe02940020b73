"""Rehearsal that stores only rows from just before a detector's alarm."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch
from torch import Tensor

from stream_store._util import methods
from stream_store._util.errors import StreamStoreError
from stream_store._util.messages import warn
from stream_store._util.seeded_torch import generator
from stream_store._util.validation import Count, PositiveCount
from stream_store.detectors.meta_statistics import Statistics, statistics_read_by
from stream_store.learners import REGISTRY
from stream_store.learners.base import BuiltInLearner, Floats, Labels
from stream_store.learners.er import ER
from stream_store.learners.memory import Memory, Rows


@dataclass(eq=False, kw_only=True)
class MetaSampling(BuiltInLearner):
    """Rehearsal that stores only rows from just before a detector's alarm.

    The latest rows wait in a short-term memory. An alarm means that their task has ended, so a
    sample of them is moved to the memory of the rehearsal learner, which does the training.

    Args:
        detector: An object with `update(statistics)`, called in each step. A built-in one must be
            fitted, or have a threshold.
        device: Where the network runs: "cpu", "cuda" or "mps".
        rehearsal: The learner that replays: "er", "er-ace", "der++", "cls-er", or a subclass of
            `ER` as "module:Class".
        rehearsal_options: That learner's options.
        short_term: The number of latest rows that the short-term memory holds.
        sample: The number of those rows that an alarm stores.
        warm_up: The number of batches, at the start and after storing, whose rows are not kept and
            whose alarms are ignored.
        stream_protocol: It is passed to the rehearsal learner, whose default network it selects.

    Example:
        >>> from stream_store.detectors import Z
        >>> learner = MetaSampling(shape=(2,), num_classes=2, detector=Z(threshold=5))
        >>> for label in [0] * 60 + [1] * 60:
        ...     learner.learn([[1 - label, label]] * 8, [label] * 8)
        >>> learner.predict([[1, 0], [0, 1]]).argmax(1).tolist()
        [0, 1]

    References:
        Fostiropoulos, Zhu and Itti, "Stream", Algorithm 1.
    """

    needs_detector: ClassVar[bool] = True
    inner_learners: ClassVar[tuple[str, ...]] = ("rehearsal",)
    why_not_savable: ClassVar[str] = "it needs a detector that was tuned on a stream of tasks"

    detector: Any
    device: str = "cpu"
    rehearsal: str = "er"
    rehearsal_options: dict[str, Any] = field(default_factory=dict)
    short_term: PositiveCount = 100
    sample: PositiveCount = 10
    warm_up: Count = 10
    stream_protocol: bool = False

    def chosen(self) -> dict[str, Any]:
        """Returns the name of the rehearsal learner's `network`."""
        return self.learner.chosen()

    def _start(self) -> None:
        methods.require_methods(self.detector, "detector", "update")
        if self.sample > self.short_term:
            warn(
                "sample-exceeds-buffer",
                f"meta-sampling stores at most short_term={self.short_term} rows for each alarm, "
                f"which is fewer than sample={self.sample}.",
                "Raise short_term too.",
            )
        learner_class = REGISTRY.load(self.rehearsal)
        if not (isinstance(learner_class, type) and issubclass(learner_class, ER)):
            raise StreamStoreError(
                "rehearsal must be er, er-ace, der++, cls-er or a subclass of ER; got "
                f"{self.rehearsal!r}."
            )
        names = "shape", "num_classes", "seed", "device", "stream_protocol"
        context = {name: getattr(self, name) for name in names}
        self.learner: ER = methods.build(learner_class, self.rehearsal_options, context)
        gate = _GatedMemory(self, self.learner.buffer)
        self.learner.buffer = gate
        self.learner.watch(gate)

    def _learn(self, x: Floats, y: Labels) -> None:
        self.learner.learn(x, y)

    def _predict(self, x: Floats) -> Floats:
        return self.learner.predict(x)


class _GatedMemory:
    """A short-term memory in front of the learner's long-term memory.

    The learner uses it both as its memory and as its detector. For each batch, `update` is called
    with the statistics before `add` is called with the rows.
    """

    def __init__(self, settings: MetaSampling, long_term: Memory) -> None:
        self.statistics = statistics_read_by(settings.detector)
        self._settings = settings
        self._long_term = long_term
        self._recent: Rows = ()
        self._warm_up_left = settings.warm_up
        self._random = generator(settings.seed, "meta-sampling")

    def update(self, statistics: Statistics) -> bool:
        """Updates the detector, and on an alarm moves a sample to the long-term memory."""
        alarm = bool(self._settings.detector.update(statistics))
        if alarm and not self._warm_up_left:
            if self._recent:
                order = torch.randperm(len(self._recent[0]), generator=self._random)
                chosen = order[: self._settings.sample]
                self._long_term.add(*(values[chosen] for values in self._recent))
            self._recent = ()
            self._warm_up_left = self._settings.warm_up
        return alarm

    def add(self, *fields: Tensor) -> None:
        """Puts rows in the short-term memory, except during a warm-up."""
        if self._warm_up_left:
            self._warm_up_left -= 1
            return
        old = self._recent or tuple(values[:0] for values in fields)
        pairs = zip(old, fields, strict=True)
        self._recent = tuple(torch.cat(pair)[-self._settings.short_term :] for pair in pairs)

    def sample(self, count: int) -> Rows:
        """Returns up to `count` rows from the long-term memory only."""
        return self._long_term.sample(count)
