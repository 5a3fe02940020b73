"""Experience replay with an asymmetric cross-entropy."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from stream_store.learners.er import ER


@dataclass(eq=False, kw_only=True)
class ERACE(ER):
    """Experience replay with an asymmetric cross-entropy (ER-ACE).

    New rows compete only among the classes of their own batch, so they do not push down the scores
    of old classes. Replayed rows compete among all classes, as in `ER`. A batch of a single class
    is therefore learnt only by replay.

    Example:
        >>> learner = ERACE(shape=(2,), num_classes=2)
        >>> for label in [0] * 30 + [1] * 60:
        ...     learner.learn([[1 - label, label]] * 8, [label] * 8)
        >>> learner.predict([[1, 0], [0, 1]]).argmax(1).tolist()
        [0, 1]

    References:
        Caccia et al., "New Insights on Reducing Abrupt Representation Change in Online Continual
        Learning", 2022.
    """

    def _new_loss(self, scores: Tensor, y: Tensor) -> Tensor:
        mask = scores.new_full(scores.shape[1:], -torch.inf).index_fill_(0, y, 0)
        return cross_entropy(scores + mask, y)
