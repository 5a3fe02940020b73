"""The device and precision of a model, and the copies to and from that device.

On CUDA, `precision: auto` runs the self-check in both float32 and float16. It chooses float16 if
the two differ by at most 1%, and otherwise says that it keeps float32. If a later row overflows in
float16, the build stops and names it. On other devices, `auto` means float32, because many CPUs are
several times slower in half precision. float32 is never computed as TF32, whatever torch's settings
are. The manifest records the device, the precision and `compile`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch

from stream_store._util.errors import StreamStoreError
from stream_store.prepare.encoders.models.onednn import Matmul, choose_matmul
from stream_store.store.reader import Features


def available_devices(name: str) -> list[str]:
    """Returns the devices that a name stands for.

    `auto` prefers CUDA, then MPS, then the CPU. `cuda` stands for every GPU.
    """
    if name == "auto" and torch.cuda.is_available():
        name = "cuda"
    elif name == "auto":
        name = "mps" if torch.backends.mps.is_available() else "cpu"
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if name == "cuda" and gpus:
        return gpus
    if name == "cpu" or name in gpus or (name == "mps" and torch.backends.mps.is_available()):
        return [name]
    raise StreamStoreError(f"this machine has no device {name!r}. Use 'auto' or 'cpu'.")


@dataclass(frozen=True)
class Compute:
    """Where a model runs, and in what precision."""

    device: torch.device
    precision: str
    compiled: bool = False
    matmul: Matmul = "blas"  # The library that computes float32 products on the CPU.

    @classmethod
    def choose(cls, device: str, precision: str | None, compiled: bool = False) -> Self:
        """Resolves a device's name. The precision `auto` is float32 until a self-check has run."""
        precision = "float32" if precision in (None, "auto") else precision
        torch_device = torch.device(available_devices(device)[0])
        if torch_device.type == "cpu" and precision == "float32" and not compiled:
            return cls(torch_device, precision, matmul=choose_matmul())
        return cls(torch_device, str(precision), compiled)

    @property
    def dtype(self) -> torch.dtype:
        """The precision as a torch dtype."""
        return getattr(torch, self.precision)

    def autocast(self) -> torch.autocast:
        """Returns a context in which only the matrix products use half precision.

        The rest needs float32, because GPT-2's sums reach thousands beside values of 0.1.
        """
        return torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32)

    def stack(self, arrays: Sequence[Any]) -> torch.Tensor:
        """Stacks arrays of one shape on the host, straight into pinned memory for a GPU."""
        if self.device.type != "cuda":
            return torch.from_numpy(np.stack(arrays))
        dtype = getattr(torch, arrays[0].dtype.name)
        batch = torch.empty((len(arrays), *arrays[0].shape), dtype=dtype, pin_memory=True)
        np.stack(arrays, out=batch.numpy())
        return batch

    def upload(self, values: Any) -> torch.Tensor:
        """Copies an array or tensor to the device, without waiting for a GPU."""
        tensor = torch.as_tensor(values)
        if self.device.type == "cuda":
            return tensor.pin_memory().to(self.device, non_blocking=True)
        return tensor.to(self.device)

    def download(self, tensor: torch.Tensor) -> Callable[[], Features]:
        """Starts copying a tensor to the host, and returns a function that waits for the array."""
        if self.device.type != "cuda":
            return tensor.cpu().numpy
        on_host = torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=True)
        on_host.copy_(tensor, non_blocking=True)
        copied = torch.cuda.Event(blocking=True)  # The waiting thread then sleeps.
        copied.record(torch.cuda.current_stream(self.device))

        def wait() -> Features:
            copied.synchronize()
            return on_host.numpy()

        return wait
