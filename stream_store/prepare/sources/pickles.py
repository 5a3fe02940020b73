"""Reads CIFAR's pickles as data. Nothing that a file names is imported or called."""

import pickle
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray


class _Placeholder:
    """Replaces numpy's constructors. It only stores its arguments and its state."""

    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


_ALLOWED_GLOBALS = {
    ("numpy.core.multiarray", "_reconstruct"),
    ("numpy._core.multiarray", "_reconstruct"),
    ("numpy", "ndarray"),
    ("numpy", "dtype"),
    ("_codecs", "encode"),  # Python 3 uses this to write bytes in Python 2's protocol.
}


class _DataOnlyUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        if (module, name) not in _ALLOWED_GLOBALS:
            raise ValueError(f"a pickle in it asks for {module}.{name}, which is not data")
        return type("Placeholder", (_Placeholder,), {})  # The file may alter it, so it is new.


def load(file: IO[bytes]) -> Any:
    """Returns a pickle's content, with placeholders for arrays, which `uint8_array` converts."""
    return _DataOnlyUnpickler(file, encoding="latin1").load()


def uint8_array(placeholder: Any) -> NDArray[np.uint8]:
    """Returns the array for a placeholder that `load` returned."""
    _, shape, _, fortran_order, content = placeholder.state
    if isinstance(content, _Placeholder):
        content = content.arguments[0]
    raw = content.encode("latin1") if isinstance(content, str) else content
    return np.frombuffer(raw, np.uint8).reshape(shape, order="F" if fortran_order else "C")
