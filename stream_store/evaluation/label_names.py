"""Finds the name of the class that each of a stream's labels stands for."""

import numpy as np

from stream_store.streams.labels import class_names
from stream_store.streams.stream import Stream, task_feature_sets
from stream_store.streams.task import Task


class LabelNames:
    """Names the labels that a learner receives, which may differ from the stored ones."""

    def __init__(self, stream: Stream) -> None:
        self._is_relabelled = "relabel" in stream.recipe.in_effect()
        self._by_stored_label: dict[str, dict[int, str]] = {}
        by_set: dict[str, dict[int, str]] = {}
        for features in task_feature_sets(stream):
            names = class_names(features, stream.concepts)
            concepts = stream.concepts.get(features.name) or {label: label for label in names}
            labels = stream.label_maps.get(features.name) or concepts
            stored = {label: names[concept] for label, concept in concepts.items()}
            self._by_stored_label[features.name] = stored
            by_set[features.name] = {labels[label]: name for label, name in stored.items()}
        # A learner may answer with a label that only another set has.
        of_any_set = {label: name for each in by_set.values() for label, name in each.items()}
        self._by_set = {name: of_any_set | own for name, own in by_set.items()}

    def of(self, task: Task) -> dict[int, str]:
        """Returns the name of each label that has a meaning in a task."""
        if not self._is_relabelled:
            return self._by_set[task.dataset]
        labels, first_rows = np.unique(task.train.labels(), return_index=True)
        stored = task.train.stored_labels()[first_rows].tolist()
        names = map(self._by_stored_label[task.dataset].__getitem__, stored)
        return dict(zip(labels.tolist(), names, strict=True))
