"""Converts the state of networks, optimisers and generators to numpy arrays, and back."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from stream_store.learners.state import State


def as_array(tensor: Tensor) -> NDArray[Any]:
    """Returns a tensor's values, from any device."""
    return tensor.detach().cpu().numpy()


@torch.no_grad()
def copy_into(target: Tensor, values: NDArray[Any]) -> None:
    """Copies an array into a tensor. If the tensor has rows for more classes, those are kept."""
    (target[: len(values)] if values.ndim else target).copy_(torch.tensor(values))


def set_generator_state(generator: torch.Generator, state: NDArray[np.uint8]) -> None:
    """Restores a generator from the array of its `get_state`."""
    generator.set_state(torch.tensor(state))


def network_state(network: nn.Module) -> State:
    """Returns a network's weights and buffers by name."""
    return {name: as_array(values) for name, values in network.state_dict().items()}


def load_network_state(network: nn.Module, state: Mapping[str, Any]) -> None:
    """Restores a network's weights and buffers. The network may have outputs for more classes."""
    for name, values in network.state_dict().items():
        copy_into(values, state[name])


def adam_state(optimiser: torch.optim.Optimizer) -> State:
    """Returns Adam's step count and moments for each weight that has taken a step."""
    return {
        str(index): {name: as_array(values) for name, values in moments.items()}
        for index, moments in optimiser.state_dict()["state"].items()
    }


def load_adam_state(optimiser: torch.optim.Optimizer, state: Mapping[str, Any]) -> None:
    """Restores Adam's state. The moments of any further classes start at zero."""
    weights, restored = optimiser.param_groups[0]["params"], {}
    for index, saved in state.items():
        moments = {"step": torch.tensor(saved["step"])}
        for name in ("exp_avg", "exp_avg_sq"):
            moments[name] = torch.zeros_like(weights[int(index)])
            copy_into(moments[name], saved[name])
        restored[int(index)] = moments
    optimiser.load_state_dict(optimiser.state_dict() | {"state": restored})
