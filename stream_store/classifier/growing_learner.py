"""Makes and feeds a learner whose number of classes is not known in advance."""

import math
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from stream_store import learners
from stream_store._util import methods, seeding
from stream_store._util.errors import StreamStoreError
from stream_store.evaluation.loop import global_seeds
from stream_store.evaluation.options import RunOptions
from stream_store.evaluation.predictions import predict_logits
from stream_store.learners.adapters import as_learner, needs_adapter
from stream_store.learners.base import Floats, Labels
from stream_store.learners.tags import get_tags

BLOCK_VALUES = 1 << 22  # This bounds the features and the scores of one `predict` call.


@dataclass(frozen=True)
class LearnerRecipe:
    """How to make a classifier's learner.

    Attributes:
        name: Its name in the saved folder.
        factory: Its class, or a function that makes it.
        options: The arguments for `factory`, apart from the shape, the classes and the seed.
    """

    name: str
    factory: Any
    options: dict[str, Any]

    @classmethod
    def of(cls, given: Any, options: Mapping[str, Any] | None) -> Self:
        """Resolves a name or a class. It refuses a learner that works only on a stream."""
        factory = learners.REGISTRY.load(given) if isinstance(given, str) else given
        if not callable(factory):
            raise StreamStoreError(
                f"give the learner by name or as a class, with its arguments in learner_options; "
                f"got a {type(factory).__name__}."
            )
        name = learners.REGISTRY.name_of(factory) or getattr(factory, "__name__", str(given))
        tags, reason = get_tags(factory), getattr(factory, "why_not_savable", "")
        if reason or tags.needs_detector or tags.restarts_each_task:
            reason = reason or "it needs a stream's detector or tasks"
            raise StreamStoreError(f"a classifier cannot use {name}: {reason}.")
        return cls(name, factory, dict(options or {}))

    @property
    def is_built_in(self) -> bool:
        """Whether the learner is one of this package's own."""
        return self.name in learners.BUILT_IN

    @property
    def has_fixed_outputs(self) -> bool:
        """Whether the learner must be told the largest number of classes when it is made."""
        is_told = methods.takes(self.factory, "num_classes") or needs_adapter(self.factory)
        return is_told and not hasattr(self.factory, "add_classes")

    def require_state_methods(self, learner: Any) -> None:
        """Raises an error unless a learner, or its class, can be saved."""
        if not (hasattr(learner, "state_dict") and hasattr(learner, "load_state_dict")):
            raise StreamStoreError(
                f"{self.name} cannot be saved: it needs the methods `state_dict()` and "
                "`load_state_dict(state)`. Nothing is ever pickled."
            )


class GrowingLearner:
    """A learner, and the number of classes for which it has outputs.

    Args:
        recipe: How to make the learner.
        shape: The shape of one row.
        outputs: The learner's `num_classes`.
        seed: The seed of its random draws.
        trained: The learner, if it exists already.
    """

    def __init__(
        self,
        recipe: LearnerRecipe,
        shape: tuple[int, ...],
        outputs: int,
        seed: int,
        trained: Any = None,
    ) -> None:
        self.recipe, self.shape, self.outputs, self.seed = recipe, shape, outputs, seed
        self.learner = trained
        if trained is None:
            injected = {"shape": shape, "num_classes": outputs, "seed": seed}
            if "device" not in recipe.options:
                injected["device"] = "cpu"
            with global_seeds(seed):
                made = methods.build(recipe.factory, recipe.options, injected)
            self.learner = as_learner(made, outputs)
        # With one step for each call, a network would hardly learn from a few examples.
        if recipe.is_built_in and hasattr(self.learner, "passes") and recipe.name != "cd-imm":
            self.learner.whole_tasks = True

    def make_room(self, num_classes: int) -> None:
        """Gives the learner outputs for at least that many classes."""
        if num_classes <= self.outputs:
            return
        if hasattr(self.learner, "add_classes"):
            self.learner.add_classes(num_classes - self.outputs)
        elif self.recipe.has_fixed_outputs:
            raise StreamStoreError(
                f"{self.recipe.name} was made for {self.outputs:,} classes, and now there are "
                f"{num_classes:,}. Give it a method `add_classes(count)`, or train a new "
                "`Classifier` with a larger max_classes."
            )
        self.outputs = num_classes

    def learn(self, x: Floats, y: Labels, rows_before: int) -> None:
        """Trains on the rows as one task. `rows_before` makes each call's random draws differ."""
        learner, key = self.learner, (self.seed, "classifier", rows_before)
        with self._seeded(key):
            if self.recipe.is_built_in or self.recipe.options.get("whole_tasks"):
                learner.learn(x, y)
            else:
                order, size = seeding.permutation(key, len(y)), RunOptions.batch_size
                for rows in np.split(order, range(size, len(y), size)):
                    learner.learn(x[rows], y[rows])
            if callable(end_task := getattr(learner, "end_task", None)):
                end_task()

    def logits(self, x: Floats) -> NDArray[np.float64]:
        """Returns a score for each row and output."""
        step = max(BLOCK_VALUES // max(math.prod(self.shape), self.outputs), 1)
        with self._seeded((self.seed, "predict")):
            # `predict` may modify its argument.
            blocks = (x[start : start + step].copy() for start in range(0, len(x), step))
            return np.vstack([predict_logits(self.learner, each, self.outputs) for each in blocks])

    def _seeded(self, key: seeding.Key) -> Any:
        """A user's learner may draw from the global generators. The built-in ones never do."""
        return nullcontext() if self.recipe.is_built_in else global_seeds(seeding.integer(key, 32))
