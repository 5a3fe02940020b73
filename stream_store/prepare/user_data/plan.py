"""`ReadPlan`: everything that was decided about the user's files before their rows are read."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from stream_store._util.messages import Notice
from stream_store.prepare.sources.base import Content
from stream_store.prepare.user_data.files import File
from stream_store.prepare.user_data.table import Table


class Side(str):
    """The name train, validation or test, as opposed to the data's own name for a split."""

    __slots__ = ()


class Annotation(NamedTuple):
    """What the data says about one example, in the data's own spelling."""

    label: Any = None
    split: Any = None
    domain: Any = None
    time: Any = None
    group: Any = None


class FeatureColumn(NamedTuple):
    """A table's column that is read as features.

    Attributes:
        name: The column's name.
        width: How many numbers each cell holds. It is 0 for words, which become one-hot.
        categories: The words that the file declares for this column, if it declares any.
    """

    name: str
    width: int
    categories: tuple[str, ...] = ()

    @property
    def is_numeric(self) -> bool:
        """Whether the column holds numbers, and is not categorical."""
        return self.width > 0


class TablePlan(NamedTuple):
    """How to read one table.

    Attributes:
        table: The table.
        content: What its examples are.
        items: The columns of the texts, the media files or the features.
        roles: The column for each field of `Annotation` that the table has.
        split: The split of all its rows, unless it has a split column.
    """

    table: Table
    content: Content
    items: tuple[int, ...]
    roles: Mapping[str, int]
    split: Side | None


class ArrayPlan(NamedTuple):
    """One split of an .npz or HDF5 file: the array for "x" and for each field of `Annotation`."""

    where: str
    load: Callable[[str], Any]
    keys: Mapping[str, str]
    split: str | None


class FolderPlan(NamedTuple):
    """Files that each hold one example. A file without an annotation is left out."""

    content: Content
    files: tuple[tuple[File, Annotation | None], ...]


Part = TablePlan | ArrayPlan | FolderPlan


@dataclass(frozen=True)
class ReadPlan:
    """Which files, columns and folder levels make up a dataset, and what each of them means.

    Attributes:
        title: The dataset's name in messages.
        sources: The parts to read, in order, by the name of the file that holds them.
        split_values: The side for each value of a split column.
        typed_labels: Whether labels were typed into a table, so that 5 and 5.0 are one class.
        class_order: The class names in order, if the data declares them.
        feature_columns: The columns that are features, if a table is read by the `raw` encoder.
        unreadable: The location and the reason of each row that is already known to be unusable.
        options: The inferred values of options. Giving them explicitly leaves nothing to guess.
        guesses: The decisions that the structure of the data could not settle.
        read_as: Phrases that describe the plan.
        split_source: A phrase that says where the splits come from.
        left_out: Phrases that describe what is not read.
        unused_columns: The names of all columns that are not read.
        needs_labels: Whether a training row without a label is an error.
    """

    title: str
    sources: tuple[tuple[str, tuple[Part, ...]], ...] = ()
    split_values: Mapping[str, str] = field(default_factory=dict)
    typed_labels: bool = False
    class_order: tuple[str, ...] = ()
    feature_columns: tuple[FeatureColumn, ...] = ()
    unreadable: tuple[tuple[str, str], ...] = ()
    options: Mapping[str, Any] = field(default_factory=dict)
    guesses: tuple[Notice, ...] = ()
    read_as: tuple[str, ...] = ()
    split_source: str = ""
    left_out: tuple[str, ...] = ()
    unused_columns: tuple[str, ...] = ()
    needs_labels: bool = True
