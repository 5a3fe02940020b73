"""Seeded task streams for continual learning, from frozen features.

The public interface is the names below, and what `learners` and `detectors` export.
"""

import importlib
from typing import TYPE_CHECKING, Any

from stream_store.api import Store
from stream_store.errors import CorruptStoreError, StreamStoreError
from stream_store.interop.scheduler import TaskScheduler
from stream_store.store.reader import FeatureSet
from stream_store.streams.stream import Stream
from stream_store.streams.task import Task

if TYPE_CHECKING:
    from stream_store.evaluation.experiment import evaluate
    from stream_store.evaluation.recordings import record

__all__ = [
    "CorruptStoreError",
    "FeatureSet",
    "Store",
    "Stream",
    "StreamStoreError",
    "Task",
    "TaskScheduler",
    "evaluate",
    "record",
]

_ON_DEMAND = {"evaluate": "evaluation.experiment", "record": "evaluation.recordings"}


def __getattr__(name: str) -> Any:
    """Training code that only loads does not pay for importing these."""
    if name not in _ON_DEMAND:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_ON_DEMAND[name]}"), name)
