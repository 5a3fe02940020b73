"""The parameters that decide which rows a feature set holds, and where it is built."""

import codecs
import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from stream_store._util.errors import unknown_choice
from stream_store._util.split_names import split_of_name
from stream_store._util.validation import (
    Count,
    HeldShare,
    OneOrMore,
    PositiveCount,
    Settings,
    option,
)
from stream_store.prepare.sources import SOURCES, built_in_source

_BUILT_IN_OPTIONS = ("folder", "unofficial", "use")
_USER_DATA_OPTIONS = ("modality", "unlabelled", "split_names", "holdout")
FILE_OPTIONS = (
    *("layout", "label_files", "exclude", "header", "keep_case", "encoding", "subset", "missing"),
    *(f"{role}_column" for role in ("text", "label", "domain", "split", "time", "group", "drop")),
    *("date_order", "time_format"),
)
# These options affect how the files are read, but not which files they are, nor their receipt.
READING_OPTIONS = {"limit", "skip_unreadable", "source_options", *_USER_DATA_OPTIONS, *FILE_OPTIONS}
READING_OPTIONS -= {"subset"}
LEVELS = ("split", "domain", "class", "group", "*")
_Names = str | Annotated[tuple[str, ...], Field(min_length=1)]


class DatasetSettings(Settings):
    """An entry of `datasets` in params.yaml."""

    limit: PositiveCount | None = option("Takes a seeded, stratified sample of N rows per split.")
    skip_unreadable: bool | None = option("Lists unreadable rows and goes on without them.")

    # A built-in dataset, or files in the layout of one.
    source: str | None = None
    folder: str | None = None  # The name of a folder in the mirror.
    unofficial: bool | None = option("Accepts files that fail the official checksums.")
    use: Literal["official", "hub"] | None = option("Which copy of a built-in dataset to read.")
    categories: Annotated[tuple[str, ...], OneOrMore, Field(min_length=1)] | None = option(
        "The categories of Amazon reviews to read."
    )
    full: bool | None = option("Reads Amazon's full files instead of the 5-core ones.")

    # The user's own data.
    path: str | None = option("Your own files, or a Hugging Face dataset.")
    layout: str | None = option("What each level of folders means, such as split/domain/class.")
    label_files: Annotated[tuple[str, ...], OneOrMore] | None = option(
        "The tables or lists that label the files, the file with a table's labels, or none."
    )
    exclude: Annotated[tuple[str, ...], OneOrMore] | None = option(
        "Patterns of the files and folders to leave out, such as *_mask.png."
    )
    text_column: _Names | None = option(
        "The name of a table's text column, or its position from 1. Several are joined with spaces."
    )
    label_column: _Names | None = option(
        "The name or position of a table's label column. Several are read as one-hot labels."
    )
    domain_column: str | None = option("The name or position of a table's domain column.")
    split_column: str | None = option("The name or position of a table's split column, or none.")
    time_column: str | None = option("The name or position of a column of times: numbers or dates.")
    group_column: str | None = option(
        "A column such as a patient's id. Rows with one value stay on one side of every holdout."
    )
    drop_column: _Names | None = option("The columns of a table that are not features for `raw`.")
    missing: Literal["mean"] | None = option("How to fill a table's missing numbers for `raw`.")
    time_format: str | None = option("The format of the times for `strptime`, or iso, or number.")
    date_order: Literal["dmy", "mdy", "ymd"] | None = option("How to read a date such as 01/02/03.")
    holdout: HeldShare | None = option(
        "The share of each class that is held out for testing, if the data has no test split. By "
        "default 0.2; with 0 there are no test rows."
    )
    header: bool | None = option("Whether a table's first row holds its column names.")
    split_names: dict[Literal["train", "validation", "test"], _Names] | None = option(
        "What the data calls its splits, such as train=0,test=2,test=3. If only `test` is "
        "named, all others train."
    )
    unlabelled: str | None = option(
        "The label of rows to leave out. If it is empty, every label is a class."
    )
    keep_case: bool | None = option("Treats a table's labels as case-sensitive.")
    encoding: str | None = option("The encoding of a text file, if it is not UTF-8.")
    subset: str | None = option("A Hugging Face dataset's configuration, or a workbook's sheet.")
    modality: str | None = option("The modality of precomputed features, such as vision or text.")
    source_options: dict[str, Any] | None = option("Arguments for the class of your own source.")

    @field_validator("source")
    @classmethod
    def _check_source(cls, source: str | None) -> str | None:
        if source is not None and source not in SOURCES:
            raise ValueError(unknown_choice("source", source, [*SOURCES, "module:Class"]))
        return source

    @field_validator("categories")
    @classmethod
    def _check_categories(cls, categories: tuple[str, ...] | None) -> tuple[str, ...] | None:
        for category in categories or ():
            if not re.fullmatch(r"[A-Za-z_]+", category):
                raise ValueError(f"{category!r} must be spelt as in a file name, like Video_Games.")
        return categories

    @field_validator("layout")
    @classmethod
    def _normalise_layout(cls, layout: str | None) -> str | None:
        if layout is None:
            return None
        levels = re.split(r"\s*[/\\,]\s*", layout.strip("/\\ ").lower())
        for level in levels:
            if level not in LEVELS:
                raise ValueError(unknown_choice("level", level, LEVELS))
        if levels.count("split") > 1:
            raise ValueError("only one level can be the split.")
        return "/".join(levels)

    @field_validator("split_names", mode="before")
    @classmethod
    def _parse_split_names(cls, value: object) -> object:
        if not isinstance(value, str):
            return value
        pairs = [pair.partition("=") for pair in value.split(",")]
        if not all(name.strip() for _, _, name in pairs):
            raise ValueError(f"write them as train=NAME,test=NAME; got {value!r}.")
        names: dict[str, list[str]] = {}
        for split, _, name in pairs:
            names.setdefault(split_of_name(split) or split, []).append(name.strip())
        return {split: each[0] if len(each) == 1 else each for split, each in names.items()}

    @field_validator("text_column", "label_column", "drop_column")
    @classmethod
    def _unwrap_single_name(cls, names: object) -> object:
        return names[0] if isinstance(names, tuple) and len(names) == 1 else names

    @field_validator("date_order", "missing", mode="before")
    @classmethod
    def _lowercase(cls, value: object) -> object:
        return value.lower() if isinstance(value, str) else value

    @field_validator("encoding")
    @classmethod
    def _normalise_encoding(cls, encoding: str | None) -> str | None:
        try:
            "".encode(encoding or "utf-8")  # This also refuses codecs that are not for text.
            return codecs.lookup(encoding).name if encoding else encoding
        except LookupError:
            raise ValueError(
                unknown_choice("encoding", encoding, ["utf-8", "utf-16", "cp1252"])
            ) from None

    @property
    def names_by_split(self) -> dict[str, tuple[str, ...]]:
        """The data's names for each split that `split_names` has."""
        return {split: _as_tuple(names) for split, names in (self.split_names or {}).items()}

    def columns(self, role: str) -> tuple[str, ...]:
        """Returns the columns that are named for a role, such as "text". There may be none."""
        return _as_tuple(getattr(self, f"{role}_column"))

    def source_name(self, name: str) -> str | None:
        """Returns the source that reads the dataset `name`, or None if it is read from `path`."""
        return self.source or (None if self.path else name)

    def check(self, name: str) -> None:
        """Raises `ValueError` for options that this dataset would ignore. Imports no user code."""
        source = self.source_name(name)
        for key in ("date_order", "time_format"):
            if getattr(self, key) and not self.time_column:
                raise ValueError(f"`{key}` needs a `time_column`.")
        if self.date_order and self.time_format:
            raise ValueError("give `date_order` or `time_format`, not both.")
        split_names = [name for names in self.names_by_split.values() for name in names]
        if len(set(split_names)) < len(split_names):
            raise ValueError("`split_names` gives one name twice.")
        if source is None:
            applicable = ["path", *_USER_DATA_OPTIONS, *FILE_OPTIONS]
        elif source not in SOURCES:
            raise ValueError(
                f"{unknown_choice('dataset', name, SOURCES)} Your own data needs a `path`."
            )
        elif built_in := built_in_source(source):
            applicable = ["source", *_BUILT_IN_OPTIONS, *built_in.options]
            if self.use and all(offered.name != self.use for offered in built_in.copies):
                raise ValueError(f"{name} has no {self.use} copy.")
        else:
            applicable = ["source", "path", "source_options", *_USER_DATA_OPTIONS]
        for key, value in self:
            is_set = value or (key == "holdout" and value is not None)
            if is_set and key not in ("limit", "skip_unreadable", *applicable):
                raise ValueError(f"`{key}` does not apply to {name}.")


class Execution(Settings):
    """Where and how extraction runs. Changing these settings causes no new extraction."""

    device: str = "auto"
    workers: Count | None = None
    compile: bool = False
    engine: Literal["local", "ray"] = "local"
    ray_address: str | None = None
    ray_actors: PositiveCount | None = None

    @field_validator("device")
    @classmethod
    def _normalise_device(cls, name: str) -> str:
        if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", name.lower()):
            raise ValueError(
                unknown_choice("device", name, ["auto", "cpu", "cuda", "cuda:N", "mps"])
            )
        return name.lower()


def resolve_mirror(flag: str | Path | None, in_params: str | None, project: Path) -> Path | None:
    """Returns the mirror's folder from the flag, or else params.yaml, or else the environment."""
    if flag:
        return Path(flag).expanduser()
    if in_params:
        return project / Path(in_params).expanduser()
    from_environment = os.environ.get("STREAM_STORE_MIRROR")
    return Path(from_environment).expanduser() if from_environment else None


def _as_tuple(names: str | tuple[str, ...] | None) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else names or ()
