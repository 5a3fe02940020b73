"""A learner or detector as the user gave it: a name, a class, an object or a saved file."""

import copy
import dataclasses
import inspect
import json
import os
import re
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from xxhash import xxh3_64_hexdigest

from stream_store import detectors, learners
from stream_store._util import methods
from stream_store._util.code_hash import code_hash
from stream_store._util.errors import StreamStoreError, require_baselines
from stream_store._util.registry import Registry
from stream_store.detectors.base import ThresholdDetector
from stream_store.evaluation.results import MethodDescription
from stream_store.learners.tags import LearnerTags, get_tags

TOLD = ("shape", "num_classes", "seed", "device", "whole_tasks", "detector")  # to a learner
_PROCESS = uuid.uuid4().hex


@dataclasses.dataclass(frozen=True)
class Spec:
    """How to make a method, and what its runs are filed under."""

    name: str
    factory: Any
    options: dict[str, Any]
    code: str
    instance: Any = None
    named: bool = True  # its name and options are enough to make it again
    reusable: bool = True  # so a stored run may stand in for a new one
    made: list[Any] = dataclasses.field(default_factory=list)  # what a function last gave
    process: str = _PROCESS  # in which `code` was worked out
    given_name: str | None = None  # as the user wrote it, if the method was given by name

    def make(self, context: Mapping[str, Any]) -> Any:
        """The object that was given, or else a new one."""
        if self.instance is not None:
            return self.instance
        method = methods.build(self.factory, self.options, context)
        if not inspect.isclass(self.factory):
            if self.made and self.made[0] is method:
                raise StreamStoreError(
                    f"{self.name} gave the same object twice, so one seed would go on from "
                    "another's training. Have it make a new one each time."
                )
            self.made[:] = [method]
        return method

    def copied(self) -> "Spec":
        """With a copy of the object that was given, so that one seed's training stays its own."""
        try:
            return dataclasses.replace(self, instance=copy.deepcopy(self.instance))
        except TypeError as error:
            raise StreamStoreError(
                f"each seed needs a copy of {self.name}: {error}. Give its class instead."
            ) from None

    def takes(self, parameter: str) -> bool:
        """Whether `make` hands that part of its context on."""
        return self.instance is None and methods.takes(self.factory, parameter)

    def may_use_gpu(self) -> bool:
        """Whether a learner could compute on a GPU. Only built-in ones are known not to."""
        return _may_use_gpu(self.factory, self.options)

    def check_code(self) -> None:
        """A worker imports the method anew, and its scores must not pass for other code's."""
        elsewhere = self.named and self.process != _PROCESS
        if (
            elsewhere
            and _code(learners.REGISTRY, self.given_name or self.factory, self.options) != self.code
        ):
            raise StreamStoreError(
                f"a worker has other code for {self.name} than the process that sent the job. It "
                "was edited meanwhile, or that machine has another version."
            )

    @property
    def tags(self) -> LearnerTags:
        """What a learner declares about itself."""
        return get_tags(self.factory if self.instance is None else self.instance)

    def description(self, filed: bool) -> MethodDescription:
        """For the results. If they are `filed`, an object is told from others by its contents."""
        found: MethodDescription = {
            "name": self.name,
            "options": _as_json(self.options),
            "changed": _as_json(_changed(self.factory, self.options)),
        }
        if filed and not self.named:
            found["object"] = _state_hash(self.factory if self.instance is None else self.instance)
        return found


def learner_spec(given: Any, options: Mapping[str, Any] | None = None) -> Spec:
    """From a name, a class, a function that makes a learner, or a learner."""
    return _spec(learners.REGISTRY, given, options, TOLD)


def detector_spec(given: Any, options: Mapping[str, Any] | None = None) -> Spec:
    """As `learner_spec`, or from a saved detector's file."""
    if not _names_a_file(given):
        return _spec(detectors.REGISTRY, given, options, ())
    path = Path(given)
    loaded = _spec(detectors.REGISTRY, detectors.load(path), options, ())
    saved = {"file": path.name, "hash": xxh3_64_hexdigest(path.read_bytes())}
    return dataclasses.replace(loaded, options=saved, named=True, reusable=True)


def make_detector(spec: Spec) -> Any:
    """A detector that has seen no batch. An object that was given is left alone."""
    made = copy.deepcopy(spec.instance) if spec.instance is not None else spec.make({})
    methods.require_methods(made, "detector", "update")
    if isinstance(made, ThresholdDetector):
        made.reset()
    return made


