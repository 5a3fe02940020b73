"""Identifies a method's code and options, so that a stored run is reused only if it still holds."""

import dataclasses
import inspect
import json
import re
import uuid
from collections.abc import Mapping
from typing import Any

import numpy as np
from xxhash import xxh3_64_hexdigest

from stream_store import learners
from stream_store._util import methods
from stream_store._util.code_hash import code_hash
from stream_store._util.errors import require_baselines
from stream_store._util.registry import Registry
from stream_store.learners.tags import get_tags


def method_code_hash(registry: Registry, method: Any, options: Mapping[str, Any]) -> str:
    """Hashes the code of a method, given by name or as itself, and of the learners that it uses."""
    if isinstance(method, str):
        factory, code = registry.load(method), registry.code_hash(method)
    else:
        factory, code = method, code_hash(method)
    for option in get_tags(factory).inner_learners:
        name = options.get(option, getattr(factory, option))
        if isinstance(name, str):
            code += learners.REGISTRY.code_hash(name)
    return code


def non_default_options(factory: Any, options: dict[str, Any]) -> dict[str, Any]:
    """Returns the options that differ from their defaults, sorted by name.

    For a built-in method, values are first converted to their declared types, so that 200 and
    "200" give the same result.
    """
    defaults = {}
    if inspect.isclass(factory) and issubclass(factory, methods.Method):
        options = options | methods.checked_options(factory, options)
        options = {name: _int_if_whole(value) for name, value in options.items()}
        for field in dataclasses.fields(factory):
            default = field.default_factory() if callable(field.default_factory) else field.default
            defaults[field.name] = _int_if_whole(default)
    else:
        defaults = {name: p.default for name, p in methods.signature_of(factory).parameters.items()}
    # Values are compared as JSON, because 1, 1.0 and True may differ for a user's method.
    return {
        name: value
        for name, value in sorted(options.items())
        if name not in defaults or _to_json(value) != _to_json(defaults[name])
    }


def json_safe(options: dict[str, Any]) -> dict[str, Any]:
    """Returns the options with each value that JSON cannot hold replaced by a name and a hash."""
    return json.loads(_to_json(options))


def object_hash(value: Any) -> str:
    """Returns a hash that differs for any two objects that could behave differently."""
    require_baselines("cloudpickle")
    import cloudpickle

    try:
        content = cloudpickle.dumps(value)
    except Exception:  # It may hold a lock or an open file. It then equals no other object.
        return uuid.uuid4().hex[:16]
    # cloudpickle gives each class of a script a random id. That is removed, so that several
    # processes which run the same script store their seeds in one folder.
    return xxh3_64_hexdigest(re.sub(rb"\x8c [0-9a-f]{32}\x94", b"", content))


def _int_if_whole(value: Any) -> Any:
    return int(value) if isinstance(value, float) and abs(value) < 1e9 and value % 1 == 0 else value


def _to_json(value: Any) -> str:
    def replacement(other: Any) -> Any:
        if isinstance(other, np.generic):
            return other.item()
        # `repr` would not do: it is equal for two large arrays, and varies for one function.
        return f"{getattr(other, '__name__', type(other).__name__)} #{object_hash(other)[:12]}"

    return json.dumps(value, default=replacement)
