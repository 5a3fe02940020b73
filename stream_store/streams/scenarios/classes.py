"""Class-incremental streams."""

from dataclasses import replace

from stream_store._util.seeding import Indices
from stream_store._util.validation import option
from stream_store.streams.parts import Part, Selection
from stream_store.streams.scenarios.groups import Groups


class Classes(Groups):
    """Each task has some of a set's classes."""

    prerequisite = "`group_by: class`"
    key_name = "class"
    key_plural = "classes"

    relabel: bool | None = option("Numbers the classes of each task from 0.", neutral=False)

    def is_class_incremental(self) -> bool:
        return not self.relabel

    def row_keys(self, whole: Part, rows: Selection) -> Indices:
        return rows.labels()

    def adjust_part(self, whole: Part, part: Part, keys: Indices) -> Part:
        if not self.relabel:
            return part
        splits = {name: replace(rows, classes=keys) for name, rows in part.splits.items()}
        return replace(part, splits=splits, num_classes=len(keys))
