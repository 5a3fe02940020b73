"""Measures how well a mixture's components match the domains, which the learner never sees."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from stream_store._util.errors import StreamStoreError
from stream_store.streams.stream import Stream

# Numbers of rows, by feature set, class, domain and component.
RowCounts = Counter[tuple[str, int, int, int]]


def domain_scores(learner: object, stream: Stream, split: str) -> dict[str, Any]:
    """Returns the domain metrics, if the learner has `components(x)` and the rows have domains."""
    components = getattr(learner, "components", None)
    if not callable(components) or not any(each.domain_names for each in stream.feature_sets):
        return {}
    train, test = _count_rows(components, stream, "train"), _count_rows(components, stream, split)
    confusion = [[*key, rows] for key, rows in sorted(test.items())]
    return {"domain_accuracy": domain_accuracy(train, test), "domain_confusion": confusion}


def domain_accuracy(train: RowCounts, test: RowCounts) -> float | None:
    """Returns the share of test rows whose component stands for their class and domain.

    A component stands for the class and domain that most of its training rows have.
    """
    majority = {key[-1]: key for key, _ in reversed(train.most_common())}
    correct = sum(rows for key, rows in test.items() if majority.get(key[-1]) == key)
    return correct / test.total() if test else None


def _count_rows(components: Callable[[Any], Any], stream: Stream, split: str) -> RowCounts:
    counts: RowCounts = Counter()
    for task in {task.name: task for task in stream}.values():
        rows = getattr(task, split)
        if (domains := rows.domains()) is None or not len(rows):
            continue
        assigned = np.concatenate([np.ravel(components(x)) for _, (x, _) in rows.blocks()])
        if len(assigned) != len(rows):
            raise StreamStoreError("a learner's `components` must give one number for each row.")
        triples = np.stack([rows.labels(), domains, assigned], 1).astype(np.int64).tolist()
        counts.update((task.dataset, label, domain, k) for label, domain, k in triples)
    return counts
