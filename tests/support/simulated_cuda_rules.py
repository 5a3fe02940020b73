"""CUDA's rules about devices, applied to tensors that are really on the CPU.

A tensor is on a simulated GPU if its storage is marked with that GPU's index. Views share their
storage, and so they share the mark. Tests use this module through `simulated_cuda`.
"""

from contextlib import contextmanager

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

# These functions need values from the GPU, either as their result or to know its shape.
READS_VALUES = {
    *("item", "tolist", "__bool__", "__int__", "__float__", "__index__", "__contains__"),
    *("__repr__", "__format__", "is_nonzero", "equal", "allclose", "nonzero", "argwhere"),
    *("masked_select", "unique", "unique_consecutive", "bincount"),
}
# These functions read only the shape or the type of their second tensor.
ACCEPTS_ANY_DEVICE = {
    *("expand_as", "view_as", "reshape_as", "is_same_size", "result_type", "__set__"),
    "_has_compatible_shallow_copy_type",
}
# CUDA's autocast runs these functions in float32. The CPU's autocast does not.
FLOAT32_UNDER_AUTOCAST = {
    *("layer_norm", "group_norm", "softmax", "log_softmax", "softplus", "normalize", "norm"),
    *("sum", "cumsum", "prod", "exp", "log", "pow", "__pow__", "rsqrt", "cosine_similarity"),
}
COPIES_DATA = {"tensor", "as_tensor", "asarray"}
MIXED_DEVICES = "Expected all tensors to be on the same device, but {} was given {}."


class DeviceRules(TorchFunctionMode):
    """Intercepts one thread's calls of torch. It does nothing unless a simulation is installed."""

    simulation = None

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        name = getattr(function, "__name__", "")
        if self.simulation is None or function is torch.device or name == "_parse_to":
            return function(*args, **kwargs)
        if function is torch.autograd.grad:
            return _gradients(function, *args, **kwargs)
        if name in _METHODS and args and isinstance(args[0], torch.Tensor):
            return _METHODS[name](function, *args, **kwargs)
        if name == "__get__":
            return _attribute(function, *args)
        if name in ACCEPTS_ANY_DEVICE or name == "backward":
            return function(*args, **kwargs)
        if kwargs.get("device") is not None or kwargs.get("pin_memory"):
            return _create(function, name, args, kwargs)
        return _compute(function, name, args, kwargs)


def _gpu_of(tensor):
    """Returns the index of a tensor's simulated GPU, or None for a tensor on the host."""
    if tensor.layout != torch.strided:
        return None
    return getattr(tensor.untyped_storage(), "simulated_gpu", None)


def _gpu_named(device):
    if isinstance(device, int) or torch.device(device).type == "cuda":
        return DeviceRules.simulation.index_of(device)
    return None


def _tensors_in(value):
    if isinstance(value, torch.Tensor):
        return [value]
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in _tensors_in(item)]
    return []


def _place(result, gpu, inputs=()):
    """Puts the tensors of a result on a GPU, except for those that are views of the inputs."""
    if gpu is None:
        return result
    for tensor in _tensors_in(result):
        if tensor.layout != torch.strided or _gpu_of(tensor) is not None:
            continue
        storage = tensor.untyped_storage()
        if not any(storage is each.untyped_storage() for each in inputs):
            DeviceRules.simulation.allocate(storage, gpu)
            storage.simulated_gpu = gpu
    return result


def _wait(operation):
    DeviceRules.simulation.record_wait(operation)


def _common_gpu(name, tensors):
    """Returns the one GPU of a function's arguments. A scalar may be on the host."""
    gpus = [_gpu_of(tensor) for tensor in tensors]
    if all(gpu is None for gpu in gpus):
        return None
    writes_first = name.endswith("_") and not name.endswith("__")
    devices = {
        gpu
        for position, (gpu, tensor) in enumerate(zip(gpus, tensors, strict=True))
        if gpu is not None or tensor.dim() > 0 or (writes_first and position == 0)
    }
    if len(devices) > 1:
        names = sorted("cpu" if gpu is None else f"cuda:{gpu}" for gpu in devices)
        raise RuntimeError(MIXED_DEVICES.format(name, " and ".join(names)))
    return devices.pop()


def _check_generator(gpu, kwargs):
    if gpu is not None and kwargs.get("generator") is not None:
        raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")


