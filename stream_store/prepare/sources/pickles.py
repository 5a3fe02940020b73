"""Reads CIFAR's pickles as data. Nothing that a file names is imported or called."""

import pickle
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray


class _Recorded:
    """Stands in for numpy's constructors, and only keeps what it is given."""

    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


_NUMPY = {
    ("numpy.core.multiarray", "_reconstruct"),
    ("numpy._core.multiarray", "_reconstruct"),
    ("numpy", "ndarray"),
    ("numpy", "dtype"),
    ("_codecs", "encode"),  # how Python 3 writes bytes in Python 2's protocol
}


class _DataOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        if (module, name) not in _NUMPY:
            raise ValueError(f"a pickle in it asks for {module}.{name}, which is not data")
        return type("Recorded", (_Recorded,), {})  # a class of its own, which the file may alter


def load(file: IO[bytes]) -> Any:
    """The pickle's content, with numpy's arrays left for `uint8_array`."""
    return _DataOnly(file, encoding="latin1").load()


def uint8_array(recorded: Any) -> NDArray[np.uint8]:
    """An array that `load` found."""
    _, shape, _, fortran_order, content = recorded.state
    if isinstance(content, _Recorded):
        content = content.arguments[0]
    raw = content.encode("latin1") if isinstance(content, str) else content
    return np.frombuffer(raw, np.uint8).reshape(shape, order="F" if fortran_order else "C")
