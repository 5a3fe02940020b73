"""Computes a detector's statistics from the forward and backward passes of a training step."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from stream_store.detectors import Detector
from stream_store.detectors.meta_statistics import (
    FROM_INPUT,
    input_statistics,
    logit_statistics,
    statistics_read_by,
)

UNREDUCED_ROWS = 8  # Keeping all 64 rows of a batch would make up most of a recording's size.

_REDUCTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "mean": torch.mean,
    "norm": torch.linalg.vector_norm,
    "mean-norm": lambda values: torch.linalg.vector_norm(values.mean(0)),
}


class NetworkStatistics:
    """Collects the statistics that a detector reads, and passes them to it after each batch.

    A layer is a linear map or a convolution. Replayed rows are left out of every statistic.
    """

    def __init__(self, network: nn.Sequential, detector: Detector) -> None:
        self._detector = detector
        self._names = statistics_read_by(detector)
        self._network = network
        layers = [layer for layer in network.modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
        self._weights: list[Tensor] = [layer.weight for layer in layers]
        self._outputs: list[Tensor] | None = None
        if self._wants("feature"):
            for layer in layers:
                layer.register_forward_hook(self._keep_output)
        self.needs_gradients = any("gradient" in name for name in self._names)

    def forward(self, x: Tensor) -> Tensor:
        """Runs the network, and keeps the activations that the statistics need."""
        body, head = self._network
        self._outputs = []
        self._input = x.requires_grad_(self._wants("input-gradient"))
        self._penultimate = body(x)
        if self._wants("penultimate-gradient"):
            self._penultimate.retain_grad()
        return head(self._penultimate)

    def before_backward(self, scores: Tensor, y: Tensor) -> None:
        """Computes the statistics that need no loss gradient. `scores` are for the new rows."""
        assert self._outputs is not None
        self._values = logit_statistics(scores.detach().cpu().numpy(), y.cpu().numpy(), self._names)
        if any(name in FROM_INPUT for name in self._names):
            self._values |= input_statistics(
                self._input[: len(y)].detach().cpu().numpy(), self._names
            )
        self._add_per_layer("feature", [output[: len(y)] for output in self._outputs])
        self._add_per_unit("penultimate-feature", self._penultimate[: len(y)])
        if self._wants("fisher"):
            predicted_loss = nn.functional.cross_entropy(scores, scores.argmax(1))
            gradients = torch.autograd.grad(predicted_loss, self._weights, retain_graph=True)
            self._add_per_layer("fisher", [gradient.square() for gradient in gradients])
            self._penultimate.grad = None
        self._outputs = None

    def add_gradients(self, rows: int) -> None:
        """Adds the gradient statistics. Only the loss of the new rows may have been propagated."""
        self._add_per_layer("gradient", [weight.grad for weight in self._weights])
        tensors = {"input-gradient": self._input, "penultimate-gradient": self._penultimate}
        for prefix, tensor in tensors.items():
            if self._wants(prefix):
                assert tensor.grad is not None
                self._add_per_unit(prefix, tensor.grad[:rows])

    def report(self) -> None:
        """Releases the step's activations, and passes the statistics to the detector."""
        statistics = self._values
        del self._input, self._penultimate, self._values
        self._detector.update(statistics)

    def _wants(self, prefix: str) -> bool:
        return any(name.startswith(prefix) for name in self._names)

    def _keep_output(self, _layer: nn.Module, _inputs: Any, output: Tensor) -> None:
        if self._outputs is not None:
            self._outputs.append(output.detach())

    def _add_per_layer(self, prefix: str, layers: list[Any]) -> None:
        for reduction, reduce in _REDUCTIONS.items():
            name = f"{prefix}-{reduction}"
            if name in self._names:
                self._values[name] = torch.stack([reduce(layer) for layer in layers]).cpu().numpy()

    def _add_per_unit(self, prefix: str, values: Tensor) -> None:
        values = values.detach()
        if f"{prefix}-mean" in self._names:
            axes = [0, *range(2, values.ndim)]  # A map keeps one value for each channel.
            self._values[f"{prefix}-mean"] = values.mean(axes).cpu().numpy()
        if prefix in self._names:
            rows = torch.arange(UNREDUCED_ROWS) % len(values)  # A short batch is repeated.
            self._values[prefix] = values[rows].flatten().cpu().numpy()
