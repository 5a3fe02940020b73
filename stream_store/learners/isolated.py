"""The Stream paper's upper bound."""

from dataclasses import dataclass
from typing import ClassVar

from stream_store.learners.sgd import SGD


@dataclass(eq=False, kw_only=True)
class Isolated(SGD):
    """A new `SGD` for each task, tested only on that task, so that nothing is forgotten.

    `evaluate` creates the new learners. Used directly, it behaves as `SGD` and has the same
    options.

    Example:
        >>> Isolated(shape=(2,), num_classes=2).restarts_each_task
        True

    References:
        Fostiropoulos, Zhu and Itti, "Stream", where it is the upper bound.
    """

    restarts_each_task: ClassVar[bool] = True
    upper_bound: ClassVar[bool] = True
    why_not_savable: ClassVar[str] = "it must be told the task of every row"
