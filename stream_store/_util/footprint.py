"""How much memory a learner holds."""

import inspect
from collections import deque
from typing import Any

import numpy as np


def bytes_held(learner: object, excluding: object = None) -> int:
    """Every array and tensor that its attributes lead to, once: weights, optimiser, stored rows."""
    sizes: dict[object, int] = {}
    visited: set[int] = {id(excluding)}
    waiting: list[Any] = [learner]
    while waiting:
        if id(each := waiting.pop()) in visited:
            continue
        visited.add(id(each))
        if isinstance(each, np.ndarray):
            while isinstance(each.base, np.ndarray):
                each = each.base
            sizes[each.ctypes.data] = each.nbytes
        elif inspect.isclass(each) or inspect.ismodule(each) or inspect.isroutine(each):
            continue
        elif hasattr(type(each), "untyped_storage"):
            if not each.is_sparse:
                sizes[each.untyped_storage().data_ptr()] = each.untyped_storage().nbytes()
        elif isinstance(each, dict):
            waiting += each.values()
        elif isinstance(each, list | tuple | set | deque):
            waiting += each
        else:
            waiting += getattr(each, "__dict__", {}).values()
    return sum(sizes.values())
