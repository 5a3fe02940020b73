"""Simulated CUDA GPUs, so that the code for a GPU is tested on a machine that has none.

The arithmetic is real, and runs on the CPU. Each tensor remembers its simulated GPU, and
`simulated_cuda_rules` applies CUDA's rules about devices to every call of torch. CONTRIBUTING.md
lists what a simulation cannot show.

A test that is marked `gpu` runs on a real GPU if there is one, and otherwise on the simulation.
A test that takes the `simulated_cuda` fixture always runs on the simulation, and can control it:

    def test_something(simulated_cuda):
        simulated_cuda.gpu_count = 3             # The default is one GPU.
        simulated_cuda.set_free_memory(1, 0)     # cuda:1 is full.
        simulated_cuda.waits.clear()             # Loading a model waits for each weight.
        ...
        assert len(simulated_cuda.waits) == 1    # Each has an `operation` and a `location`.
        assert simulated_cuda.memory_used(2) > 0

The simulation covers this thread and the threads that start while it is installed. It does not
cover other processes. `torch.compile` returns its argument unchanged.
"""

import sys
import threading
import time
import weakref
from contextlib import ExitStack, nullcontext
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock

import torch
import torch._dynamo  # It keeps references to parts of torch.cuda, which must be the real ones.
from simulated_cuda_rules import DeviceRules

TOTAL_MEMORY = 80 << 30  # The size of each GPU, in bytes.


class Wait(NamedTuple):
    """A point at which the host would wait until a real GPU had finished its queued work.

    Attributes:
        operation: "upload", "download", "synchronize", "mask", or a torch function such as "item".
        location: The file and line of the nearest caller outside torch.
    """

    operation: str
    location: str


class SimulatedCuda:
    """A context manager that installs simulated GPUs in torch, and removes them on exit.

    Attributes:
        gpu_count: The number of GPUs. A test may change it.
        waits: Every `Wait` so far, from all threads. A test may clear the list.
    """

    def __init__(self, gpu_count=1):
        self.gpu_count = gpu_count
        self.waits = []
        self._used = {}
        self._limits = {}
        self._pinned = {}
        self._lock = threading.RLock()  # The garbage collector may free a tensor inside the lock.
        self._thread = threading.local()

    def memory_used(self, device=None):
        """Returns the bytes that live tensors take on a GPU, given by its index or its name."""
        return self._used.get(self.index_of(device), 0)

    def set_free_memory(self, device, size):
        """Leaves `size` bytes free on a GPU. Asking for more raises `torch.OutOfMemoryError`."""
        self._limits[self.index_of(device)] = self.memory_used(device) + size

    def __enter__(self):
        if DeviceRules.simulation is not None:
            raise RuntimeError("A CUDA simulation is already installed.")
        with ExitStack() as stack:
            _forget_cached_devices()
            stack.callback(_forget_cached_devices)
            for owner, name, replacement in self._replacements():
                if hasattr(owner, name):  # Older versions of torch lack some of them.
                    stack.enter_context(mock.patch.object(owner, name, replacement))
            stack.enter_context(mock.patch.object(DeviceRules, "simulation", self))
            stack.enter_context(DeviceRules())
            self._uninstall = stack.pop_all()
        return self

    def __exit__(self, *exception):
        self._uninstall.close()

    # The methods from here to `record_wait` are for DeviceRules.

    def index_of(self, device):
        """Returns the index of a GPU. None and "cuda" mean this thread's current GPU."""
        if device is not None and not isinstance(device, int):
            device = torch.device(device)
            if device.type != "cuda":
                raise ValueError(f"Expected a cuda device, but got: {device}")
            device = device.index
        index = getattr(self._thread, "current", 0) if device is None else device
        if not 0 <= index < self.gpu_count:
            raise RuntimeError("CUDA error: invalid device ordinal")
        return index

    def allocate(self, storage, index):
        """Counts a storage against the memory of a GPU for as long as the storage lives."""
        size = storage.nbytes()
        with self._lock:
            if size > self._free_memory(index):
                raise torch.OutOfMemoryError(
                    f"CUDA out of memory. Tried to allocate {size} bytes. GPU {index} has "
                    f"{self._free_memory(index)} bytes free."
                )
            self._add_used(index, size)
        weakref.finalize(storage, self._add_used, index, -size)

    def pin(self, storage):
        """Records the addresses of a storage as pinned for as long as the storage lives."""
        start = storage.data_ptr()
        self._pinned[start] = start + storage.nbytes()
        weakref.finalize(storage, self._pinned.pop, start, None)

    def is_pinned(self, tensor):
        """Looks the address up, as CUDA does, so a round trip through numpy stays pinned."""
        address = tensor.data_ptr()
        return any(start <= address < stop for start, stop in self._pinned.copy().items())

    def record_wait(self, operation):
        """Adds a `Wait` to `waits`."""
        frame = sys._getframe()
        while frame.f_back and _is_internal(frame):
            frame = frame.f_back
        self.waits.append(Wait(operation, f"{frame.f_code.co_filename}:{frame.f_lineno}"))

    def _add_used(self, index, size):
        with self._lock:
            self._used[index] = self._used.get(index, 0) + size

    def _free_memory(self, device=None):
        limit = self._limits.get(self.index_of(device), TOTAL_MEMORY)
        return max(limit - self.memory_used(device), 0)

    def _set_memory_fraction(self, fraction, device=None):
        self._limits[self.index_of(device)] = int(fraction * TOTAL_MEMORY)

    def _set_device(self, device):
        self._thread.current = self.index_of(device)

    def _properties(self, device=None):
        self.index_of(device)
        return SimpleNamespace(name="Simulated GPU", major=9, minor=0, total_memory=TOTAL_MEMORY)

    def _replacements(self):
        """Yields the owner, name and replacement of everything that the simulation patches."""
        cuda = {
            "is_available": lambda: self.gpu_count > 0,
            "device_count": lambda: self.gpu_count,
            "current_device": lambda: self.index_of(None),
            "set_device": self._set_device,
            "device": _CurrentDevice,
            "get_device_properties": self._properties,
            "get_device_name": lambda device=None: self._properties(device).name,
            "get_device_capability": lambda device=None: (9, 0),
            "is_bf16_supported": lambda including_emulation=True: True,
            "is_current_stream_capturing": lambda: False,
            "mem_get_info": lambda device=None: (self._free_memory(device), TOTAL_MEMORY),
            "memory_allocated": self.memory_used,
            "memory_reserved": self.memory_used,
            "set_per_process_memory_fraction": self._set_memory_fraction,
            "empty_cache": lambda: None,
            "get_rng_state": lambda device=None: torch.zeros(1, dtype=torch.uint8),
            "set_rng_state": lambda state, device=None: None,
            "synchronize": lambda device=None: self.record_wait("synchronize"),
            "Event": _Event,
            "Stream": _Stream,
            "current_stream": _Stream,
            "stream": nullcontext,
        }
        for name, replacement in cuda.items():
            yield torch.cuda, name, replacement
        # These would ask the real driver.
        yield torch.accelerator, "is_available", lambda: False
        yield torch.optim.Optimizer, "_accelerator_graph_capture_health_check", lambda _: None
        yield torch, "compile", _without_compiling
        yield threading.Thread, "start", _with_device_rules(threading.Thread.start)


