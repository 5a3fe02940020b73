"""Sets torch's global switches while an encoder runs, and restores them afterwards."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import torch

from stream_store._util.errors import causes
from stream_store.prepare.encoders.interface import DeviceFull
from stream_store.prepare.encoders.models.compute import Compute
from stream_store.prepare.encoders.models.onednn import OneDnnProducts

# What a plain RuntimeError says when memory runs out.
_OUT_OF_MEMORY_MESSAGES = (
    "out of memory",  # CUDA and MPS
    "Invalid buffer size",  # MPS
    "can't allocate memory",  # the CPU
    "ALLOC_FAILED",  # cuBLAS and cuDNN 8
    "ALLOCATION_FAILED",  # cuDNN 9
)
_RECOMPILATIONS_PER_COPY = 8  # This is torch's default for all copies of a function together.
_COMPILE_LOCK = threading.Lock()


def is_out_of_memory(error: BaseException) -> bool:
    """Returns whether an error from torch means that a device's memory is full."""
    return isinstance(error, torch.OutOfMemoryError) or (
        isinstance(error, RuntimeError)
        and any(message in str(error) for message in _OUT_OF_MEMORY_MESSAGES)
    )


@contextmanager
def report_full_device(compute: Compute) -> Iterator[None]:
    """Turns running out of memory while a model is loaded into a `DeviceFull` error."""
    try:
        yield
    except Exception as error:
        if not any(map(is_out_of_memory, causes(error))):
            raise
        raise DeviceFull(
            f"{compute.device} has too little free memory to load the model. Free some, or use "
            "another device."
        ) from None


@contextmanager
def inference(compute: Compute, varied_shapes: bool) -> Iterator[None]:
    """Sets up the calling thread to run a frozen model on its device.

    Args:
        compute: The model's device and precision.
        varied_shapes: Whether the sequence length changes from batch to batch.
    """
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode())
        stack.enter_context(_FULL_FLOAT32.hold())
        if compute.device.type == "cuda":
            stack.enter_context(torch.cuda.device(compute.device))
            if varied_shapes:
                stack.enter_context(_NO_CUDNN_ATTENTION.hold())
        if compute.matmul == "onednn":
            stack.enter_context(OneDnnProducts())
        yield


@contextmanager
def compile_lock(compute: Compute) -> Iterator[None]:
    """Holds the compilation lock during one call of a model, if the model is compiled.

    Dynamo is not thread-safe, and any call may compile the model again. A GPU's work is only queued
    under the lock, so several GPUs still compute at the same time.
    """
    if not compute.compiled:
        yield
        return
    limit = _RECOMPILATIONS_PER_COPY * max(torch.cuda.device_count(), 1)
    with _COMPILE_LOCK, torch._dynamo.config.patch(cache_size_limit=limit):  # noqa: SLF001
        yield


class _SharedSetting:
    """A change to the whole process, which lasts while at least one thread holds it."""

    def __init__(self, change: Callable[[], AbstractContextManager[None]]) -> None:
        self._change = change
        self._lock = threading.Lock()
        self._holders = 0
        self._undo = ExitStack()

    @contextmanager
    def hold(self) -> Iterator[None]:
        with self._lock:
            if not self._holders:
                self._undo.enter_context(self._change())
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    self._undo.close()


@contextmanager
def _full_float32() -> Iterator[None]:
    """Stops torch from computing float32 products and convolutions in TF32 or bfloat16.

    Since version 2.9, torch has a switch for each operation beside its two older switches. It
    refuses to read the older ones while they disagree with the newer ones, so all are set.
    """
    backends: Any = torch.backends  # Its type stubs lack the newer switches.
    cuda, cudnn, mkldnn = backends.cuda, backends.cudnn, backends.mkldnn
    switches = []
    if hasattr(backends, "fp32_precision"):
        switches = [cudnn.conv, cudnn.rnn, cuda.matmul, mkldnn.matmul, mkldnn.conv, mkldnn.rnn]
    saved = [switch.fp32_precision for switch in switches]
    cudnn_allowed_tf32 = saved[0] == "tf32" if saved else cudnn.allow_tf32
    cudnn.allow_tf32 = False
    for switch in switches:
        switch.fp32_precision = "ieee"
    matmul_precision = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("highest")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(matmul_precision)
        cudnn.allow_tf32 = cudnn_allowed_tf32
        for switch, value in zip(switches, saved, strict=True):
            switch.fp32_precision = value


@contextmanager
def _no_cudnn_attention() -> Iterator[None]:
    """Turns off cuDNN's attention, which spends far longer planning a new shape than running it."""
    enabled = torch.backends.cuda.cudnn_sdp_enabled()
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        torch.backends.cuda.enable_cudnn_sdp(enabled)


_FULL_FLOAT32 = _SharedSetting(_full_float32)
_NO_CUDNN_ATTENTION = _SharedSetting(_no_cudnn_attention)
