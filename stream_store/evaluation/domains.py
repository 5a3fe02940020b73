"""How well a learner's own components match the domains that it was never told of."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from stream_store._util.errors import StreamStoreError
from stream_store.streams.stream import Stream

Cells = Counter[tuple[str, int, int, int]]  # feature set, class, domain, component


def domain_scores(learner: object, stream: Stream, split: str) -> dict[str, Any]:
    """Nothing, unless the learner has `components(x)` and the rows have domains."""
    components = getattr(learner, "components", None)
    if not callable(components) or not any(each.domain_names for each in stream.feature_sets):
        return {}
    trained, tested = (_cells(components, stream, name) for name in ("train", split))
    confusion = [[*cell, rows] for cell, rows in sorted(tested.items())]
    return {"domain_accuracy": domain_accuracy(trained, tested), "domain_confusion": confusion}


def domain_accuracy(trained: Cells, tested: Cells) -> float | None:
    """A component stands for the domain of most of its training rows, never its test rows."""
    meaning = {cell[-1]: cell for cell, _ in reversed(trained.most_common())}
    right = sum(rows for cell, rows in tested.items() if meaning.get(cell[-1]) == cell)
    return right / tested.total() if tested else None


def _cells(components: Callable[[Any], Any], stream: Stream, split: str) -> Cells:
    cells: Cells = Counter()
    for task in {task.name: task for task in stream}.values():
        rows = getattr(task, split)
        if (domains := rows.domains()) is None or not len(rows):
            continue
        found = np.concatenate([np.ravel(components(x)) for _, (x, _) in rows.blocks()])
        if len(found) != len(rows):
            raise StreamStoreError("a learner's `components` must give one number for each row.")
        triples = np.stack([rows.labels(), domains, found], 1).astype(np.int64).tolist()
        cells.update((task.dataset, label, domain, own) for label, domain, own in triples)
    return cells
