"""Plain fine-tuning: the Stream paper's dummy learner, and the base of its other learners."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from stream_store._util.devices import resolve_device
from stream_store._util.seeded_torch import generator
from stream_store._util.validation import Positive, PositiveCount, Share
from stream_store.detectors import Detector
from stream_store.learners.backbones import backbone
from stream_store.learners.base import BuiltInLearner, Floats, Labels
from stream_store.learners.memory import Rows
from stream_store.learners.momentum import Momentum
from stream_store.learners.network_statistics import NetworkStatistics

PREDICT_BLOCK_ROWS = 1024
AVERAGED_STEPS = 10  # After this many steps, batch norm has its usual momentum of 0.1.
MIN_ROWS = 8  # Batch norm computes statistics only from batches of at least this many rows.


@dataclass(eq=False, kw_only=True)
class TorchLearner(BuiltInLearner):
    """The base class of the learners that train networks by gradient descent.

    It takes one step for each batch, or makes several shuffled passes over a whole task.

    Args:
        device: Where the networks run: "cpu", "cuda" or "mps".
        whole_tasks: Whether each call of `learn` receives a whole task instead of one batch.
        passes: The number of passes over a whole task.
        batch_size: The maximum number of rows in a step of those passes.
    """

    device: str = "cpu"
    whole_tasks: bool = False
    passes: PositiveCount = 10
    batch_size: PositiveCount = 64

    def _start(self) -> None:
        self._device = resolve_device(self.device)
        self._random = generator(self.seed, "rows")

    def _tensor(self, values: Floats | Labels) -> Tensor:
        return torch.from_numpy(values).to(self._device)

    def _minibatches(self, x: Tensor, y: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Yields the rows and labels of each gradient step."""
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

    A full step on fewer than 8 rows would diverge. So the step is scaled down in proportion, and
    batch norm also sees the rows of the preceding small batches.

    Args:
        learning_rate: The optimiser's step size.
        momentum: The optimiser's momentum.
        squash: Whether vectors first pass through asinh, which shrinks very large values. False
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
        self._batch_norm_steps = 0

    def watch(self, detector: Detector) -> None:
        """Passes the statistics of every later step to a detector, replacing any earlier one.

        Args:
            detector: An object with `update(statistics)`. Its `statistics` attribute names the
                statistics to compute, which by default are loss, energy and uncertainty. Its alarms
                do not change the training.
        """
        self._statistics = NetworkStatistics(self.network, detector)

    def _learn(self, x: Floats, y: Labels) -> None:
        for batch in self._minibatches(self._tensor(x), self._tensor(y)):
            self._step(*batch)

    def _step(self, x: Tensor, y: Tensor) -> None:
        # New and replayed rows share one pass, so that batch norm sees the same mix as in testing.
        replayed = self._sample_replay()
        inputs = torch.cat([x, replayed[0]]) if replayed else x.detach()
        unpadded_rows = len(inputs)
        inputs = self._pad_with_recent(inputs)
        training = len(inputs) >= MIN_ROWS
        if self.network.training != training:
            self.network.train(training)
        if training and self._batch_norm_steps < AVERAGED_STEPS:
            self._average_moments()
        self._optimiser.zero_grad()
        scores = self._statistics.forward(inputs) if self._statistics else self.network(inputs)
        new_scores = scores[: len(y)]
        losses = [cross_entropy(new_scores, y)]
        if replayed:
            losses.append(self._replay_loss(scores[len(y) : unpadded_rows], replayed))
        if self._statistics:
            self._statistics.before_backward(new_scores, y)
            if self._statistics.needs_gradients:  # They must come from the new rows' loss only.
                losses.pop(0).backward(retain_graph=bool(replayed))
                self._statistics.add_gradients(len(y))
            self._statistics.report()
        if losses:
            torch.autograd.backward(losses)
        if unpadded_rows < MIN_ROWS:
            for weight in self.network.parameters():
                if weight.grad is not None:
                    weight.grad *= unpadded_rows / MIN_ROWS
        self._optimiser.step()
        self._remember(x, y, new_scores.detach())

    def _average_moments(self) -> None:
        """Makes batch norm's running moments plain averages during the first steps.

        Its initial variance of 1 would outweigh the variance of unit-length features for about 60
        steps. The test accuracy would then be near chance, even on what the network had learnt.
        """
        self._batch_norm_steps += 1
        for module in self.network.modules():
            if isinstance(module, torch.nn.BatchNorm1d | torch.nn.BatchNorm2d):
                module.momentum = 1 / self._batch_norm_steps

    def _pad_with_recent(self, inputs: Tensor) -> Tensor:
        """Pads a small batch with earlier rows, which do not contribute to the loss."""
        if len(inputs) >= MIN_ROWS:
            self._recent = None
            return inputs
        if self._recent is not None:
            inputs = torch.cat([inputs, self._recent])[:MIN_ROWS]
        self._recent = inputs.detach().clone()
        return inputs

    def _sample_replay(self) -> Rows:
        """Returns the stored fields of the rows to replay, inputs first, or an empty tuple."""
        return ()

    def _replay_loss(self, scores: Tensor, replayed: Rows) -> Tensor:
        """Returns the loss of the replayed rows, given the network's current `scores` for them."""
        raise NotImplementedError

    def _remember(self, x: Tensor, y: Tensor, scores: Tensor) -> None:
        """Receives the new rows after each step, with their `scores` from before the step."""

    def _predict(self, x: Floats) -> Floats:
        return self._scores(self.network, x)

    @torch.no_grad()
    def _scores(self, network: torch.nn.Module, x: Floats) -> Floats:
        blocks = self._tensor(x).split(PREDICT_BLOCK_ROWS)
        network.eval()
        return torch.cat([network(block) for block in blocks]).cpu().numpy()
