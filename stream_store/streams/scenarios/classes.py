"""Class-incremental streams."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

from stream_store._util.seeding import Indices
from stream_store._util.validation import option
from stream_store.streams.parts import Part, Selection
from stream_store.streams.scenarios.groups import Groups


class Classes(Groups):
    """Each task has some of a set's classes."""

    needs: ClassVar[str] = "`group_by: class`"
    keys_are: ClassVar[str] = "classes"

    relabel: bool | None = option("A class's label becomes its place in its task.", neutral=False)

    @classmethod
    def asked_for_by(cls, options: Mapping[str, Any]) -> str | None:
        return "group_by" if options.get("group_by") == "class" else None

    def class_incremental(self) -> bool:
        return not self.relabel

    def keys(self, whole: Part, rows: Selection) -> Indices:
        return rows.labels()

    def labelled(self, part: Part, members: Indices) -> Part:
        if not self.relabel:
            return part
        splits = {name: replace(rows, classes=members) for name, rows in part.splits.items()}
        return replace(part, splits=splits, num_classes=len(members))
