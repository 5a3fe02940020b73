"""Lists the classes and domains of a stream's tasks by name."""

import functools
from typing import Any

import numpy as np

from stream_store.streams.scenarios.classes import Classes
from stream_store.streams.scenarios.domains import Domains
from stream_store.streams.stream import Stream, task_feature_sets
from stream_store.streams.task_split import TaskSplit
from stream_store.streams.transforms.base import Transform


def task_contents(stream: Stream, count: int) -> list[dict[str, Any]]:
    """Returns what distinguishes the training rows of each of a stream's first `count` tasks.

    If the tasks differ in their classes, each has `classes`, the sorted labels that a learner
    receives, and `class_names` in that order. With concepts, one label has several names. If the
    tasks differ in their domains or periods, each has `domain_names`, if its set has any.
    """
    scenario = stream.recipe.scenario()
    by_class = stream.class_incremental or isinstance(scenario, Classes)
    by_domain = stream.ordered or isinstance(scenario, Domains)
    sets = {features.name: features for features in task_feature_sets(stream)}

    @functools.cache  # A long stream has the same rows under many transforms.
    def contents(dataset: str, rows: TaskSplit) -> dict[str, Any]:
        features = sets[dataset]
        listing: dict[str, Any] = {}
        if by_class:
            stored, first_rows = np.unique(rows.stored_labels(), return_index=True)
            labels = rows.labels()[first_rows]
            in_order = stored[np.argsort(labels, kind="stable")].tolist()
            listing["classes"] = np.unique(labels).tolist()
            listing["class_names"] = [features.class_names[label] for label in in_order]
        if by_domain and (domains := rows.domains()) is not None:
            numbers = np.unique(domains).tolist()
            listing["domain_names"] = [features.domain_names[number] for number in numbers]
        return listing

    if not (by_class or by_domain):
        return [{} for _ in range(count)]
    return [contents(t.dataset, t.train.with_transform(Transform())) for t in stream[:count]]
