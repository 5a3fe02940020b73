"""Runs a model in batches on a device. CUDA differs from the CPU only in this file."""

import threading
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch

from stream_store._util.errors import StreamStoreError
from stream_store._util.progress import note
from stream_store.store.reader import Features

# Dynamo is not thread-safe, and any call of a compiled model may compile it again. A GPU's work is
# only queued under this lock, so several still compute at once.
_COMPILING = threading.Lock()
# What a plain RuntimeError says when memory runs out: on MPS (two ways), on the CPU, in cuBLAS.
_NO_MEMORY = ("out of memory", "Invalid buffer size", "can't allocate memory", "ALLOC_FAILED")


def available_devices(name: str) -> list[str]:
    """`auto` is CUDA, then MPS, then the CPU. `cuda` is every GPU."""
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

    @classmethod
    def choose(
        cls,
        device: str,
        precision: str | None,
        tolerates_half: bool = False,
        compiled: bool = False,
    ) -> Self:
        """Resolves `auto`: float16 only on CUDA, and only for a model that tolerates it."""
        chosen = torch.device(available_devices(device)[0])
        if chosen.type == "cuda":
            torch.backends.cudnn.allow_tf32 = False  # float32 must mean float32
        if precision in (None, "auto"):
            precision = "float16" if tolerates_half and chosen.type == "cuda" else "float32"
        return cls(chosen, str(precision), compiled)

    @property
    def dtype(self) -> torch.dtype:
        """The precision as torch names it."""
        return getattr(torch, self.precision)

    def autocast(self) -> torch.autocast:
        """Halves only the matrix products: GPT-2's sums reach thousands beside values of 0.1."""
        return torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32)

    def upload(self, values: Any) -> torch.Tensor:
        """Pinned memory lets the copy be queued while the GPU is still on the batch before."""
        tensor = torch.as_tensor(values)
        if self.device.type == "cuda":
            return tensor.pin_memory().to(self.device, non_blocking=True)
        return tensor.to(self.device)


class BatchedEncoder:
    """Batches inputs of like size under a budget, which it halves whenever memory runs out."""

    notes: Sequence[str] = ()

    def __init__(self, compute: Compute, cpu_budget: int, gpu_budget: int, **metadata: Any) -> None:
        self.compute = compute
        self._budget = cpu_budget if compute.device.type == "cpu" else gpu_budget
        self._forward = torch.compile(self.forward) if compute.compiled else self.forward
        self.metadata = metadata | {
            "device": compute.device.type,
            "precision": compute.precision,
            "compiled": compute.compiled,
            "torch": torch.__version__.partition("+")[0],
        }

    def prepare(self, items: Sequence[Any]) -> Sequence[Any]:
        """Turns items into small inputs, on the host."""
        raise NotImplementedError

    def size(self, prepared: Any) -> int:
        """How much of the budget one input takes."""
        return 1

    def collate(self, inputs: list[Any]) -> tuple[Any, ...]:
        """A batch's inputs as the arrays that `forward` takes."""
        return (np.stack(inputs),)

    def forward(self, *tensors: Any) -> torch.Tensor:
        """A batch's features."""
        raise NotImplementedError

    def encode(self, inputs: Sequence[Any], advance: Callable[[int], object] = int) -> Features:
        """Features in the inputs' order. It tells `advance` of each batch's rows."""
        sizes = np.array([self.size(each) for each in inputs])
        order = np.argsort(-sizes, kind="stable")  # a batch is padded to its first input's size
        device, outputs, done = self.compute.device, [], 0
        current = torch.cuda.device(device) if device.type == "cuda" else nullcontext()
        with current, torch.inference_mode():
            while done < len(order):
                rows = order[done : done + max(self._budget // sizes[order[done]], 1)]
                try:
                    with _COMPILING if self.compute.compiled else nullcontext():
                        outputs.append(self.run([inputs[row] for row in rows]))
                except RuntimeError as error:
                    if not _is_out_of_memory(error):
                        raise
                    self._halve(len(rows), int(sizes[rows[0]]))
                    continue
                done += len(rows)
                advance(len(rows))
            # The only point at which the host waits for the device.
            features = (torch.cat(outputs) if len(outputs) > 1 else outputs[0]).cpu().numpy()
        return features if sizes.min() == sizes.max() else features[order.argsort()]

    def run(self, inputs: list[Any]) -> torch.Tensor:
        """One batch's features, in float32 and on the device."""
        tensors = map(self.compute.upload, self.collate(inputs))
        # A copy, since a slice would keep the whole hidden state alive.
        return self._forward(*tensors).float().contiguous()

    def _halve(self, rows: int, size: int) -> None:
        if rows == 1:
            raise StreamStoreError(
                f"{self.compute.device} has too little free memory for even one row. "
                "Free some, or use another device."
            ) from None
        self._budget = rows // 2 * size
        note(f"{self.compute.device} ran out of memory; going on with batches of half the size")


def _is_out_of_memory(error: RuntimeError) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or any(s in str(error) for s in _NO_MEMORY)