def needs_fitting(spec: Spec, detector: Any) -> bool:
    """Whether a detector has yet to be trained on a dummy stream."""
    if isinstance(detector, ThresholdDetector):
        return not detector.ready
    return spec.instance is None and callable(getattr(detector, "fit", None))


def _spec(
    registry: Registry, given: Any, options: Mapping[str, Any] | None, told: tuple[str, ...]
) -> Spec:
    by_name = isinstance(given, str)
    factory = registry.load(given) if by_name else given
    options, instance = dict(options or {}), None
    is_made = hasattr(factory, "learn") or hasattr(factory, "update") or not callable(factory)
    if is_made and not inspect.isclass(factory):
        if by_name:
            raise StreamStoreError(f"{registry.kind} {given!r} is an object. Name its class.")
        if options:
            raise StreamStoreError(f"a {registry.kind} that is already made takes no options.")
        instance, factory = given, type(given)
        if isinstance(instance, methods.Method):
            fields = [each.name for each in dataclasses.fields(instance) if each.name not in told]
            options = {name: getattr(instance, name) for name in fields}
    name = registry.name_of(factory) or (given if by_name else None)
    named = bool(name) and instance is None
    name = name or getattr(factory, "__name__", type(factory).__name__)
    given_name = given if by_name else None
    code = _code(registry, given_name or factory, options)
    return Spec(name, factory, options, code, instance, named, by_name, given_name=given_name)


def _code(registry: Registry, given: Any, options: Mapping[str, Any]) -> str:
    """Hashes the code of a method, given by name or as itself, and of the learners that it uses."""
    factory = registry.load(given) if isinstance(given, str) else given
    code = registry.code_hash(given) if isinstance(given, str) else code_hash(given)
    for option in get_tags(factory).inner_learners:
        name = options.get(option, getattr(factory, option))
        if isinstance(name, str):
            code += learners.REGISTRY.code_hash(name)
    return code


def _may_use_gpu(factory: Any, options: Mapping[str, Any]) -> bool:
    if learners.REGISTRY.name_of(factory) not in learners.BUILT_IN:
        return True  # A user's class may call `.cuda()` without taking a `device`.
    inner_learners = get_tags(factory).inner_learners
    if not inner_learners:
        return methods.takes(factory, "device")
    for option in inner_learners:  # It only passes its `device` on to these.
        name = options.get(option, getattr(factory, option))
        if _may_use_gpu(learners.REGISTRY.load(name), options.get(f"{option}_options", {})):
            return True
    return False


def _changed(factory: Any, options: dict[str, Any]) -> dict[str, Any]:
    """The options that differ from their defaults, each in one spelling."""
    if inspect.isclass(factory) and issubclass(factory, methods.Method):
        options = options | methods.checked_options(factory, options)
        options = {name: _whole(value) for name, value in options.items()}
        defaults = {
            field.name: _whole(
                field.default_factory() if callable(field.default_factory) else field.default
            )
            for field in dataclasses.fields(factory)
        }
    else:
        defaults = {name: p.default for name, p in methods.signature_of(factory).parameters.items()}
    # Compared as JSON, in which 1, 1.0 and true differ: they may to a user's method.
    return {
        name: value
        for name, value in sorted(options.items())
        if name not in defaults or _json(value) != _json(defaults[name])
    }


def _whole(value: Any) -> Any:
    return int(value) if isinstance(value, float) and abs(value) < 1e9 and value % 1 == 0 else value


def _as_json(options: dict[str, Any]) -> dict[str, Any]:
    return json.loads(_json(options))


def _json(value: Any) -> str:
    def plain(other: Any) -> Any:
        if isinstance(other, np.generic):
            return other.item()
        # Not its repr, which is the same for two large arrays, and differs for one function.
        return f"{getattr(other, '__name__', type(other).__name__)} #{_state_hash(other)[:12]}"

    return json.dumps(value, default=plain)


def _state_hash(value: Any) -> str:
    """Differs for any two objects that could behave differently."""
    require_baselines("cloudpickle")
    import cloudpickle

    try:
        content = cloudpickle.dumps(value)
    except Exception:  # it holds a lock or an open file, say, so it is like no other
        return uuid.uuid4().hex[:16]
    # cloudpickle tags a script's classes at random, which would keep a job array's seeds apart.
    return xxh3_64_hexdigest(re.sub(rb"\x8c [0-9a-f]{32}\x94", b"", content))


def _names_a_file(given: object) -> bool:
    if not isinstance(given, str):
        return isinstance(given, os.PathLike)
    named = given.strip().lower() in list(detectors.REGISTRY)
    return given.endswith(".safetensors") or (not named and os.path.isfile(given))  # noqa: PTH113
