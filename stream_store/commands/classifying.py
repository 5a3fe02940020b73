"""The commands that use a saved classifier."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stream_store._util.errors import StreamStoreError
from stream_store._util.messages import logger, warn
from stream_store._util.text import format_count, format_names
from stream_store.commands.building import SkipUnreadable
from stream_store.commands.data_flags import DataFlags

if TYPE_CHECKING:
    from stream_store.classifier.model import Model
    from stream_store.prepare.user_data.new_data import NewData

UNKNOWN = "unknown"
_COLUMNS = ("source", "prediction", "confidence", "novelty")
# These flags say how to find the inputs. The others of `add` are about labels and splits.
_INPUT_OPTIONS = {
    *("exclude", "text_column", "drop_column", "missing", "header"),
    *("encoding", "subset", "keep_case"),
}
_UNUSED_OPTIONS = {"holdout", "modality"}

SavedFolder = Annotated[Path, typer.Argument(metavar="DIR", help="A saved classifier.")]
DataPath = Annotated[
    str, typer.Argument(metavar="PATH", help="A file, a folder, an archive or a Hub dataset.")
]
OwnLearner = Annotated[
    str | None,
    typer.Option("--learner", metavar="module:Class", help="Your own learner, if DIR has one."),
]
OwnEncoder = Annotated[
    list[str] | None,
    typer.Option(
        "--encoder", metavar="module:Class", help="Your own encoder, if the classifier needs it."
    ),
]
MovedModel = Annotated[
    str | None,
    typer.Option("--model", metavar="ID", help="Where the encoder's model is, if it has moved."),
]
EncoderDevice = Annotated[str, typer.Option(help="The encoder's device: auto, cpu, cuda or mps.")]


def predict(
    folder: SavedFolder,
    path: DataPath,
    *,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="The CSV file. [default: print it]"),
    ] = None,
    unknown: Annotated[
        bool, typer.Option("--unknown", help="Answer 'unknown' above the novelty threshold.")
    ] = False,
    text_column: Annotated[
        list[str] | None, typer.Option(metavar="C", help="A table's texts. Several are joined.")
    ] = None,
    drop_column: Annotated[
        list[str] | None, typer.Option(metavar="C", help="A column that is not a feature.")
    ] = None,
    missing: Annotated[
        str | None, typer.Option(metavar="mean", help="How to fill missing numbers.")
    ] = None,
    header: Annotated[
        bool | None, typer.Option(help="Whether a table's first row holds the column names.")
    ] = None,
    exclude: Annotated[
        list[str] | None, typer.Option(metavar="PATTERN", help="Files or folders to leave out.")
    ] = None,
    encoding: Annotated[
        str | None, typer.Option(metavar="NAME", help="A text file's encoding. [default: utf-8]")
    ] = None,
    subset: Annotated[
        str | None, typer.Option(metavar="NAME", help="A Hub dataset's configuration, or a sheet.")
    ] = None,
    skip_unreadable: SkipUnreadable = False,
    learner: OwnLearner = None,
    encoder: OwnEncoder = None,
    model: MovedModel = None,
    device: EncoderDevice = "auto",
) -> None:
    """Classify new data with a saved classifier. The data needs no labels."""
    from stream_store._util.files import (
        check_same_kind_of_table,
        check_writable,
        csv_text,
        write_text,
    )
    from stream_store.classifier.saving import load_model

    if output:
        check_same_kind_of_table(output, _COLUMNS)
        check_writable(output.parent, "Choose another --output.")
    loaded = load_model(folder, learner, encoder, model, device)
    threshold = loaded.check_unknown_label(UNKNOWN) if unknown else float("inf")
    flags = DataFlags(
        text_column=text_column,
        drop_column=drop_column,
        missing=missing,
        header=header,
        exclude=exclude,
        encoding=encoding,
        subset=subset,
    )
    data = _read(loaded, path, flags, skip_unreadable, labelled=False)
    x, classes = loaded.extractor(data.items), loaded.classes
    probabilities, novelty = loaded.probabilities(x), loaded.novelty(x).tolist()
    answers = [
        UNKNOWN if value > threshold else classes[best]
        for best, value in zip(probabilities.argmax(1), novelty, strict=True)
    ]
    rows = zip(data.sources, answers, probabilities.max(1).tolist(), novelty, strict=True)
    table = csv_text([_COLUMNS, *rows])
    if output:
        write_text(output, table)
        logger.info(f"Wrote {format_count(len(x), 'prediction', 'predictions')} to {output}.")
    else:
        typer.echo(table, nl=False)


def update(
    folder: SavedFolder,
    path: DataPath,
    *,
    label: Annotated[
        str | None, typer.Option(metavar="NAME", help="The class of every input in PATH.")
    ] = None,
    set_threshold: Annotated[
        float | None,
        typer.Option(
            metavar="RATE",
            help="Learn nothing. Set the novelty threshold so that this share of the held-out "
            "inputs in PATH, such as 0.05, would be called unknown.",
        ),
    ] = None,
    data_flags: DataFlags,
    skip_unreadable: SkipUnreadable = False,
    learner: OwnLearner = None,
    encoder: OwnEncoder = None,
    model: MovedModel = None,
    device: EncoderDevice = "auto",
) -> None:
    """Teach a saved classifier more examples, of old or new classes."""
    from stream_store.classifier import state_files
    from stream_store.classifier.saving import load_model, save_model

    if label is not None and (set_threshold is not None or not label.strip()):
        raise StreamStoreError("--label needs a name, and cannot be used with --set-threshold.")
    state_files.read_description(folder)
    state_files.check_folder(folder)
    with state_files.writer_lock(folder):  # Otherwise one of two updates would be lost.
        loaded = load_model(folder, learner, encoder, model, device)
        labelled = label is None and set_threshold is None
        data = _read(loaded, path, data_flags, skip_unreadable, labelled, one_split=not labelled)
        x, old_classes = loaded.extractor(data.items), set(loaded.classes)
        if set_threshold is not None:
            loaded.set_threshold(x, set_threshold)
            summary = f"The threshold is {loaded.threshold:.4g}, from {len(x):,} inputs."
        else:
            names = [label.strip()] * len(x) if label else data.labels
            keep_case = data_flags.keep_case or loaded.reading.get("keep_case", False)
            loaded.learn(x, _as_known_labels(names, old_classes, keep_case))
            new = [each for each in loaded.classes if each not in old_classes]
            summary = (
                f"Learnt {format_count(len(x), 'example', 'examples')}. New classes: "
                f"{format_names(new) or 'none'}. There are now {len(loaded.classes):,}."
            )
        save_model(loaded, folder)
    typer.echo(summary)


def _read(
    model: "Model",
    path: str,
    flags: DataFlags,
    skip_unreadable: bool,
    labelled: bool,
    one_split: bool = False,
) -> "NewData":
    """Reads data with the user's flags, and otherwise as the classifier's training data was.

    With `one_split`, data with several splits is refused: a threshold must not be set on training
    rows, and test rows must not be learnt.
    """
    from stream_store.prepare.settings import DatasetSettings
    from stream_store.prepare.user_data.new_data import has_several_splits, read_new_data

    given = flags.options()
    for name in given:
        if name in _UNUSED_OPTIONS or not (labelled or name in _INPUT_OPTIONS):
            raise StreamStoreError(f"--{name.replace('_', '-')} has no effect here. Leave it out.")
    options = given | {"path": path, "skip_unreadable": skip_unreadable or None}
    reading = dict(model.reading)
    split_columns = reading.pop("split_column", ())  # New data often has no splits.
    settings = DatasetSettings.parse(reading | options, "options")
    arguments = settings, model.extractor.content, model.columns
    data = read_new_data(*arguments, labelled, reading.keys() - given.keys())
    if one_split and (
        _names_several_splits(data.sources) or has_several_splits(*arguments, reading)
    ):
        raise StreamStoreError(
            f"{path} has both training and held-out inputs. With --set-threshold or --label, give "
            "a folder or file of only one split."
        )
    unread = [name for name in data.unused_columns if name in (*split_columns, "split")]
    if one_split and unread:
        raise StreamStoreError(
            f"the column {unread[0]!r} may mark both training and held-out rows. Give a table of "
            f"only one split, and confirm that with --drop-column {unread[0]}."
        )
    if labelled and set(unread) & set(split_columns) and not flags.split_column:
        raise StreamStoreError(
            f"the column {unread[0]!r} gave the splits of the training data. Pass --split-column "
            "and --split-names as for `add`, or --split-column none to learn every row."
        )
    if labelled and flags.unlabelled != "":
        _refuse_placeholders(set(data.labels) - set(map(str, model.classes)))
    return data


def _refuse_placeholders(new_labels: set[str]) -> None:
    from stream_store.prepare.user_data.labels import HIDDEN

    if found := sorted(label for label in new_labels if label.casefold() in HIDDEN):
        raise StreamStoreError(
            f"the label {found[0]!r} usually marks a row without a label. Leave those rows out "
            f"with --unlabelled={found[0]}, or pass --unlabelled '' if it is a class."
        )


def _names_several_splits(sources: list[str]) -> bool:
    """Returns whether the top folders, files or arrays are named as training and other splits."""
    from stream_store._util.split_names import split_of_name, words_of

    places = {re.sub(r"\d+", "", source.partition("/")[0]) for source in sources}
    splits = {
        split for place in places for word in words_of(place) if (split := split_of_name(word))
    }
    return {"train"} < splits


def _as_known_labels(names: list[str], classes: set[Any], keep_case: bool) -> list[Any]:
    """Converts labels from a file to the type and the spelling that the classifier has."""
    from stream_store.prepare.user_data.labels import label_text, respellings

    by_name = {each if isinstance(each, str) else label_text(each): each for each in classes}
    if not keep_case and (changes := respellings(set(by_name), set(names))):
        pairs = format_names([f"{old!r} as {new!r}" for old, new in changes.items()])
        warn("spellings-merged", f"Reading {pairs}.", "--keep-case would keep them apart.")
        names = [changes.get(name, name) for name in names]
    if all(isinstance(each, str) for each in classes):
        return names
    try:
        return [by_name[name] if name in by_name else int(name) for name in names]
    except ValueError as error:
        raise StreamStoreError(f"this classifier's labels are whole numbers: {error}.") from None
