"""The parameters that decide which rows a feature set holds, and where it is built."""

import codecs
import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from stream_store._util.errors import unknown
from stream_store._util.split_names import split_named
from stream_store._util.validation import (
    Count,
    HeldShare,
    OneOrMore,
    PositiveCount,
    Settings,
    option,
)
from stream_store.prepare.sources import SOURCES, published

_PUBLISHED_ONLY = ("folder", "unofficial", "use")
_ANY_OWN = ("modality", "unlabelled", "split_names", "holdout")
_FILES_ONLY = (
    *("layout", "label_files", "text_column", "label_column", "domain_column", "split_column"),
    *("exclude", "header", "keep_case", "encoding", "subset", "time_column", "date_order"),
)
# What the files' receipt does not depend on.
READING_OPTIONS = {"limit", "skip_unreadable", "source_options", *_ANY_OWN, *_FILES_ONLY}
READING_OPTIONS -= {"subset"}
LEVELS = ("split", "domain", "class", "*")


class DatasetSettings(Settings):
    """An entry of `datasets` in params.yaml."""

    limit: PositiveCount | None = option("Takes a seeded, stratified sample of N rows a split.")
    skip_unreadable: bool | None = option("Lists unreadable rows and goes on without them.")

    # A built-in dataset, or files in the layout of one.
    source: str | None = None
    folder: str | None = None  # in the mirror
    unofficial: bool | None = option("Accepts files that fail the official checksums.")
    use: Literal["official", "hub"] | None = option("Which copy of a built-in dataset to read.")
    categories: Annotated[tuple[str, ...], OneOrMore, Field(min_length=1)] | None = option(
        "Amazon's categories."
    )
    full: bool | None = option("Amazon's full files, in place of the 5-core ones.")

    # The user's own data.
    path: str | None = option("Your own files, or a Hugging Face dataset.")
    layout: str | None = option("What each level of folders means, such as split/domain/class.")
    label_files: Annotated[tuple[str, ...], OneOrMore] | None = option(
        "The tables or lists that label the images, or none."
    )
    exclude: Annotated[tuple[str, ...], OneOrMore] | None = option(
        "Patterns of the files and folders to leave out, such as *_mask.png."
    )
    text_column: str | None = option("The heading of a table's texts, or their position from 1.")
    label_column: str | None = option("The same, for its labels.")
    domain_column: str | None = option("The same, for its domains.")
    split_column: str | None = option("The same, for its splits; or none.")
    time_column: str | None = option("The same, for its times: numbers or dates.")
    date_order: Literal["dmy", "mdy", "ymd"] | None = option("How to read a date such as 01/02/03.")
    holdout: HeldShare | None = option(
        "The share of each class that is held out for testing, if the data has no test split. By "
        "default 0.2; with 0 there are no test rows."
    )
    header: bool | None = option("Whether a table's first row holds its headings.")
    split_names: dict[Literal["train", "validation", "test"], str] | None = option(
        "What the data calls its splits, such as train=0,test=2."
    )
    unlabelled: str | None = option(
        "The label of rows to leave out. Empty: every label is a class."
    )
    keep_case: bool | None = option("Keeps a table's labels apart that differ only in letter case.")
    encoding: str | None = option("That of a text file, if it is not UTF-8.")
    subset: str | None = option("A Hugging Face dataset's configuration, or a workbook's sheet.")
    modality: str | None = option("What ready features are of, such as vision or text.")
    source_options: dict[str, Any] | None = option("Arguments for the class of your own source.")

    @field_validator("source")
    @classmethod
    def _known_source(cls, source: str | None) -> str | None:
        if source is not None and source not in SOURCES:
            raise ValueError(unknown("source", source, [*SOURCES, "module:Class"]))
        return source

    @field_validator("categories")
    @classmethod
    def _file_stems(cls, categories: tuple[str, ...] | None) -> tuple[str, ...] | None:
        for category in categories or ():
            if not re.fullmatch(r"[A-Za-z_]+", category):
                raise ValueError(f"{category!r} is not spelt as in a file name, like Video_Games.")
        return categories

    @field_validator("layout")
    @classmethod
    def _known_levels(cls, layout: str | None) -> str | None:
        if layout is None:
            return None
        levels = re.split(r"\s*[/\\,]\s*", layout.strip("/\\ ").lower())
        for level in levels:
            if level not in LEVELS:
                raise ValueError(unknown("level", level, LEVELS))
        if levels.count("split") > 1:
            raise ValueError("only one level can be the split.")
        return "/".join(levels)

    @field_validator("split_names", mode="before")
    @classmethod
    def _from_pairs(cls, given: object) -> object:
        if not isinstance(given, str):
            return given
        pairs = [pair.partition("=") for pair in given.split(",")]
        if not all(name.strip() for _, _, name in pairs):
            raise ValueError(f"write them as train=NAME,test=NAME; got {given!r}.")
        return {split_named(split) or split: name.strip() for split, _, name in pairs}

    @field_validator("date_order", mode="before")
    @classmethod
    def _any_case(cls, given: object) -> object:
        return given.lower() if isinstance(given, str) else given

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, encoding: str | None) -> str | None:
        try:
            "".encode(encoding or "utf-8")
            return encoding and codecs.lookup(encoding).name
        except LookupError:
            raise ValueError(unknown("encoding", encoding, ["utf-8", "utf-16", "cp1252"])) from None

    def source_of(self, name: str) -> str | None:
        """The source that reads the dataset of that name. None if its `path` is read as files."""
        return self.source or (None if self.path else name)

    def check(self, name: str) -> None:
        """Refuses options that this dataset would ignore. It imports none of the user's code."""
        source = self.source_of(name)
        if self.date_order and not self.time_column:
            raise ValueError("`date_order` needs a `time_column`.")
        if source is None:
            applies = ["path", *_ANY_OWN, *_FILES_ONLY]
        elif source not in SOURCES:
            raise ValueError(f"{unknown('dataset', name, SOURCES)} Your own needs a `path`.")
        elif found := published(source):
            applies = ["source", *_PUBLISHED_ONLY, *found.options]
            if self.use and self.use not in [copy.name for copy in found.copies]:
                raise ValueError(f"{name} has no {self.use} copy.")
        else:
            applies = ["source", "path", "source_options", *_ANY_OWN]
        for key, value in self:
            given = value or (key == "holdout" and value is not None)
            if given and key not in ("limit", "skip_unreadable", *applies):
                raise ValueError(f"`{key}` does not apply to {name}.")


class Execution(Settings):
    """Where and how extraction runs. Changing these extracts nothing again."""

    device: str = "auto"
    workers: Count | None = None
    compile: bool = False
    engine: Literal["local", "ray"] = "local"
    ray_address: str | None = None
    ray_actors: PositiveCount | None = None

    @field_validator("device")
    @classmethod
    def _known_device(cls, name: str) -> str:
        if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", name.lower()):
            raise ValueError(unknown("device", name, ["auto", "cpu", "cuda", "cuda:N", "mps"]))
        return name.lower()


def mirror_folder(given: str | Path | None, in_params: str | None, project: Path) -> Path | None:
    """The flag wins, then params.yaml, then the environment."""
    if given:
        return Path(given).expanduser()
    if in_params:
        return project / Path(in_params).expanduser()
    from_environment = os.environ.get("STREAM_STORE_MIRROR")
    return Path(from_environment).expanduser() if from_environment else None
