"""Seeded task streams for continual learning, from frozen features.

The names below are the public interface. Subpackages are internal.
"""

from stream_store.api import Store
from stream_store.errors import CorruptStoreError, StreamStoreError
from stream_store.interop.scheduler import TaskScheduler
from stream_store.store.reader import FeatureSet
from stream_store.streams.stream import Stream
from stream_store.streams.task import Task

__all__ = [
    "CorruptStoreError",
    "FeatureSet",
    "Store",
    "Stream",
    "StreamStoreError",
    "Task",
    "TaskScheduler",
]
