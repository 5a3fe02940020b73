"""CPU cores and torch devices. Nothing here imports torch unless it is given a device."""

import os
import sys
from typing import Any

from stream_store._util.errors import StreamStoreError, first_line, require_torch

DEVICE_SHARE = 0.5  # One split may use this share of the free memory. The model needs the rest.


def usable_cores() -> int:
    """Returns the number of cores that this process may run on."""
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1


def resolve_device(device: Any) -> Any:
    """Returns the `torch.device` for a name, after checking that it works. None stays None."""
    if device is None:
        return None
    require_torch()
    import torch

    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        raise StreamStoreError(f"cannot use device {device!r}: {first_line(error)}") from None


def to_device(values: Any, device: Any) -> Any:
    """Converts a numpy array to a tensor on the device. Without a device, it stays an array."""
    if device is None:
        return values
    import torch

    return torch.from_numpy(values).to(device)


def is_tensor(values: Any) -> bool:
    """Returns whether the value is a torch tensor. The check does not import torch."""
    tensor_type = getattr(sys.modules.get("torch"), "Tensor", None)
    return tensor_type is not None and isinstance(values, tensor_type)


def to_host(values: Any) -> Any:
    """Converts a tensor on any device to a numpy array. Other values are returned unchanged."""
    if not is_tensor(values):
        return values
    if values.dtype == sys.modules["torch"].bfloat16:  # numpy has no such type.
        values = values.float()
    return values.numpy(force=True)


def available_bytes(device: Any) -> float:
    """Returns how many bytes of features may be kept on a device."""
    import torch

    if device.type == "cuda":
        return DEVICE_SHARE * torch.cuda.mem_get_info(device)[0]
    if device.type == "mps":
        free = torch.mps.recommended_max_memory() - torch.mps.driver_allocated_memory()
        return DEVICE_SHARE * free
    return 0  # On the CPU, tensors share the memory of the mapped files, so no copy is needed.
