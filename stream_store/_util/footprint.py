"""Measures how much memory a learner holds."""

import inspect
from collections import deque
from typing import Any

import numpy as np


def bytes_held(learner: object, excluding: object = None) -> int:
    """Returns the size of all arrays and tensors that can be reached from a learner's attributes.

    That covers weights, optimiser state and stored rows. Shared memory is counted once, and the
    object `excluding` is not followed.
    """
    sizes: dict[object, int] = {}
    visited: set[int] = {id(excluding)}
    pending: list[Any] = [learner]
    while pending:
        if id(value := pending.pop()) in visited:
            continue
        visited.add(id(value))
        if isinstance(value, np.ndarray):
            while isinstance(value.base, np.ndarray):
                value = value.base
            sizes[value.ctypes.data] = value.nbytes
        elif inspect.isclass(value) or inspect.ismodule(value) or inspect.isroutine(value):
            continue
        elif hasattr(type(value), "untyped_storage"):
            if not value.is_sparse:
                sizes[value.untyped_storage().data_ptr()] = value.untyped_storage().nbytes()
        elif isinstance(value, dict):
            pending += value.values()
        elif isinstance(value, list | tuple | set | deque):
            pending += value
        else:
            pending += getattr(value, "__dict__", {}).values()
    return sum(sizes.values())
