"""What a comparison records about each method on each stream, in addition to its runs."""

import dataclasses
from typing import Any

from stream_store._util import methods
from stream_store._util.seeding import digest
from stream_store.evaluation.loop import INJECTED_ARGUMENTS
from stream_store.experiments.experiment import Experiment
from stream_store.experiments.method_config import DETECTOR_PREFIX
from stream_store.experiments.planning import ComparisonEntry
from stream_store.streams.stream import Stream, task_feature_sets

# These options of a recipe change the columns of the rows, but not which rows are in which task.
COLUMN_OPTIONS = ("features", "layers", "concat", "pad", "standardise")


def describe_entry(entry: ComparisonEntry, experiment: Experiment) -> dict[str, Any]:
    """Returns the keys `defaults`, `from_object`, `test_rows` and `tasks_hash` of an entry.

    `Comparison` documents them. `experiment` has the options that were chosen.
    """
    defaults = _default_options(experiment.learner.factory)
    if experiment.detector_factory:
        of_detector = _default_options(experiment.detector_factory)
        defaults |= {DETECTOR_PREFIX + name: value for name, value in of_detector.items()}
    detector_is_object = hasattr(entry.config.detector, "update") and not isinstance(
        entry.config.detector, type
    )
    stream = experiment.streams[0]
    return {
        "defaults": defaults,
        "from_object": experiment.learner.instance is not None or detector_is_object,
        "test_rows": sum(len(features.test) for features in task_feature_sets(stream)),
        "tasks_hash": _tasks_hash(stream),
    }


def _default_options(factory: Any) -> dict[str, Any]:
    """Returns the defaults of a method's options that are numbers, texts or truth values."""
    if dataclasses.is_dataclass(factory):
        defaults = {field.name: field.default for field in dataclasses.fields(factory)}
    else:
        defaults = {name: p.default for name, p in methods.signature_of(factory).parameters.items()}
    return {
        name: value
        for name, value in defaults.items()
        if type(value) in (bool, int, float, str) and name not in INJECTED_ARGUMENTS
    }


def _tasks_hash(stream: Stream) -> str:
    """Returns a hash that is equal for streams that differ only in the features of their rows."""
    recipe = {k: v for k, v in stream.recipe.as_json().items() if k not in COLUMN_OPTIONS}
    labels = [
        split.columns["y"].content_hash
        for features in task_feature_sets(stream)
        for split in (features.train, features.test)
    ]
    # Two datasets may have the same labels, for example if both have 30 rows in each of 10 classes.
    contents = [
        [features.class_names, features.train.inputs and features.train.inputs.content_hash]
        for features in task_feature_sets(stream)
    ]
    return digest([recipe, labels, contents])[:16]
