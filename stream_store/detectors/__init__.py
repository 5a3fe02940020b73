"""Novelty detectors. They see statistics, never a stream."""

import os
from pathlib import Path
from typing import Any, Protocol

from stream_store import methods, tensor_files
from stream_store.errors import StreamStoreError


class Detector(Protocol):
    def update(self, statistics: Any) -> bool:
        """Takes one batch's statistics by name, and says whether a new task has begun."""


BUILT_IN = {
    "z": f"{__name__}.z:Z",
    "similarity": f"{__name__}.similarity:Similarity",
    "bayes": f"{__name__}.bayes:Bayes",
    "peak": f"{__name__}.peak:Peak",
    "ewma": f"{__name__}.ewma:EWMA",
    "one-shot": f"{__name__}.one_shot:OneShot",
    "energy": f"{__name__}.energy:Energy",
    "metasup": f"{__name__}.metasup:MetaSup",
}

__getattr__ = methods.exporter(BUILT_IN, __name__)


def load(path: str | os.PathLike[str]) -> Any:
    """The detector that `save` wrote. A file can name only a built-in one."""
    facts, arrays = tensor_files.read(Path(path), "detector")
    try:
        if facts["name"] not in BUILT_IN:
            raise KeyError(facts["name"])
        kind = methods.find("detector", facts["name"], BUILT_IN)
        detector = methods.build(kind, facts["options"], {})
        detector._restore(arrays)
        detector.tuned_on = list(facts["tuned_on"])
    except (KeyError, TypeError, RuntimeError) as error:
        raise StreamStoreError(f"{path} is damaged ({error!r}). Train it again.") from None
    return detector
