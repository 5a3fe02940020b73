"""The flags of `add` that say how the user's files are read. Each is a `DatasetSettings` field."""

import dataclasses
from collections.abc import Mapping
from typing import Annotated, Any

import typer

_Text = str | None
_Texts = list[str] | None


def _option(metavar: str, description: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=description)


def _column(content: str) -> Any:
    return _option("C", f"The column with each row's {content}, by name or by position from 1.")


@dataclasses.dataclass(frozen=True)
class DataFlags:
    """The flags that describe the user's files."""

    layout: Annotated[
        _Text,
        _option(
            "domain/class", "Each level of folders: split, domain, class, group, or * to skip."
        ),
    ] = None
    label_files: Annotated[
        _Texts,
        _option(
            "FILE",
            "A table or list that labels the files, a table's labels, or none.",
            "--label-file",
        ),
    ] = None
    exclude: Annotated[_Texts, _option("PATTERN", "Files or folders to leave out.")] = None
    text_column: Annotated[
        _Texts, _option("C", "The texts. Several columns are joined with spaces.")
    ] = None
    label_column: Annotated[
        _Texts, _option("C", "The labels. Several columns are read as one-hot labels.")
    ] = None
    domain_column: Annotated[_Text, _column("domain")] = None
    split_column: Annotated[_Text, _column("split")] = None
    group_column: Annotated[
        _Text, _option("C", "Rows with one value stay on one side of every holdout.")
    ] = None
    time_column: Annotated[_Text, _column("time")] = None
    drop_column: Annotated[
        _Texts, _option("C", "With --encoder raw, a column that is not a feature.")
    ] = None
    missing: Annotated[
        _Text, _option("mean", "With --encoder raw, how to fill missing numbers.")
    ] = None
    date_order: Annotated[_Text, _option("dmy", "How to read 01/02/03: dmy, mdy or ymd.")] = None
    time_format: Annotated[
        _Text, _option("FORMAT", "Such as '%d/%m/%Y %H:%M', or iso, or number.")
    ] = None
    holdout: Annotated[
        float | None,
        typer.Option(metavar="0.2", help="The share held out if there is no test split, or 0."),
    ] = None
    header: Annotated[
        bool | None, typer.Option(help="Whether a table's first row holds the column names.")
    ] = None
    split_names: Annotated[
        _Texts, _option("train=A,test=B", "What the data calls its splits. Each may have several.")
    ] = None
    unlabelled: Annotated[_Text, _option("LABEL", "Leave out the rows with this label.")] = None
    keep_case: Annotated[
        bool, typer.Option("--keep-case", help="In a table, A and a are two classes.")
    ] = False
    encoding: Annotated[_Text, _option("NAME", "The encoding of a text file. [default: utf-8]")] = (
        None
    )
    subset: Annotated[
        _Text, _option("NAME", "A Hugging Face dataset's configuration, or a sheet.")
    ] = None
    modality: Annotated[
        _Text, _option("NAME", "What ready features describe, such as vision or text.")
    ] = None

    def options(self) -> dict[str, Any]:
        """Returns the flags that were given, as keywords of `Store.build`."""
        values = dataclasses.asdict(self) | {"keep_case": self.keep_case or None}
        values["split_names"] = ",".join(self.split_names) if self.split_names else None
        return {name: value for name, value in values.items() if value not in (None, [])}


def as_flags(options: Mapping[str, Any]) -> list[str]:
    """Returns the command-line arguments that give some options of `add`."""
    arguments = []
    for name, value in options.items():
        flag = "--label-file" if name == "label_files" else f"--{name.replace('_', '-')}"
        if isinstance(value, bool):
            arguments.append(flag if value else f"--no-{name}")
        elif value is not None:
            arguments += [
                f"{flag}={each}" for each in (value if isinstance(value, list) else [value])
            ]
    return arguments
