"""Tells whether two seeds of a stream train on the same rows, apart from their order in a task."""

from typing import NamedTuple

from stream_store.streams.stream import Stream
from stream_store.streams.task import Task


class TrainingRows(NamedTuple):
    """A stream's tasks, and how many rows it gives for each. Equal values mean equal rows."""

    tasks: tuple[Task, ...]
    counts: tuple[int, ...]


def training_rows(stream: Stream, batch_size: int | None) -> TrainingRows | None:
    """Describes the rows that a stream gives before the end of each task.

    Args:
        stream: A stream that has an end.
        batch_size: The size of the task-free batches, or None if each task is given whole.

    Returns:
        None if the shuffle decides which rows those are. That is the case if tasks blend into each
        other, or if a task ends in the middle of a pass over its rows.
    """
    if stream.recipe.blur or getattr(stream.recipe, "drift", None):
        return None
    tasks = tuple(stream)
    if batch_size is None:
        return TrainingRows(tasks, tuple(len(task.train) for task in tasks))
    counts = tuple(span.stop - span.start for span in stream.batches(batch_size).stretches())
    if any(count % len(task.train) for count, task in zip(counts, tasks, strict=True)):
        return None
    return TrainingRows(tasks, counts)
