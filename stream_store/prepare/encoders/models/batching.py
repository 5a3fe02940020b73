"""Runs a torch model on batches of prepared inputs.

Texts and clips are batched by length. On a GPU, a batch of texts has at most 8,192 tokens. cuDNN's
attention is turned off for texts and clips, because it makes a new plan for each length. Images for
`vit` and timm's models are copied as bytes through pinned memory, and are normalised on the device.
ViT's last block computes only the first token.

The host waits for the device once for each group of up to 4,096 rows, after it has queued the next
group. This is tested for ViT, GPT-2, BERT and wav2vec 2.0. Other models may wait in their own code.

On CUDA and MPS, the batch is halved whenever memory runs out. A GPU with no room for the model is
left out, with a warning. One process drives all GPUs, and with `compile` they take turns to queue
their work. If that process becomes the limit, `engine: ray` gives each GPU its own.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch

from stream_store._util.messages import logger
from stream_store.prepare.encoders.interface import Advance, DeviceFull, Encoder
from stream_store.prepare.encoders.models import backends
from stream_store.prepare.encoders.models.compute import Compute
from stream_store.store.reader import Features

# The host waits for a GPU once for each group of this many rows, which an H100 encodes in 0.4 s.
GPU_GROUP_ROWS = 4096
CPU_SORTED_ROWS = 1024  # Among this many texts, enough have similar lengths to fill batches.


class BatchedEncoder(Encoder):
    """Batches inputs of similar size under a budget, which it halves whenever memory runs out.

    A subclass sets `prepare` and defines `forward`. Nothing in `collate`, `forward` or `run` should
    wait for the device, or a GPU is idle while the next batch is put together.

    Attributes:
        sorted_batches: How many batches' worth of inputs are read ahead and sorted by size, so
            that batches need little padding. They must all fit in memory.
        varied_shapes: Whether the sequence length changes from batch to batch.
    """

    sorted_batches: float = 1
    varied_shapes = False

    def __init__(self, compute: Compute, cpu_budget: int, gpu_budget: int, **metadata: Any) -> None:
        """Sets the budget, which is a batch's largest total `size`, and records `metadata`."""
        self.compute = compute
        self._budget = cpu_budget if compute.device.type == "cpu" else gpu_budget
        if compute.device.type != "cpu":
            self.group_rows = GPU_GROUP_ROWS
        elif self.varied_shapes:
            self.group_rows = CPU_SORTED_ROWS
        self._forward = torch.compile(self.forward) if compute.compiled else self.forward
        self.metadata = metadata | {
            "device": compute.device.type,
            "precision": compute.precision,
            "compiled": compute.compiled,
            "torch": torch.__version__.partition("+")[0],
        }
        if compute.matmul != "blas":
            self.metadata["matmul"] = compute.matmul

    def size(self, prepared: Any) -> int:
        """Returns how much of the budget one input takes."""
        return 1

    def collate(self, inputs: list[Any]) -> tuple[Any, ...]:
        """Turns a batch's inputs into the host arrays or tensors that `forward` takes."""
        return (self.compute.stack(inputs),)

    def forward(self, *tensors: Any) -> torch.Tensor:
        """Returns a batch's features, given what `collate` returned, now on the device."""
        raise NotImplementedError

    def run(self, inputs: list[Any]) -> torch.Tensor:
        """Returns one batch's features, in float32 and on the device."""
        tensors = map(self.compute.upload, self.collate(inputs))
        # This makes a copy, because a slice would keep the whole hidden state in memory.
        return self._forward(*tensors).float().contiguous()

    def encode(self, inputs: Iterable[Any], advance: Advance = int) -> Features:
        return self.submit(inputs, advance)()

    def submit(self, inputs: Iterable[Any], advance: Advance = int) -> Callable[[], Features]:
        outputs: list[torch.Tensor] = []
        positions: list[int] = []  # The position in `inputs` of each row of the outputs.
        with backends.inference(self.compute, self.varied_shapes):
            for window, sizes in self._windows(inputs):
                order = np.argsort(-sizes, kind="stable")
                outputs += self._run_sorted([window[row] for row in order], sizes[order], advance)
                positions += (order + len(positions)).tolist()
            wait = self.compute.download(torch.cat(outputs))
        if positions == sorted(positions):
            return wait
        return lambda: wait()[np.argsort(positions)]

    def _windows(self, inputs: Iterable[Any]) -> Iterator[tuple[list[Any], Any]]:
        """Yields the groups of inputs that are sorted together, each with its inputs' sizes."""
        window, sizes, total = [], [], 0
        for prepared in inputs:
            window.append(prepared)
            sizes.append(self.size(prepared))
            total += sizes[-1]
            if total >= self._budget * self.sorted_batches:
                yield window, np.array(sizes)
                window, sizes, total = [], [], 0
        if window:
            yield window, np.array(sizes)

    def _run_sorted(self, inputs: list[Any], sizes: Any, advance: Advance) -> list[torch.Tensor]:
        """Runs inputs that are sorted from the largest. A batch is padded to its first input."""
        outputs, start = [], 0
        while start < len(inputs):
            size = int(sizes[start])
            batch = inputs[start : start + max(self._budget // size, 1)]
            try:
                with backends.compile_lock(self.compute):
                    outputs.append(self.run(batch))
            except RuntimeError as error:
                if not backends.is_out_of_memory(error):
                    raise
                self._halve_budget(len(batch), size)
                continue
            start += len(batch)
            advance(len(batch))
        return outputs

    def _halve_budget(self, rows: int, size: int) -> None:
        if rows == 1:
            raise DeviceFull(
                f"{self.compute.device} has too little free memory for even one row. "
                "Free some, or use another device."
            ) from None
        self._budget = rows // 2 * size
        logger.info(f"{self.compute.device} ran out of memory, so batches are now half as large.")
