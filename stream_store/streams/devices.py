"""Hands batches over as torch tensors, for those who ask for a device."""

from collections.abc import Callable
from typing import Any

from stream_store.errors import StreamStoreError, first_line, require_pipeline

Pair = tuple[Any, Any]  # numpy arrays, or tensors on the chosen device


def mover(device: Any) -> Callable[[Pair], Pair]:
    if device is None:
        return lambda pair: pair
    require_pipeline("torch")
    import torch

    try:
        target = torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        raise StreamStoreError(f"cannot use device {device!r}: {first_line(error)}") from None
    return lambda pair: (torch.from_numpy(pair[0]).to(target), torch.from_numpy(pair[1]).to(target))
