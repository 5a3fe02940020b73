"""A generative classifier: one variational autoencoder for each class."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from stream_store._util.seeded_torch import initialising
from stream_store.learners import torch_state
from stream_store.learners.base import Floats, Labels
from stream_store.learners.state import State
from stream_store.learners.vae import VAE, GenerativeLearner, gradient_step


@dataclass(eq=False, kw_only=True)
class ClassVAE(GenerativeLearner):
    """A generative classifier with one variational autoencoder for each class.

    Each autoencoder trains only on the rows of its class, so a new class does not disturb an old
    one. A row's score for a class is its importance-sampled log likelihood.

    Example:
        >>> learner = ClassVAE(shape=(2,), num_classes=2)
        >>> for _ in range(50):
        ...     learner.learn([[1, 0], [0, 1]] * 8, [0, 1] * 8)
        >>> learner.predict([[1, 0], [0, 1]]).argmax(1).tolist()
        [0, 1]

    References:
        van de Ven, Li and Tolias, "Class-Incremental Learning with Generative Classifiers", 2021.
    """

    def _start(self) -> None:
        super()._start()
        self._models: dict[int, tuple[VAE, torch.optim.Optimizer]] = {}

    def state_dict(self) -> State:
        models = {
            label: [torch_state.network_state(model), torch_state.adam_state(optimiser)]
            for label, (model, optimiser) in self._models.items()
        }
        scaling = None if self._mean is None else [torch_state.as_array(self._mean), self._scale]
        return super().state_dict() | {"models": models, "scaling": scaling}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._start()
        super().load_state_dict(state)
        if state["scaling"]:
            mean, self._scale = state["scaling"]
            self._mean = self._tensor(mean.copy())
        for label, (weights, moments) in state["models"].items():
            self._add_model(label)
            model, optimiser = self._models[label]
            torch_state.load_network_state(model, weights)
            torch_state.load_adam_state(optimiser, moments)

    def _add_classes(self, count: int) -> None:
        """Does nothing, because a class gets its autoencoder with its first rows."""

    def _add_model(self, label: int) -> None:
        with initialising(self.seed, "class-vae", label):
            model = VAE(self._width, self.hidden, self.latent).to(self._device)
        self._models[label] = model, self._make_optimiser(model)

    def _learn(self, x: Floats, y: Labels) -> None:
        rows, labels = self._standardise(x), self._tensor(y)
        for label in labels.unique().tolist():
            if label not in self._models:
                self._add_model(label)
            model, optimiser = self._models[label]
            for batch, _ in self._minibatches(rows[labels == label], labels[labels == label]):
                gradient_step(optimiser, -model(batch, self._noise(len(batch))).mean())

    def _scores(self, x: Tensor) -> Tensor:
        scores = x.new_full((len(x), self.num_classes), -torch.inf)
        for label, (model, _) in self._models.items():
            scores[:, label] = model(x, self._test_noise)
        return scores
