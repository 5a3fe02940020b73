"""Plain fine-tuning: the Stream paper's dummy learner, and the base of its other learners."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from stream_store._util.devices import checked_device
from stream_store._util.seeded_torch import generator
from stream_store._util.validation import Positive, PositiveCount, Share
from stream_store.detectors import Detector
from stream_store.learners.backbones import backbone
from stream_store.learners.base import BuiltInLearner, Floats, Labels
from stream_store.learners.memory import Rows
from stream_store.learners.momentum import Momentum
from stream_store.learners.network_statistics import NetworkStatistics

MAX_ROWS_A_STEP = 1024
AVERAGED_STEPS = 10  # at whose end batch norm has its usual momentum of 0.1
MIN_ROWS = 8  # from which batch norm takes statistics


@dataclass(eq=False, kw_only=True)
class TorchLearner(BuiltInLearner):
    """The base of the learners that train networks by gradient steps.

    It takes one step a batch, or makes several shuffled passes over a whole task.

    Args:
        device: Where the networks run: "cpu", "cuda" or "mps".
        whole_tasks: Whether each call of `learn` brings a whole task instead of one batch.
        passes: The number of passes over a whole task.
        batch_size: The most rows in a step of those passes.
    """

    device: str = "cpu"
    whole_tasks: bool = False
    passes: PositiveCount = 10
    batch_size: PositiveCount = 64

    def _start(self) -> None:
        self._device = checked_device(self.device)
        self._random = generator(self.seed, "rows")

    def _tensor(self, values: Floats | Labels) -> Tensor:
        return torch.from_numpy(values).to(self._device)

    def _steps(self, x: Tensor, y: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """The rows and labels of each gradient step."""
        if not self.whole_tasks:
            yield x, y
            return
        for _ in range(self.passes):
            order = torch.randperm(len(y), generator=self._random)
            for rows in order.tensor_split(math.ceil(len(y) / self.batch_size)):
                yield x[rows], y[rows]


@dataclass(eq=False, kw_only=True)
class SGD(TorchLearner):
    """Plain fine-tuning, which does nothing against forgetting.

    It minimises cross-entropy by stochastic gradient descent, with a ResMLP on vectors and a
    ResNet-18 without its first convolution on maps. It is the dummy learner whose statistics
    detectors are tuned on.

    A step on fewer than 8 rows would diverge. So it is shortened in proportion, and batch norm also
    sees the rows of the small batches just before it.

    Args:
        learning_rate: The optimiser's step size.
        momentum: The optimiser's momentum.
        squash: Whether vectors first pass through asinh, which tames very large columns. False
            gives the paper's network. Maps are never squashed.

    Example:
        >>> learner = SGD(shape=(2,), num_classes=2)
        >>> for _ in range(50):
        ...     learner.learn([[1, 0], [0, 1]] * 8, [0, 1] * 8)
        >>> learner.predict([[1, 0], [0, 1]]).argmax(1).tolist()
        [0, 1]

    References:
        Fostiropoulos, Zhu and Itti, "Stream", appendix F.
    """

    learning_rate: Positive = 0.1
    momentum: Share = 0.5
    squash: bool = True

    def _start(self) -> None:
        super()._start()
        network = backbone(self.shape, self.num_classes, self.seed, self.squash)
        self.network = network.to(self._device)
        self._optimiser = Momentum(self.network.parameters(), self.learning_rate, self.momentum)
        self._statistics: NetworkStatistics | None = None
        self._recent: Tensor | None = None
        self._normed_steps = 0

    def watch(self, detector: Detector) -> None:
        """Has each later step hand its statistics to a detector, in place of any earlier one.

        Args:
            detector: An object with `update(statistics)`. Its `statistics` attribute names those to
                compute; without one it gets loss, energy and uncertainty. Its alarms do not change
                the training.
        """
        self._statistics = NetworkStatistics(self.network, detector)

    def _learn(self, x: Floats, y: Labels) -> None:
        for batch in self._steps(self._tensor(x), self._tensor(y)):
            self._step(*batch)

    def _step(self, x: Tensor, y: Tensor) -> None:
        # One pass over new and replayed rows, so that batch norm sees what it will in testing.
        replayed = self._replayed()
        inputs = torch.cat([x, replayed[0]]) if replayed else x.detach()
        own = len(inputs)
        inputs = self._with_recent(inputs)
        training = len(inputs) >= MIN_ROWS
        if self.network.training != training:
            self.network.train(training)
        if training and self._normed_steps < AVERAGED_STEPS:
            self._average_moments()
        self._optimiser.zero_grad()
        scores = self._statistics.forward(inputs) if self._statistics else self.network(inputs)
        new_scores = scores[: len(y)]
        losses = [cross_entropy(new_scores, y)]
        if replayed:
            losses.append(self._replay_loss(scores[len(y) : own], replayed))
        if self._statistics:
            found = self._statistics.before_backward(new_scores, y)
            if self._statistics.needs_gradients:  # of the new rows' loss alone, so it goes first
                losses.pop(0).backward(retain_graph=bool(replayed))
                self._statistics.add_gradients(found, len(y))
            self._statistics.report(found)
        if losses:
            torch.autograd.backward(losses)
        if own < MIN_ROWS:
            for weight in self.network.parameters():
                if weight.grad is not None:
                    weight.grad *= own / MIN_ROWS
        self._optimiser.step()
        self._remember(x, y, new_scores.detach())

    def _average_moments(self) -> None:
        """Makes batch norm's first running moments plain averages.

        Its starting variance of 1 would outweigh that of unit-length features for some 60 steps,
        and the network would test near chance on what it had learnt.
        """
        self._normed_steps += 1
        for module in self.network.modules():
            if isinstance(module, torch.nn.BatchNorm1d | torch.nn.BatchNorm2d):
                module.momentum = 1 / self._normed_steps

    def _with_recent(self, inputs: Tensor) -> Tensor:
        """A small batch, filled up with earlier rows. They get no loss."""
        if len(inputs) >= MIN_ROWS:
            self._recent = None
            return inputs
        if self._recent is not None:
            inputs = torch.cat([inputs, self._recent])[:MIN_ROWS]
        self._recent = inputs.detach().clone()
        return inputs

    def _replayed(self) -> Rows:
        """The stored fields of the rows to replay, inputs first; nothing if there are none."""
        return ()

    def _replay_loss(self, scores: Tensor, replayed: Rows) -> Tensor:
        """The loss of the replayed rows, given the network's `scores` for them now."""
        raise NotImplementedError

    def _remember(self, x: Tensor, y: Tensor, scores: Tensor) -> None:
        """Called after each step, with the new rows and their `scores` from before it."""

    def _predict(self, x: Floats) -> Floats:
        return self._scores(self.network, x)

    @torch.no_grad()
    def _scores(self, network: torch.nn.Module, x: Floats) -> Floats:
        blocks = self._tensor(x).split(MAX_ROWS_A_STEP)
        network.eval()
        return torch.cat([network(block) for block in blocks]).cpu().numpy()
