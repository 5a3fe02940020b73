"""Hashes the code and options of a method, which is a learner or a detector.

A stored run is reused only while these hashes are unchanged.

Seeds from before a change are never averaged with later ones. Upgrading stream-store can be such a
change, so list the old seeds again when you add new ones. Giving an option its default value, or a
class instead of its name, is not a change.

An existing object, a lambda, or a class from a script or notebook cannot be found again by name. It
always runs, and is stored under a hash of its contents, as in the title `slda #3fa2c1`.

`run` and `evaluate` report only the seeds that were requested. `results.json` and `results.csv`
hold every finished seed, so the jobs of a cluster array add up. A folder that cannot be written is
refused before training. If the disk fills later, the scores are still printed or returned. A
damaged file is reported, and its seed runs again.
"""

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

# In pickle's opcodes, this is a string of 32 hexadecimal digits, followed by None as the last
# argument of a call. cloudpickle writes a class's id in that place.
_CLASS_ID = re.compile(rb"\x8c [0-9a-f]{32}\x94(?=Nt\x94R)")


def method_code_hash(registry: Registry, method: Any, options: Mapping[str, Any]) -> str:
    """Hashes the source code of a method, and of the code that its options refer to.

    `method` is a name in `registry`, or a class or function. An option may be a class or function
    too, or the name of another learner that this one wraps, such as the `head` of `routed`.
    """
    if isinstance(method, str):
        factory, hashes = registry.load(method), [registry.code_hash(method)]
    else:
        factory, hashes = method, [code_hash(method)]
    for option_name in get_tags(factory).inner_learners:
        learner_name = options.get(option_name, getattr(factory, option_name))
        if isinstance(learner_name, str):
            hashes.append(learners.REGISTRY.code_hash(learner_name))
    hashes += [code_hash(value) for _, value in sorted(options.items()) if callable(value)]
    return "".join(hashes)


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
    require_baselines("cloudpickle")  # The `baselines` extra installs it.
    import cloudpickle

    try:
        content = cloudpickle.dumps(value)
    except Exception:  # It may hold a lock or an open file. It then equals no other object.
        return uuid.uuid4().hex[:16]
    # cloudpickle gives each class of a script a random id. That is removed, so that several
    # processes which run the same script store their runs in one folder.
    return xxh3_64_hexdigest(_CLASS_ID.sub(b"", content))


def _int_if_whole(value: Any) -> Any:
    """Converts 200.0 to 200. A large value such as 1e20 stays a float, which is shorter to show."""
    return int(value) if isinstance(value, float) and abs(value) < 1e9 and value % 1 == 0 else value


def _to_json(value: Any) -> str:
    def replacement(other: Any) -> Any:
        if isinstance(other, np.generic):
            return other.item()
        # `repr` is unsuitable: it abbreviates large arrays, and has a function's memory address.
        return f"{getattr(other, '__name__', type(other).__name__)} #{object_hash(other)[:12]}"

    def with_valid_keys(other: Any) -> Any:
        if not isinstance(other, dict):
            return other
        if all(isinstance(key, str | int | float | None) for key in other):
            return {key: with_valid_keys(item) for key, item in other.items()}
        return replacement(other)

    return json.dumps(with_valid_keys(value), default=replacement)
