"""A learner or detector as the user gave it: a name, a class, an object or a saved file.

A user's learner needs `learn(x, y)` and `predict(x)`, and a detector needs `update(statistics)`.
Neither is told which task a batch is from. They may also have:

- Arguments named `shape`, `num_classes`, `seed`, `device`, `whole_tasks` or `stream_protocol`,
  which the run fills in. The last is true where "resmlp" is the default network for vectors.
- A learner's argument `detector`. The learner then receives the detector, and calls `update`
  itself.
- A learner's `end_task()`, which is called when a task ends, before the test.
- A learner's `components(x)`, whose number for each row is scored against the hidden domains.
- A learner's `novelty(x)`, which gives a higher number for a less familiar row. Without it,
  `novelty_auc` ranks rows by their highest probability among the seen classes.
- A detector's `statistics`, which lists the statistics to compute.
- A detector's `fit(recordings)`, which is first called with recordings of the dummy streams.
- A detector's `score`, which the report draws.

A detector that watches a user's learner costs a call of `predict` before each batch, so `predict`
should change nothing and draw no random numbers. If the detector reads those predictions, it does
not see the first batch. The global random generators are restored after a run.
"""

import copy
import dataclasses
import inspect
import os
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from xxhash import xxh3_64_hexdigest

from stream_store import detectors, learners
from stream_store._util import methods
from stream_store._util.errors import StreamStoreError
from stream_store._util.registry import Registry
from stream_store.detectors.base import ThresholdDetector
from stream_store.evaluation.loop import INJECTED_ARGUMENTS
from stream_store.experiments.cache_keys import (
    json_safe,
    method_code_hash,
    non_default_options,
    object_hash,
)
from stream_store.experiments.results import MethodDescription
from stream_store.learners.adapters import needs_adapter
from stream_store.learners.tags import LearnerTags, get_tags

_THIS_PROCESS = uuid.uuid4().hex


@dataclasses.dataclass(frozen=True)
class MethodSpec:
    """Says how to make a learner or detector, and identifies it in stored results.

    Attributes:
        name: Its name in results.
        factory: Its class, or a function that makes it.
        options: The user's arguments for `factory`.
        code: A hash of its source files.
        instance: The object, if the user gave one that is already made.
        identified_by_name: Whether its name and options are enough to make it again.
        reusable: Whether stored results may be returned instead of running it again. That is so
            if it was given by its name or as a file.
        given_name: The name as the user wrote it, if it was given by name.
        process: Identifies the process that computed `code`.
        last_made: The object that a factory function last returned, if any.
    """

    name: str
    factory: Any
    options: dict[str, Any]
    code: str
    instance: Any
    identified_by_name: bool
    reusable: bool
    given_name: str | None
    process: str = _THIS_PROCESS
    last_made: list[Any] = dataclasses.field(default_factory=list)

    @property
    def tags(self) -> LearnerTags:
        """What a learner declares about itself."""
        return get_tags(self.factory if self.instance is None else self.instance)

    def make(self, injected: Mapping[str, Any]) -> Any:
        """Returns the user's object, or else a new one.

        `injected` holds the arguments that the run supplies, such as `shape` and `seed`. The
        factory receives those that it has parameters for.
        """
        if self.instance is not None:
            return self.instance
        method = methods.build(self.factory, self.options, injected)
        if not inspect.isclass(self.factory):
            if self.last_made and self.last_made[0] is method:
                raise StreamStoreError(
                    f"{self.name} gave the same object twice, so one seed would continue another "
                    "seed's training. It must make a new object each time."
                )
            self.last_made[:] = [method]
        return method

    def with_copied_instance(self) -> "MethodSpec":
        """Returns a spec with a copy of the user's object, which can be trained separately."""
        try:
            return dataclasses.replace(self, instance=copy.deepcopy(self.instance))
        except TypeError as error:
            raise StreamStoreError(
                f"each seed needs a copy of {self.name}: {error}. Give its class instead."
            ) from None

    def takes(self, parameter: str) -> bool:
        """Returns whether `make` passes that injected argument to the factory."""
        return self.instance is None and methods.takes(self.factory, parameter)

    def may_use_gpu(self) -> bool:
        """Returns whether a learner could use a GPU. Only built-in ones are known not to."""
        return _may_use_gpu(self.factory, self.options)

    def check_code_unchanged(self) -> None:
        """Raises an error if this worker's code for the learner differs from the main process's."""
        if not self.identified_by_name or self.process == _THIS_PROCESS:
            return
        code = method_code_hash(learners.REGISTRY, self.given_name or self.factory, self.options)
        if code != self.code:
            raise StreamStoreError(
                f"a worker has other code for {self.name} than the process that sent the job. It "
                "was edited meanwhile, or that machine has another version."
            )

    def describe(self, stored: bool) -> MethodDescription:
        """Returns the method's name and options, for its results.

        If the results will be `stored`, and those two are not enough to make the method again, it
        also returns a hash of the object.
        """
        description: MethodDescription = {
            "name": self.name,
            "options": json_safe(self.options),
            "changed": json_safe(non_default_options(self.factory, self.options)),
        }
        if stored and not self.identified_by_name:
            method = self.factory if self.instance is None else self.instance
            description["object"] = object_hash(method)
        return description