class _CurrentDevice:
    """Replaces `torch.cuda.device`."""

    def __init__(self, device):
        self._index = DeviceRules.simulation.index_of(device)

    def __enter__(self):
        self._previous = torch.cuda.current_device()
        torch.cuda.set_device(self._index)

    def __exit__(self, *exception):
        torch.cuda.set_device(self._previous)


class _Event:
    """Replaces `torch.cuda.Event`. Simulated work finishes at once, so it reads the clock."""

    def __init__(self, enable_timing=False, blocking=False):
        self._timed = enable_timing

    def record(self, stream=None):
        self._seconds = time.perf_counter()

    def query(self):
        return True

    def synchronize(self):
        torch.cuda.synchronize()

    def elapsed_time(self, end):
        if not (self._timed and end._timed):
            raise ValueError("Both events must be created with argument 'enable_timing=True'.")
        return 1000 * (end._seconds - self._seconds)


class _Stream:
    """Replaces `torch.cuda.Stream`. Simulated work finishes at once, so it has nothing to order."""

    def __init__(self, device=None):
        pass

    def wait_stream(self, stream):
        pass

    def wait_event(self, event):
        pass

    def synchronize(self):
        torch.cuda.synchronize()


def _without_compiling(model=None, **options):
    return _without_compiling if model is None else model


def _with_device_rules(start):
    """Wraps `Thread.start`, because torch keeps its modes separately for each thread."""

    def start_with_rules(thread):
        run = thread.run

        def run_with_rules():
            del thread.run  # This breaks the reference cycle.
            with DeviceRules():
                run()

        thread.run = run_with_rules
        start(thread)

    return start_with_rules


def _is_internal(frame):
    package = frame.f_globals.get("__name__", "").partition(".")[0]
    return package in ("torch", __name__, DeviceRules.__module__)


def _forget_cached_devices():
    """Clears what transformers remembers about GPUs, which would otherwise reach the next test."""
    module = sys.modules.get("transformers.utils.import_utils")
    for name, function in vars(module).items() if module else []:
        if hasattr(function, "cache_clear") and any(s in name for s in ("cuda", "gpu", "tf32")):
            function.cache_clear()
