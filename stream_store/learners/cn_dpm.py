"""A growing mixture of experts, each a variational autoencoder with a classifier."""

import math
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from stream_store._util.seeded_torch import initialising
from stream_store._util.validation import PositiveCount, Real
from stream_store.learners.base import Floats, Labels
from stream_store.learners.vae import VAE, GenerativeLearner, gradient_step, perceptron

MIN_RESPONSIBILITY = 0.01  # An expert takes a step only if its total for the batch is above this.


class _Expert(nn.Module):
    """A density model and a classifier. `rows` is the number of rows that were assigned to it."""

    def __init__(self, width: int, hidden: int, latent: int, num_classes: int) -> None:
        super().__init__()
        self.density = VAE(width, hidden, latent)
        self.classifier = perceptron(width, hidden, num_classes)
        self.rows = 0.0

    def forward(self, x: Tensor, noise: Tensor) -> Tensor:
        """Returns log p(x, y) for each row and class."""
        return self.density(x, noise)[:, None] + self.classifier(x).log_softmax(1)


@dataclass(eq=False, kw_only=True)
class CNDPM(GenerativeLearner):
    """A growing mixture of experts, each a variational autoencoder with a classifier.

    Experts learn each row in proportion to how well they explain it. Rows that the prior explains
    best wait in a short-term memory. When that is full, a new expert is trained on them in a sleep
    phase. Until the first sleep phase, all scores are zero. The prior is a standard Gaussian, and
    experts share no weights.

    Args:
        log_concentration: The log of the Dirichlet process's concentration. Higher sends more rows
            to the short-term memory, and so makes more experts.
        short_term: The number of rows in the short-term memory that starts a sleep phase.
        sleep_steps: The number of gradient steps in a sleep phase, each on `batch_size` rows.
        most_experts: The maximum number of experts.

    Example:
        >>> learner = CNDPM(shape=(2,), num_classes=2, short_term=32, sleep_steps=50)
        >>> for _ in range(5):
        ...     learner.learn([[1, 0], [0, 1]] * 8, [0, 1] * 8)
        >>> learner.predict([[1, 0], [0, 1]]).argmax(1).tolist()
        [0, 1]

    References:
        Lee et al., "A Neural Dirichlet Process Mixture Model for Task-Free Continual Learning",
        2020.
    """

    why_not_savable: ClassVar[str] = "its experts are built for a fixed number of classes"

    log_concentration: Real = 0.0
    short_term: PositiveCount = 500
    sleep_steps: PositiveCount = 300
    most_experts: PositiveCount = 20

    def _start(self) -> None:
        super()._start()
        self.experts: list[_Expert] = []
        self._optimisers: list[torch.optim.Optimizer] = []
        self._short_term_memory: list[tuple[Tensor, Tensor]] = []

    def _learn(self, x: Floats, y: Labels) -> None:
        for batch in self._minibatches(self._standardise(x), self._tensor(y)):
            self._wake(*batch)
            if sum(len(labels) for _, labels in self._short_term_memory) >= self.short_term:
                rows, labels = zip(*self._short_term_memory, strict=True)
                self._sleep(torch.cat(rows), torch.cat(labels))
                self._short_term_memory = []

    def _wake(self, x: Tensor, y: Tensor) -> None:
        """Trains the experts on a batch, and stores the rows that no expert explains."""
        if not self.experts:
            self._short_term_memory.append((x, y.clone()))
            return
        likelihoods = [self._log_likelihood(expert, x, y) for expert in self.experts]
        joint = torch.stack(likelihoods).detach()
        joint += joint.new_tensor([math.log(expert.rows) for expert in self.experts])[:, None]
        prior = self.log_concentration - x.square().sum(1) / 2 - math.log(self.num_classes)
        novel = (prior > joint.amax(0)) & (len(self.experts) < self.most_experts)
        if novel.any():
            self._short_term_memory.append((x[novel], y[novel]))
        for index, responsibilities in enumerate(joint.softmax(0) * ~novel):
            total = float(responsibilities.sum())
            self.experts[index].rows += total
            if total > MIN_RESPONSIBILITY:
                gradient_step(
                    self._optimisers[index], -(responsibilities @ likelihoods[index]) / len(y)
                )

    def _sleep(self, x: Tensor, y: Tensor) -> None:
        """Trains a new expert on the rows of the short-term memory."""
        with initialising(self.seed, "cn-dpm", len(self.experts)):
            expert = _Expert(self._width, self.hidden, self.latent, self.num_classes)
        optimiser = self._make_optimiser(expert.to(self._device))
        for _ in range(self.sleep_steps):
            rows = torch.randint(len(y), (self.batch_size,), generator=self._random)
            gradient_step(optimiser, -self._log_likelihood(expert, x[rows], y[rows]).mean())
        expert.rows = len(y)
        self.experts.append(expert)
        self._optimisers.append(optimiser)

    def _log_likelihood(self, expert: _Expert, x: Tensor, y: Tensor) -> Tensor:
        return expert(x, self._noise(len(y))).gather(1, y[:, None])[:, 0]

    def _scores(self, x: Tensor) -> Tensor:
        if not self.experts:
            return x.new_zeros(len(x), self.num_classes)
        joint = [expert(x, self._test_noise) + math.log(expert.rows) for expert in self.experts]
        return torch.stack(joint).logsumexp(0)