def learner_spec(learner: Any, options: Mapping[str, Any] | None = None) -> MethodSpec:
    """Returns the spec for a name, a class, a function that makes a learner, or a learner."""
    return _make_spec(learners.REGISTRY, learner, options, INJECTED_ARGUMENTS)


def detector_spec(detector: Any, options: Mapping[str, Any] | None = None) -> MethodSpec:
    """Returns the spec for a name, a class, a function, a detector, or a saved detector's file."""
    if not _is_detector_file(detector):
        return _make_spec(detectors.REGISTRY, detector, options, ())
    path = Path(detector)
    spec = _make_spec(detectors.REGISTRY, detectors.load(path), options, ())
    file = {"file": path.name, "hash": xxh3_64_hexdigest(path.read_bytes())}
    return dataclasses.replace(spec, options=file, identified_by_name=True, reusable=True)


def make_detector(spec: MethodSpec) -> Any:
    """Returns a new detector, or a copy of the user's object. A built-in one is also reset."""
    detector = copy.deepcopy(spec.instance) if spec.instance is not None else spec.make({})
    methods.require_methods(detector, "detector", "update")
    if isinstance(detector, ThresholdDetector):
        detector.reset()
    return detector


def needs_fitting(spec: MethodSpec, detector: Any) -> bool:
    """Returns whether a detector must first be trained on the statistics of a separate stream.

    A detector of the user's own class is assumed to be trained if it was given as an object.
    """
    if isinstance(detector, ThresholdDetector):
        return not detector.ready
    return spec.instance is None and callable(getattr(detector, "fit", None))


def _make_spec(
    registry: Registry, given: Any, options: Mapping[str, Any] | None, injected: tuple[str, ...]
) -> MethodSpec:
    given_name = given if isinstance(given, str) else None
    factory = given if given_name is None else registry.load(given_name)
    options, instance = dict(options or {}), None
    looks_made = hasattr(factory, "learn") or hasattr(factory, "update") or not callable(factory)
    if looks_made and not inspect.isclass(factory):
        if given_name:
            raise StreamStoreError(f"{registry.kind} {given!r} is an object. Name its class.")
        if options:
            raise StreamStoreError(f"a {registry.kind} that is already made takes no options.")
        instance, factory = given, type(given)
        if isinstance(instance, methods.Method):
            options = {k: value for k, value in instance.get_options().items() if k not in injected}
    name = registry.name_of(factory) or given_name
    if given_name and needs_adapter(factory):  # Its own module is private to its library.
        name = given_name
    return MethodSpec(
        name=name or getattr(factory, "__name__", type(factory).__name__),
        factory=factory,
        options=options,
        code=method_code_hash(registry, given_name or factory, options),
        instance=instance,
        identified_by_name=bool(name) and instance is None,
        reusable=given_name is not None,
        given_name=given_name,
    )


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


def _is_detector_file(given: object) -> bool:
    if not isinstance(given, str):
        return isinstance(given, os.PathLike)
    if given.endswith(".safetensors"):
        return True
    is_registered = given.strip().lower() in list(detectors.REGISTRY)
    return not is_registered and os.path.isfile(given)  # noqa: PTH113 (it accepts any text)
