"""A learner or detector as the user gave it: a name, a class, an object or a saved file."""

import copy
import dataclasses
import inspect
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from xxhash import xxh3_64_hexdigest

from stream_store import detectors, learners
from stream_store._util import methods
from stream_store._util.code_hash import code_hash
from stream_store._util.errors import StreamStoreError
from stream_store._util.registry import Registry
from stream_store.detectors.base import ThresholdDetector


class _Spec:
    """`storable` says whether its description is enough to tell that a stored run is its own."""

    def __init__(
        self, given: Any, options: Mapping[str, Any] | None, kind: str, built_in: Mapping[str, str]
    ) -> None:
        self.options = dict(options or {})
        self.instance: Any = None
        if isinstance(given, str):
            self.factory = Registry(kind, built_in).load(given)
        elif inspect.isclass(given) or (callable(given) and not _is_method(given)):
            self.factory = given
        else:
            self.instance, self.factory = given, type(given)
            if options:
                raise StreamStoreError(f"a {kind} that is already made takes no options.")
        title = getattr(self.factory, "__name__", type(self.factory).__name__)
        target = f"{self.factory.__module__}:{title}"
        own = given if isinstance(given, str) else title
        self.name = next((name for name in built_in if built_in[name] == target), own)
        self.storable = isinstance(given, str)
        self.code = code_hash(self.factory)

    def description(self) -> dict[str, Any]:
        return {"name": self.name, "options": json.loads(json.dumps(self.options, default=repr))}


def _is_method(given: object) -> bool:
    return hasattr(given, "learn") or hasattr(given, "update")


class LearnerSpec(_Spec):
    def __init__(self, given: Any, options: Mapping[str, Any] | None = None) -> None:
        super().__init__(given, options, "learner", learners.BUILT_IN)
        self.isolated = self.name == "isolated"
        self.uses_detector = self.instance is None and methods.takes(self.factory, "detector")

    def make(self, facts: Mapping[str, Any]) -> Any:
        if self.instance is not None:
            return self.instance
        return methods.build(self.factory, self.options, facts)


class DetectorSpec(_Spec):
    def __init__(self, given: Any, options: Mapping[str, Any] | None = None) -> None:
        path = Path(given) if _names_a_file(given) else None
        super().__init__(
            detectors.load(path) if path else given, options, "detector", detectors.BUILT_IN
        )
        if path:
            self.storable = True
            self.options = {"file": path.name, "hash": xxh3_64_hexdigest(path.read_bytes())}
        elif isinstance(self.instance, methods.Method):
            self.options = dataclasses.asdict(self.instance)

    def make(self) -> Any:
        if self.instance is None:
            made = methods.build(self.factory, self.options, {})
        else:
            made = copy.deepcopy(self.instance)
        methods.require_methods(made, "detector", "update")
        if isinstance(made, ThresholdDetector):
            made.reset()
        return made

    def needs_fitting(self, made: Any) -> bool:
        if isinstance(made, ThresholdDetector):
            return not made.ready
        return self.instance is None and callable(getattr(made, "fit", None))


def _names_a_file(given: object) -> bool:
    if not isinstance(given, str):
        return isinstance(given, os.PathLike)
    named = given.strip().lower() in detectors.BUILT_IN
    return given.endswith(".safetensors") or (not named and os.path.isfile(given))  # noqa: PTH113
