"""Computes float32 matrix products on the CPU with oneDNN, on machines where that is faster.

torch gives these products to its BLAS library. On x86 that is MKL, which does not use AVX-512 on
AMD processors. oneDNN, which is also part of torch, does. The results differ only by rounding.

A timing of about 0.1 s chooses oneDNN if it is at least 1.25 times as fast, and the manifest then
records `matmul: onednn`. To get the same bytes from every build on a machine, set
`STREAM_STORE_MATMUL` to `blas` or `onednn`.
"""

import functools
import os
import time
from collections.abc import Callable
from typing import Any, Literal

import torch
from torch.overrides import TorchFunctionMode

from stream_store._util.errors import StreamStoreError, unknown_choice

Matmul = Literal["blas", "onednn"]
MATMUL_VARIABLE = "STREAM_STORE_MATMUL"
# oneDNN must win clearly, so that noise in the timing does not change the choice between runs.
MIN_SPEEDUP = 1.25
_TIMED_ROWS = 512
_TIMED_WIDTH = 768
_TIMED_REPEATS = 7


class OneDnnProducts(TorchFunctionMode):
    """Within this context, the calling thread's linear layers are computed by oneDNN."""

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if not kwargs:
            if func is torch.nn.functional.linear and _is_supported(*args):
                return _linear(*args)
            # GPT-2 stores its weights transposed, and calls addmm.
            if func is torch.addmm and _is_supported(args[1], args[2].T, args[0]):
                return _linear(args[1], args[2].T, args[0])
        return func(*args, **(kwargs or {}))


def choose_matmul() -> Matmul:
    """Returns the library that the environment variable names, or else the faster one."""
    chosen = os.environ.get(MATMUL_VARIABLE, "").lower() or "auto"
    if chosen not in ("auto", "blas", "onednn"):
        raise StreamStoreError(
            f"{MATMUL_VARIABLE}: {unknown_choice('library', chosen, ['auto', 'blas', 'onednn'])}"
        )
    available = torch.backends.mkldnn.is_available()
    if chosen == "onednn" and not available:
        raise StreamStoreError(f"{MATMUL_VARIABLE} is onednn, but this build of torch lacks it.")
    if chosen == "auto":
        return "onednn" if available and speedup() >= MIN_SPEEDUP else "blas"
    return "onednn" if chosen == "onednn" else "blas"


@functools.cache
def speedup() -> float:
    """Returns how many times faster oneDNN is for one linear layer. It takes about 0.1 s."""
    inputs = torch.ones(_TIMED_ROWS, _TIMED_WIDTH, dtype=torch.float32, device="cpu")
    weight = inputs.new_ones(_TIMED_WIDTH, _TIMED_WIDTH)

    def seconds(linear: Callable[..., torch.Tensor]) -> float:
        start = time.perf_counter()
        linear(inputs, weight)
        return time.perf_counter() - start

    pairs = [(seconds(torch.nn.functional.linear), seconds(_linear)) for _ in range(_TIMED_REPEATS)]
    return min(blas for blas, _ in pairs) / min(onednn for _, onednn in pairs)


def _is_supported(inputs: torch.Tensor, weight: torch.Tensor, bias: Any = None) -> bool:
    return (
        inputs.dtype == weight.dtype == torch.float32
        and inputs.ndim >= 2
        and inputs.numel() > 0
        and weight.ndim == 2
        and (bias is None or bias.shape == weight.shape[:1])
    )


def _linear(inputs: torch.Tensor, weight: torch.Tensor, bias: Any = None) -> torch.Tensor:
    bias = None if bias is None else bias.contiguous()
    # The last three arguments say that no activation function is fused with the product.
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")  # noqa: SLF001
