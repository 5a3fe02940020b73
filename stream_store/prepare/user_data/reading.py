"""Reads the user's data: lists its files, infers a plan, follows it, and checks the result."""

import csv
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from stream_store._util.errors import StreamStoreError
from stream_store.prepare.file_scan import FileScanner
from stream_store.prepare.settings import DatasetSettings
from stream_store.prepare.sources.audio import AudioFile
from stream_store.prepare.sources.base import Content, Dataset
from stream_store.prepare.sources.images import ImageFile
from stream_store.prepare.user_data.assembly import assemble
from stream_store.prepare.user_data.examples import Examples
from stream_store.prepare.user_data.files import MAX_TEXT_LENGTH, File, folder_files
from stream_store.prepare.user_data.infer.draft import PlanDraft
from stream_store.prepare.user_data.infer.sources import infer_plan
from stream_store.prepare.user_data.location import receipt
from stream_store.prepare.user_data.plan import ArrayPlan, FolderPlan, ReadPlan, TablePlan
from stream_store.prepare.user_data.readers.arrays import read_arrays
from stream_store.prepare.user_data.readers.table_rows import read_table


def read_own(
    settings: DatasetSettings,
    encoder_reads: Callable[[], Sequence[str]],
    numeric: bool,
    scanner: FileScanner | None,
) -> tuple[Dataset, Content]:
    """Returns the dataset at `settings.path`, and what its items are.

    Args:
        settings: The user's options.
        encoder_reads: Returns the kinds of content that the encoder takes, or nothing if no encoder
            is chosen. It is called only if the data offers several kinds.
        numeric: Whether a table's columns are wanted as features.
        scanner: Reads images and clips. Without one, as in a dry run, they are only listed.
    """
    files = list_folder(settings)
    with long_csv_fields():
        draft = PlanDraft(settings, str(settings.path), numeric, encoder_reads)
        plan, origin = infer_plan(draft, files)
        examples = follow_plan(plan, settings, scanner)
    dataset = assemble(examples)
    assert examples.content
    if scanner:
        origin = receipt(settings, files, examples.checksums) | origin
    return replace(dataset, metadata=origin | dataset.metadata), examples.content


def list_folder(settings: DatasetSettings) -> list[File] | None:
    """Returns the files under `settings.path`, or None if that is not a folder."""
    path = Path(str(settings.path)).expanduser()
    return folder_files(path) if path.is_dir() else None


@contextmanager
def long_csv_fields() -> Iterator[None]:
    """Raises the `csv` module's limit on a cell, which is global to the process, for a while."""
    previous_limit = csv.field_size_limit(MAX_TEXT_LENGTH)
    try:
        yield
    finally:
        csv.field_size_limit(previous_limit)


def follow_plan(plan: ReadPlan, settings: DatasetSettings, scanner: FileScanner | None) -> Examples:
    """Reads the examples that a plan describes."""
    examples = Examples(plan, settings, scanner)
    for where, reason in plan.unreadable:
        examples.reject(where, reason)
    for name, parts in plan.sources:
        with examples.one_file(name):
            for part in parts:
                _READERS[type(part)](part, examples)
    return examples


def _read_folder(plan: FolderPlan, examples: Examples) -> None:
    for file, annotation in plan.files:
        lacks_label = examples.plan.needs_labels and annotation and annotation.label is None
        if annotation is None:
            examples.skip_position()
        elif lacks_label and annotation.split in (None, "train"):
            examples.reject(file.where, "it is in no class folder")
        elif lacks_label:  # It is judged later, with its split's other such rows.
            examples.add(plan.content, file.where, b"", bytes, annotation)
        elif plan.content == "texts":
            try:
                text = "".join(file.iterate_lines(examples.settings.encoding, MAX_TEXT_LENGTH))
            except StreamStoreError as error:
                examples.reject(file.where, str(error).rstrip("."), label=annotation.label)
            else:
                examples.add_text(file.where, [text], annotation)
        else:
            file_type = AudioFile if plan.content == "audio" else ImageFile
            examples.add_file(file_type(file.where, file.reader()), annotation)


_READERS: dict[type, Callable[..., None]] = {
    TablePlan: read_table,
    ArrayPlan: read_arrays,
    FolderPlan: _read_folder,
}
