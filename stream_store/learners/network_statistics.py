"""Takes the meta-statistics that were asked for from a training step's own passes."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from stream_store.detectors import Detector
from stream_store.detectors.meta_statistics import (
    FROM_INPUT,
    Statistics,
    from_input,
    from_scores,
    wanted_by,
)

UNREDUCED_ROWS = 8  # all 64 would be most of a recording's size

_REDUCTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "mean": torch.mean,
    "norm": torch.linalg.vector_norm,
    "mean-norm": lambda values: torch.linalg.vector_norm(values.mean(0)),
}


class NetworkStatistics:
    """A layer is a linear map or a convolution. Replayed rows are left out of every statistic."""

    def __init__(self, network: nn.Sequential, detector: Detector) -> None:
        self._detector = detector
        self._names = wanted_by(detector)
        self._network = network
        layers = [each for each in network.modules() if isinstance(each, nn.Linear | nn.Conv2d)]
        self._weights: list[Tensor] = [layer.weight for layer in layers]
        self._outputs: list[Tensor] | None = None
        if self._wants("feature"):
            for layer in layers:
                layer.register_forward_hook(self._keep)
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

    def before_backward(self, scores: Tensor, y: Tensor) -> Statistics:
        """All but the gradients. `scores` are those of the new rows."""
        assert self._outputs is not None
        found = from_scores(scores.detach().cpu().numpy(), y.cpu().numpy(), self._names)
        if any(name in FROM_INPUT for name in self._names):
            found |= from_input(self._input[: len(y)].detach().cpu().numpy(), self._names)
        self._by_layer(found, "feature", [output[: len(y)] for output in self._outputs])
        self._by_unit(found, "penultimate-feature", self._penultimate[: len(y)])
        if self._wants("fisher"):
            predicted_loss = nn.functional.cross_entropy(scores, scores.argmax(1))
            gradients = torch.autograd.grad(predicted_loss, self._weights, retain_graph=True)
            self._by_layer(found, "fisher", [gradient.square() for gradient in gradients])
            self._penultimate.grad = None
        self._outputs = None
        return found

    def add_gradients(self, found: Statistics, rows: int) -> None:
        """To be called when the new rows' loss, and no other, has been back-propagated."""
        self._by_layer(found, "gradient", [weight.grad for weight in self._weights])
        for kind, tensor in (("input", self._input), ("penultimate", self._penultimate)):
            if self._wants(f"{kind}-gradient"):
                assert tensor.grad is not None
                self._by_unit(found, f"{kind}-gradient", tensor.grad[:rows])

    def report(self, found: Statistics) -> None:
        """Lets go of the step's activations, and hands the detector its statistics."""
        del self._input, self._penultimate
        self._detector.update(found)

    def _wants(self, kind: str) -> bool:
        return any(name.startswith(kind) for name in self._names)

    def _keep(self, _layer: nn.Module, _inputs: Any, output: Tensor) -> None:
        if self._outputs is not None:
            self._outputs.append(output.detach())

    def _by_layer(self, found: Statistics, kind: str, layers: list[Any]) -> None:
        for reduction, reduce in _REDUCTIONS.items():
            name = f"{kind}-{reduction}"
            if name in self._names:
                found[name] = torch.stack([reduce(layer) for layer in layers]).cpu().numpy()

    def _by_unit(self, found: Statistics, kind: str, values: Tensor) -> None:
        values = values.detach()
        if f"{kind}-mean" in self._names:
            axes = [0, *range(2, values.ndim)]  # a map keeps its channels
            found[f"{kind}-mean"] = values.mean(axes).cpu().numpy()
        if kind in self._names:
            first = values[torch.arange(UNREDUCED_ROWS) % len(values)]  # a short batch repeats
            found[kind] = first.flatten().cpu().numpy()
