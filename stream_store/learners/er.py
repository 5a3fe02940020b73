"""Experience replay."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from stream_store._util.seeded_torch import generator
from stream_store._util.validation import NotNegative, PositiveCount
from stream_store.learners.memory import Memory, Reservoir, Rows
from stream_store.learners.sgd import MIN_ROWS, SGD
from stream_store.learners.state import State


@dataclass(eq=False, kw_only=True)
class ER(SGD):
    """Experience replay: each step also trains on rows drawn from a memory.

    The memory is a reservoir, so every row seen so far is equally likely to be in it. The loss is
    the mean cross-entropy of the new rows plus a multiple of that of the replayed rows. A subclass
    changes the second term in `_replay_loss`, and what is stored in `_remember`.

    Args:
        memory: The maximum number of rows in the memory.
        replay: The maximum number of rows that are replayed in a step.
        replay_weight: The weight of the replayed rows' cross-entropy.

    Example:
        >>> learner = ER(shape=(2,), num_classes=2)
        >>> for label in [0] * 30 + [1] * 60:
        ...     learner.learn([[1 - label, label]] * 8, [label] * 8)
        >>> learner.predict([[1, 0], [0, 1]]).argmax(1).tolist()
        [0, 1]

    References:
        Riemer et al., "Learning to Learn without Forgetting by Maximizing Transfer and Minimizing
        Interference", 2018.
    """

    memory: PositiveCount = 500
    replay: PositiveCount = 128
    replay_weight: NotNegative = 1.0

    def _start(self) -> None:
        super()._start()
        self._reservoir = Reservoir(self.memory, generator(self.seed, "memory"))
        self.buffer: Memory = self._reservoir

    def state_dict(self) -> State:
        return super().state_dict() | {"memory": self._reservoir.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self._reservoir.load_state_dict(state["memory"], self._device)

    def _step(self, x: Tensor, y: Tensor) -> None:
        # The gradient is written out only for this class's own loss, without a hidden layer.
        has_formula = type(self) is ER and self._network_name == "cosine" and not self.width
        if not has_formula or self._statistics or len(y) < MIN_ROWS:
            super()._step(x, y)
            return
        inputs, labels, row_weights = x, y, x.new_full(y.shape, 1 / len(y))
        if replayed := self._sample_replay():
            old_x, old_y = replayed
            old_weights = x.new_full(old_y.shape, self.replay_weight / len(old_y))
            inputs, labels = torch.cat([x, old_x]), torch.cat([y, old_y])
            row_weights = torch.cat([row_weights, old_weights])
        body, head = self.network
        scores = head.set_cross_entropy_gradient(body(inputs), labels, row_weights)
        self._optimiser.step()
        self._remember(x, y, scores[: len(y)])

    def _sample_replay(self) -> Rows:
        return self.buffer.sample(self.replay)

    def _replay_loss(self, scores: Tensor, replayed: Rows) -> Tensor:
        return self.replay_weight * cross_entropy(scores, replayed[1])

    def _remember(self, x: Tensor, y: Tensor, scores: Tensor) -> None:
        self.buffer.add(x, y)
