"""Dark experience replay, with labels."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor
from torch.nn.functional import mse_loss

from stream_store._util.validation import NotNegative
from stream_store.learners.er import ER
from stream_store.learners.memory import Rows


@dataclass(eq=False, kw_only=True)
class DERPlusPlus(ER):
    """Dark experience replay (DER++): replay of logits as well as labels.

    A row is stored with the logits that the network gave it just before learning it. In addition to
    the loss of `ER`, a mean squared error pulls replayed rows towards those logits. Both terms use
    the same sample from the memory.

    Args:
        distillation_weight: The weight of the mean squared error, the paper's alpha. Its beta is
            `replay_weight`. The default is 1 with "resmlp", and 0.1 with the other networks.

    Example:
        >>> learner = DERPlusPlus(shape=(2,), num_classes=2)
        >>> for _ in range(50):
        ...     learner.learn([[1, 0], [0, 1]] * 8, [0, 1] * 8)
        >>> learner.predict([[1, 0], [0, 1]]).argmax(1).tolist()
        [0, 1]

    References:
        Buzzega et al., "Dark Experience for General Continual Learning: a Strong, Simple
        Baseline", 2020.
    """

    distillation_weight: NotNegative | None = None

    def _start(self) -> None:
        super()._start()
        self._fill_default("distillation_weight", resmlp=1.0, others=0.1)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        memory = dict(state["memory"])
        if memory["fields"]:
            # For a class that was added later, a stored row gets its lowest logit.
            x, y, logits = memory["fields"]
            new_columns = ((0, 0), (0, self.num_classes - logits.shape[1]))
            memory["fields"] = [x, y, np.pad(logits, new_columns, "minimum")]
        super().load_state_dict({**state, "memory": memory})

    def _replay_loss(self, scores: Tensor, replayed: Rows) -> Tensor:
        assert self.distillation_weight is not None
        distillation = mse_loss(scores, replayed[2])  # The fields are rows, labels and logits.
        return super()._replay_loss(scores, replayed) + self.distillation_weight * distillation

    def _remember(self, x: Tensor, y: Tensor, scores: Tensor) -> None:
        self.buffer.add(x, y, scores)