def _compute(function, name, args, kwargs):
    """Runs an ordinary function, whose result is on the device of its arguments."""
    tensors = _tensors_in((args, kwargs))
    gpu = _common_gpu(name, tensors)
    if gpu is None:
        return function(*args, **kwargs)
    _check_generator(gpu, kwargs)
    if _reads_values(name, args, kwargs):
        _wait(name)
    if name in COPIES_DATA and not isinstance(args[0], torch.Tensor):
        _wait("download")  # A list of the GPU's scalars becomes a tensor on the host.
        return function(*args, **kwargs)
    autocast = torch.is_autocast_enabled("cuda")
    if not autocast and not torch.is_autocast_enabled("cpu"):
        return _place(function(*args, **kwargs), gpu, tensors)
    if autocast and name in FLOAT32_UNDER_AUTOCAST:
        args = [each.float() if _is_half(each) else each for each in args]
    with _cuda_autocast_on_the_cpu():
        return _place(function(*args, **kwargs), gpu, tensors)


def _reads_values(name, args, kwargs):
    if name == "where":
        return len(args) + len(kwargs) == 1
    if name == "repeat_interleave":
        repeats = kwargs.get("repeats", args[:2][-1])
        return isinstance(repeats, torch.Tensor) and kwargs.get("output_size") is None
    return name in READS_VALUES


def _is_half(value):
    return isinstance(value, torch.Tensor) and value.dtype in (torch.float16, torch.bfloat16)


@contextmanager
def _cuda_autocast_on_the_cpu():
    enabled, dtype = torch.is_autocast_enabled("cpu"), torch.get_autocast_dtype("cpu")
    torch.set_autocast_enabled("cpu", torch.is_autocast_enabled("cuda"))
    torch.set_autocast_dtype("cpu", torch.get_autocast_dtype("cuda"))
    try:
        yield
    finally:
        torch.set_autocast_enabled("cpu", enabled)
        torch.set_autocast_dtype("cpu", dtype)


def _create(function, name, args, kwargs):
    """Runs a function that is given the `device` of its result, or `pin_memory`."""
    gpu = None if kwargs.get("device") is None else _gpu_named(kwargs["device"])
    _check_generator(gpu, kwargs)
    pinned = kwargs.pop("pin_memory", False)
    if gpu is not None:
        kwargs["device"] = "cpu"
    result = function(*args, **kwargs)
    if name in COPIES_DATA and not result.is_meta:
        result = _move(result, gpu)
    else:
        result = _place(result, gpu, _tensors_in(args))
    return _pin_memory(None, result) if pinned else result


def _attribute(getter, owner):
    value = getter(owner)
    name = getattr(getter.__self__, "__name__", "")
    if name not in ("device", "is_cuda", "is_cpu", "grad") or (gpu := _gpu_of(owner)) is None:
        return value
    if name == "grad":
        return _place(value, gpu)
    return torch.device("cuda", gpu) if name == "device" else name == "is_cuda"


def _gradients(function, outputs, inputs, *args, **kwargs):
    """The backward pass is not intercepted, so its results are placed when they come out of it."""
    gradients = function(outputs, inputs, *args, **kwargs)
    for gradient, tensor in zip(gradients, inputs, strict=True):
        _place(gradient, _gpu_of(tensor))
    return gradients


def _register_hook(function, tensor, hook):
    gpu = _gpu_of(tensor)

    def hook_with_rules(gradient):
        _place(gradient, gpu)
        with DeviceRules():
            return hook(gradient)

    return function(tensor, hook_with_rules)


def _record_copy(source, gpu, non_blocking, destination=None):
    """A copy between the host and a GPU waits, unless it is non-blocking and uses pinned memory."""
    if (_gpu_of(source) is None) == (gpu is None) or source.numel() == 0:
        return
    host = destination if gpu is None else source
    # For a non-blocking download without a destination, torch allocates pinned memory itself.
    if not (non_blocking and (host is None or DeviceRules.simulation.is_pinned(host))):
        _wait("download" if gpu is None else "upload")


def _move(tensor, gpu, dtype=None, non_blocking=False, copy=False, **options):
    moves = _gpu_of(tensor) != gpu
    result = _place(tensor.to("cpu", dtype, copy=copy or moves, **options), gpu)
    _record_copy(tensor, gpu, non_blocking)
    return result


