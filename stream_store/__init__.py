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
    from stream_store.evaluation.auditing import audit
    from stream_store.evaluation.experiment import evaluate
    from stream_store.evaluation.gaps import measure_gaps
    from stream_store.evaluation.recordings import record
    from stream_store.evaluation.report import write_report

__all__ = [
    "CorruptStoreError",
    "FeatureSet",
    "Store",
    "Stream",
    "StreamStoreError",
    "Task",
    "TaskScheduler",
    "audit",
    "evaluate",
    "measure_gaps",
    "record",
    "write_report",
]

_ON_DEMAND = {
    "audit": "auditing",
    "evaluate": "experiment",
    "measure_gaps": "gaps",
    "record": "recordings",
    "write_report": "report",
}


def __getattr__(name: str) -> Any:
    """Training code that only loads does not pay for importing these."""
    if name not in _ON_DEMAND:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.evaluation.{_ON_DEMAND[name]}"), name)
