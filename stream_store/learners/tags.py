"""What a learner declares about itself. This is the only place that reads those attributes."""

import inspect
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class LearnerTags:
    """How a learner must be run, and which work a comparison may skip for it.

    A learner sets each tag as a class attribute of the same name. Subclasses inherit the first
    four. They do not inherit the last two, because a subclass may learn in another way, and a wrong
    claim would give wrong scores.

    Attributes:
        restarts_each_task: A new learner is made for each task, and tested on that task alone.
        upper_bound: A comparison does not rank it. By default this equals `restarts_each_task`,
            because such a learner is told the true task of every test row.
        needs_detector: It cannot run without a detector.
        inner_learners: The names of the options whose values name other learners.
        order_independent: Its predictions do not depend on the seed or on the order of the rows.
        solving_options: The options that `set_options` can change without learning again.
    """

    restarts_each_task: bool
    upper_bound: bool
    needs_detector: bool
    inner_learners: tuple[str, ...]
    order_independent: bool
    solving_options: tuple[str, ...]


def get_tags(learner: Any) -> LearnerTags:
    """Returns the tags of a learner's class, of a function that makes learners, or of a learner.

    Only a class can be order-independent or have solving options, because a learner that is already
    made may have been trained before.
    """
    declared = vars(learner) if inspect.isclass(learner) else {}
    restarts = bool(getattr(learner, "restarts_each_task", False))
    return LearnerTags(
        restarts_each_task=restarts,
        upper_bound=bool(getattr(learner, "upper_bound", restarts)),
        needs_detector=bool(getattr(learner, "needs_detector", False)),
        inner_learners=tuple(getattr(learner, "inner_learners", ())),
        order_independent=bool(declared.get("order_independent")),
        solving_options=tuple(declared.get("solving_options") or ()),
    )