def _to(function, tensor, *args, copy=False, **kwargs):
    device, dtype, non_blocking, memory_format = torch._C._nn._parse_to(*args, **kwargs)
    if device is not None and device.type not in ("cpu", "cuda"):
        return function(tensor, *args, copy=copy, **kwargs)
    if device is None:
        return _place(function(tensor, *args, copy=copy, **kwargs), _gpu_of(tensor))
    like = args[0] if args and isinstance(args[0], torch.Tensor) else None
    gpu = _gpu_named(device) if like is None else _gpu_of(like)
    options = {"memory_format": memory_format} if memory_format else {}
    return _move(tensor, gpu, dtype, non_blocking, copy, **options)


def _cuda(function, tensor, device=None, non_blocking=False):
    return _move(tensor, DeviceRules.simulation.index_of(device), non_blocking=non_blocking)


def _type_as(function, tensor, other):
    return _to(torch.Tensor.to, tensor, other)


def _new_tensor(function, tensor, data, **kwargs):
    device = kwargs.pop("device", None)
    gpu = _gpu_of(tensor) if device is None else _gpu_named(device)
    return _move(function(tensor, data, **kwargs), gpu)


def _copy_into(function, destination, source, non_blocking=False):
    if isinstance(source, torch.Tensor):
        _record_copy(source, _gpu_of(destination), non_blocking, destination)
    return function(destination, source)


def _to_numpy(function, tensor, *args, **kwargs):
    gpu = _gpu_of(tensor)
    if gpu is not None and not kwargs.get("force"):
        raise TypeError(
            f"can't convert cuda:{gpu} device type tensor to numpy. Use Tensor.cpu() to copy the "
            "tensor to host memory first."
        )
    return function(tensor if gpu is None else _move(tensor, None), *args, **kwargs)


def _pin_memory(function, tensor):
    if _gpu_of(tensor) is not None:
        raise RuntimeError("cannot pin a CUDA tensor: only dense CPU tensors can be pinned")
    if not DeviceRules.simulation.is_pinned(tensor):
        tensor = tensor.clone()
        DeviceRules.simulation.pin(tensor.untyped_storage())
    return tensor


def _index(function, tensor, key, *value):
    """Runs `tensor[key]`, or `tensor[key] = value`. A GPU's tensor accepts the host's indices."""
    gpu = _gpu_of(tensor)
    parts = key if isinstance(key, tuple) else (key,)
    indices = [torch.as_tensor(p) for p in parts if isinstance(p, torch.Tensor | np.ndarray | list)]
    source = value[0] if value and isinstance(value[0], torch.Tensor) else None
    for index in indices:
        if _gpu_of(index) is None:
            if gpu is not None and index.dim() > 0:
                _wait("upload")
        elif index.dim() == 0:
            _wait("item")
        elif _gpu_of(index) != gpu:
            raise RuntimeError(
                "indices should be either on cpu or on the same device as the indexed tensor"
            )
        elif index.dtype == torch.bool and not (value and source is None and len(indices) == 1):
            _wait("mask")  # Setting a mask's elements to one number needs no count of them.
    if source is not None and any(index.dim() > 0 for index in indices):
        _common_gpu("index_put_", [tensor, source])
    elif source is not None:
        _record_copy(source, gpu, non_blocking=False)
    return _place(function(tensor, key, *value), gpu)


_METHODS = {
    "to": _to,
    "cuda": _cuda,
    "cpu": lambda function, tensor: _move(tensor, None),
    "type_as": _type_as,
    "new_tensor": _new_tensor,
    "copy_": _copy_into,
    "numpy": _to_numpy,
    "__array__": _to_numpy,
    "pin_memory": _pin_memory,
    "is_pinned": lambda function, tensor: DeviceRules.simulation.is_pinned(tensor),
    "get_device": lambda function, tensor: -1 if _gpu_of(tensor) is None else _gpu_of(tensor),
    "record_stream": lambda function, tensor, stream: None,
    "register_hook": _register_hook,
    "__deepcopy__": lambda function, tensor, memo: _place(function(tensor, memo), _gpu_of(tensor)),
    "__getitem__": _index,
    "__setitem__": _index,
}
